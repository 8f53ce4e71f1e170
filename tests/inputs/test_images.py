"""Image files and arrays: bit depth, alpha, exposure, pages and file names."""

import os

import cv2
import numpy as np
import pytest
from media_samples import FRAMES, SHAPE, compute_overlap, read_edges
from PIL import Image

from cortex.errors import InputError
from cortex.inputs.arrays import ArrayFile
from cortex.inputs.images import ImageFiles

PHOTO = FRAMES[3]
INK = cv2.circle(np.zeros(SHAPE, np.uint8), (30, 20), 12, 255, 3)


@pytest.fixture
def open_array(tmp_path):
    def save_and_open(frames):
        np.savez(tmp_path / "a.npz", frames)
        return ArrayFile(tmp_path / "a.npz", "pixels")

    return save_and_open


def read_all(path, start=0):
    return np.array(list(ImageFiles(path).read(SHAPE, start)))


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])
@pytest.mark.parametrize("is_color", [False, True])
def test_bit_depth_does_not_change_edges(tmp_path, open_array, bit_depth, name, is_color):
    image = PHOTO.astype(np.uint16) << (bit_depth - 8)
    cv2.imwrite(tmp_path / name, np.dstack([image] * 3) if is_color else image)
    expected = read_edges(open_array(PHOTO[None]))
    assert expected.sum() > 100
    np.testing.assert_array_equal(read_edges(ImageFiles(tmp_path / name)), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "channel_count"), [(1 / 255, 1), (1, 1), (1 / 255, 3)])
def test_float_tiff_pages(tmp_path, open_array, dtype, scale, channel_count):
    pages = [np.dstack([frame * scale] * channel_count).astype(dtype) for frame in FRAMES[:3]]
    cv2.imwritemulti(tmp_path / "a.tif", pages, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    np.testing.assert_array_equal(
        read_edges(ImageFiles(tmp_path / "a.tif")), read_edges(open_array(FRAMES[:3]))
    )


@pytest.mark.parametrize("outlier", [1.0000001, 1.2, -1e-7])
def test_one_outlier_changes_no_other_edges(open_array, outlier):
    frames = FRAMES[:8] / 255
    frames[0, 0, 0] = round(outlier)
    expected = read_edges(open_array(frames))
    frames[0, 0, 0] = outlier
    np.testing.assert_array_equal(read_edges(open_array(frames))[:, 4:], expected[:, 4:])


@pytest.mark.parametrize(
    ("frames", "min_overlap"),
    [
        (FRAMES / 255 / 6, 0.99),
        (np.rint(FRAMES / 6).astype(np.uint8), 0.85),
        (FRAMES // 3, 0.9),
        (FRAMES.astype(np.int32) * 16, 0.99),
        (FRAMES / 127.5 - 1, 0.95),
    ],
)
def test_exposure_does_not_change_edges(open_array, frames, min_overlap):
    expected = read_edges(open_array(FRAMES))
    assert compute_overlap(read_edges(open_array(frames)), expected) > min_overlap


@pytest.mark.parametrize("square_size", [4, 8, 16])
def test_dim_checkerboard_has_edges(open_array, square_size):
    board = (np.indices(SHAPE) // square_size).sum(axis=0) % 2
    assert read_edges(open_array(2 + 20 * board[None])).sum() > 200


def test_low_contrast_on_a_high_offset_has_edges(open_array):
    thermal = 7000 + 2 * FRAMES[:8].astype(np.uint16)
    assert read_edges(open_array(thermal)).any(axis=(1, 2)).all()


@pytest.mark.parametrize("mean", [0, 10, 128])
@pytest.mark.parametrize("deviation", [0, 0.4, 2, 5])
@pytest.mark.parametrize("blur", [0.1, 1])
def test_blank_and_noise_frames_have_no_edges(open_array, mean, deviation, blur):
    noise = np.random.default_rng(0).normal(size=(20, *SHAPE))
    noise = np.array([cv2.GaussianBlur(frame, (0, 0), blur) for frame in noise])
    frames = np.rint(mean + deviation * noise / noise.std()).clip(0, 255).astype(np.uint8)
    edges = read_edges(open_array(np.concatenate([FRAMES[:1] // 6, frames])))
    assert edges[0].any() and not edges[1:].any()


@pytest.mark.parametrize("ink_level", [0, 255])
@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P"), ("a.gif", "P"), ("a.tif", "LA")],
)
def test_ink_on_transparency_is_visible(tmp_path, ink_level, name, mode):
    if mode == "P":
        image = Image.fromarray(INK // 255)
        image.putpalette([ink_level] * 6)
        image.save(tmp_path / name, transparency=0, optimize=False)
    else:
        image = Image.fromarray(np.dstack([np.full_like(INK, ink_level), INK]))
        image.convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_all(tmp_path / name), [INK if ink_level else 255 - INK])


def test_alpha_of_16_bit_images_and_arrays(tmp_path, open_array):
    rgba = np.dstack([0 * INK] * 3 + [INK])
    cv2.imwrite(tmp_path / "a.png", rgba.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_all(tmp_path / "a.png"), [255 - INK])
    np.testing.assert_array_equal(next(open_array(rgba[None]).read(SHAPE)), 255 - INK)


@pytest.mark.parametrize("name", ["a.tif", "a.GIF", "a.png", "a.webp"])
def test_every_page_is_read_from_any_start(tmp_path, name):
    first, *others = map(Image.fromarray, FRAMES[:20])
    first.save(tmp_path / name, save_all=True, append_images=others, lossless=True)
    for start in (0, 7):
        np.testing.assert_array_equal(read_all(tmp_path / name, start), FRAMES[start:20])


def test_directory_of_mixed_formats_and_names(tmp_path, caplog):
    names = ["1.png", "2.gif", os.fsdecode(b"3\xe9.PNG"), "4 \u732b.bmp", "10.tiff"]
    for name, frame in zip(names, FRAMES, strict=False):
        Image.fromarray(frame).save(tmp_path / name)
    (tmp_path / "._1.png").write_bytes(b"resource fork")
    (tmp_path / "5.heic").touch()
    (tmp_path / "6.png").mkdir()
    np.testing.assert_array_equal(read_all(tmp_path, 1), FRAMES[1:5])
    assert "skipped 1 of 6 files, such as 5.heic" in caplog.text
    assert len(list(ImageFiles(tmp_path, "8-bit").read(SHAPE))) == 4


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotate clockwise to display
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / name, exif=exif)
    assert np.abs(read_all(tmp_path / name) - PHOTO.astype(int)).mean() < 6


@pytest.mark.parametrize("byte_count", [0, 10, 500])
def test_truncated_image_is_rejected_by_name(tmp_path, byte_count):
    (tmp_path / "a.png").write_bytes(cv2.imencode(".png", PHOTO)[1][:byte_count])
    with pytest.raises(InputError, match=r"a\.png cannot be read"):
        read_all(tmp_path)


@pytest.mark.parametrize(("name", "offset"), [("a.npy", 40), ("a.npz", 70)])
def test_corrupt_array_header_or_compression_is_an_input_error(tmp_path, name, offset):
    path = tmp_path / name
    (np.save if name == "a.npy" else np.savez_compressed)(path, FRAMES[:2])
    content = bytearray(path.read_bytes())
    content[offset : offset + 8] = b"\x7f" * 8
    path.write_bytes(content)
    with pytest.raises(InputError, match="cannot be read"):
        ArrayFile(path, "pixels")
