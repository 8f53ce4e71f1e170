"""An unbounded series of random camera movements over a few clips."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from cortex.errors import InputError
from cortex.inputs.pixels import Shape
from cortex.protocol import Array

_MIN_ZOOM = 1.0  # source pixels per output pixel
_MAX_ZOOM = 3.0
_MAX_ROLL = 0.6  # radians, in either direction
_SPEED = 0.004  # standard deviation of the change per frame, as a fraction of each range
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def wander(clips: Sequence[Array], shape: Shape, length: int, seed: int = 0) -> Iterator[Array]:
    """Yield random views of `clips` indefinitely.

    Each view plays one clip from a random frame, reversing at its ends, while the camera pans,
    zooms and rolls at a constant rate between two random poses.

    Parameters
    ----------
    clips : sequence of uint8 arrays of shape (frames, height, width)
        Grayscale clips. They may differ in shape.
    shape : (int, int)
        The height and width of an output frame.
    length : int
        The number of frames in a view.
    seed : int, default 0
        The seed of the random choices.

    Yields
    ------
    uint8 array of shape (length, *shape)
    """
    if not clips or not all(map(_is_valid_clip, clips)):
        raise InputError("clips must list at least one uint8 array of (frames, height, width)")
    rng = np.random.default_rng(seed)
    output_size = shape[::-1]
    while True:
        clip = clips[int(rng.integers(len(clips)))]
        transforms = _compute_transforms(_sample_poses(rng, length), clip, shape)
        period = 2 * len(clip)  # forward, then backward
        phases = (rng.integers(period) + np.arange(length)) % period
        frame_indices = np.minimum(phases, period - 1 - phases)
        view = np.empty((length, *shape), np.uint8)
        for output, index, transform in zip(view, frame_indices, transforms, strict=True):
            cv2.warpAffine(
                clip[index], transform, output_size, output, _WARP_FLAGS, cv2.BORDER_REFLECT
            )
        yield view


def _is_valid_clip(clip: Array) -> bool:
    return clip.ndim == 3 and clip.dtype == np.uint8 and clip.size > 0


def _sample_poses(rng: np.random.Generator, length: int) -> Array:
    """Return (length, 4) poses on a line segment: x, y, zoom and roll, each in [0, 1]."""
    start = rng.random(4)
    unbounded_end = start + rng.normal(0, _SPEED * length, 4)
    end = np.abs((unbounded_end + 1) % 2 - 1)  # reflected into [0, 1]
    return start + np.linspace(0, 1, length)[:, None] * (end - start)


def _compute_transforms(poses: Array, clip: Array, shape: Shape) -> Array:
    """Return (len(poses), 2, 3) affine maps from output coordinates to those of `clip`."""
    _, clip_height, clip_width = clip.shape
    zooms = _MIN_ZOOM * (_MAX_ZOOM / _MIN_ZOOM) ** poses[:, 2]
    rotations = zooms * np.exp(1j * _MAX_ROLL * (2 * poses[:, 3] - 1))
    cosines, sines = rotations.real, rotations.imag
    matrices = np.array([[cosines, -sines], [sines, cosines]]).transpose(2, 0, 1)
    source_centers = (0.2 + 0.6 * poses[:, :2]) * (clip_width, clip_height)
    output_center = np.array(shape[::-1]) / 2
    return np.dstack([matrices, source_centers - matrices @ output_center])
