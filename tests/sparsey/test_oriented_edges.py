import cv2
import numpy as np
import pytest

from cortex import sparsey
from cortex.encoders.oriented_edges import OrientedEdges, draw_edges
from cortex.errors import InputError

ENCODER = OrientedEdges()


def compute_overlap(first, second):
    return (first & second).sum() / max(first.sum(), second.sum())


@pytest.fixture(scope="module")
def photograph():
    views = sparsey.sample_photographs((66, 66))
    return max((next(views) for _ in range(5)), key=np.std)


@pytest.mark.parametrize("direction", range(8))
def test_a_step_sets_its_own_direction(direction):
    rows, columns = np.mgrid[-16:16, -16:16]
    angle = direction * np.pi / 4
    distance = columns * np.cos(angle) + rows * np.sin(angle)
    edges = ENCODER((128 + 100 * np.tanh(distance / 3)).astype(np.uint8))
    assert np.flatnonzero(edges[8, 8]).tolist() == [direction]


def test_darkening_and_shifting_change_few_bits(photograph):
    image = photograph[:64, :64]
    edges = ENCODER(image)
    assert edges.shape == (32, 32, 8)
    assert 0.05 < edges.mean() <= ENCODER.density
    relative_encoder, darker = OrientedEdges(min_gradient=0), cv2.convertScaleAbs(image, alpha=0.7)
    assert compute_overlap(relative_encoder(image), relative_encoder(darker)) > 0.95
    assert compute_overlap(edges, ENCODER(photograph[:64, 1:65])) > 0.75
    assert compute_overlap(edges, ENCODER(255 - image)) < 0.4


def test_noise_on_a_flat_background_sets_few_bits():
    image = np.random.default_rng(0).normal(60, 4, (64, 64)).astype(np.uint8)
    image[4:16, 4:16] += 120
    assert ENCODER(image)[12:].mean() < 0.002
    assert not ENCODER(np.full((64, 64), 128, np.uint8)).any()


def test_opencv_vector_code_changes_no_bit(photograph):
    expected = ENCODER(photograph)
    cv2.setUseOptimized(False)
    try:
        np.testing.assert_array_equal(ENCODER(photograph), expected)
    finally:
        cv2.setUseOptimized(True)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (7, 3)])
def test_small_and_odd_sizes_round_up(shape):
    edges = ENCODER(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    assert edges.shape == (-(-shape[0] // 2), -(-shape[1] // 2), 8)
    assert draw_edges(edges).shape == edges.shape[:2]


@pytest.mark.parametrize("image", [np.zeros((8, 8)), np.zeros((8, 8, 3), np.uint8)])
def test_other_images_are_rejected(image):
    with pytest.raises(InputError, match="uint8 of shape"):
        ENCODER(image)
