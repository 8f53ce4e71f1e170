"""An RGB-D image, and the observations of sensor patches on it."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cortex.errors import InputError, prefix_errors
from cortex.kernels.patches import sense_patches
from cortex.models.evidence.params import OBSERVATION
from cortex.protocol import Array
from cortex.protocol.inputs import as_array
from cortex.protocol.params import validate_argument
from cortex.sensors.observations import Observations

PatchRadius = Annotated[float, Meta(ge=1e-5, le=1)]
PATCH_RADIUS = 0.007  # metres
_MAX_MEDIAN_DEPTH = 30  # metres; a larger value is assumed to be in other units
_MAX_DEPTH = 1000


class RgbdImage:
    """A depth image with optional colour, from a pinhole camera without distortion.

    The camera's x axis points right, y down and z forward.

    Parameters
    ----------
    depth : array_like of shape (height, width)
        The z coordinate in metres; 0 or NaN where it is missing.
    rgb : uint8 array_like of shape (height, width, 3), or None
        Colours, aligned with `depth`.
    intrinsics : array_like of shape (3, 3)
        [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels.
    mask : bool array_like of shape (height, width), optional
        The region of one object.
    pose : array_like of shape (4, 4), optional
        The rigid transform from the camera to the world. The default is the identity.

    Attributes
    ----------
    depth, rgb, intrinsics, mask, pose
        The validated arguments. `depth` is float32, with 0 where it is missing.
    """

    def __init__(
        self,
        depth: ArrayLike,
        rgb: ArrayLike | None,
        intrinsics: ArrayLike,
        mask: ArrayLike | None = None,
        pose: ArrayLike | None = None,
    ) -> None:
        with prefix_errors("depth"):
            self.depth = _validate_depth(as_array(depth))
        with prefix_errors("rgb"):
            self.rgb = None if rgb is None else _validate_rgb(as_array(rgb), self.depth.shape)
        with prefix_errors("intrinsics"):
            self.intrinsics = _validate_intrinsics(as_array(intrinsics))
        with prefix_errors("mask"):
            self.mask = None if mask is None else _validate_mask(as_array(mask), self.depth.shape)
        with prefix_errors("pose"):
            self.pose = np.eye(4) if pose is None else validate_pose(as_array(pose))

    def observe_pixels(self, pixels: ArrayLike, radius: float = PATCH_RADIUS) -> Observations:
        """Fit a surface patch around each pixel. Pixels outside `mask` are not used.

        Parameters
        ----------
        pixels : int array_like of shape (steps, modules, 2)
            The row and the column of each patch's centre.
        radius : float, default 0.007
            The radius of a patch, in metres.

        Returns
        -------
        Observations
            In the world's frame; NaN where a centre has no depth or too few neighbours.
        """
        centres = as_array(pixels)
        if centres.ndim != 3 or centres.shape[2] != 2 or centres.dtype.kind not in "iu":
            raise InputError(
                "pixels must be integers of shape (steps, modules, 2), "
                f"not {centres.dtype} of shape {centres.shape}"
            )
        radius = validate_argument("radius", radius, PatchRadius)
        depth = self.depth if self.mask is None else self.depth * self.mask
        indices = np.pad(centres.reshape(-1, 2), [(0, 0), (1, 0)]).astype(np.int32, order="C")
        rows = np.empty((len(indices), OBSERVATION.width), np.float32)
        colours = None if self.rgb is None else self.rgb[None]
        sense_patches(depth[None], colours, self.intrinsics, indices, radius, rows)
        transform_rows(rows, self.pose)
        return Observations.from_rows(rows.reshape(*centres.shape[:2], OBSERVATION.width))

    def unproject_pixels(self, rows: Array, columns: Array) -> Array:
        """Return the locations of pixels in the camera's frame, of shape (..., 3)."""
        (focal_x, _, centre_x), (_, focal_y, centre_y), _ = self.intrinsics
        depth = self.depth[rows, columns]
        x, y = (columns - centre_x) / focal_x, (rows - centre_y) / focal_y
        return np.stack([x * depth, y * depth, depth], axis=-1)

    def __repr__(self) -> str:
        height, width = self.depth.shape
        return f"<RgbdImage of {width}x{height}, {np.mean(self.depth > 0):.0%} with depth>"


def transform_rows(rows: Array, pose: Array) -> None:
    """Apply the rigid transform `pose` to observations of shape (n, 17), in place."""
    vectors = rows[:, :12].reshape(-1, 4, 3) @ pose[:3, :3].T
    vectors[:, 0] += pose[:3, 3]
    rows[:, :12] = vectors.reshape(-1, 12)


def validate_pose(pose: Array) -> Array:
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        raise InputError(f"it must be a finite matrix of shape (4, 4), not {pose.shape}")
    rotation = pose[:3, :3]
    is_rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3)
    if not is_rigid or np.linalg.det(rotation) < 0 or not np.allclose(pose[3], [0, 0, 0, 1]):
        raise InputError("it must hold a rotation and a translation, above the row [0, 0, 0, 1]")
    return pose.astype(float)


def _validate_depth(depth: Array) -> Array:
    if depth.ndim != 2 or not depth.size:
        raise InputError(f"its shape is {depth.shape}; expected (height, width)")
    is_valid = np.isfinite(depth) & (depth > 0)
    if 2 * np.count_nonzero(is_valid & (depth > _MAX_MEDIAN_DEPTH)) > np.count_nonzero(is_valid):
        raise InputError(
            f"its median is {np.median(depth[is_valid]):,.0f}, but it must be in metres; "
            "divide millimetres by 1000"
        )
    if not is_valid.any() and (depth < 0).any():
        raise InputError("it is negative, but must increase away from the camera")
    return np.where(is_valid & (depth < _MAX_DEPTH), depth, 0).astype(np.float32, order="C")


def _validate_rgb(rgb: Array, shape: tuple[int, ...]) -> Array:
    if rgb.shape != (*shape, 3) or rgb.dtype != np.uint8:
        raise InputError(
            f"it is {rgb.dtype} of shape {rgb.shape}; expected uint8 of shape {(*shape, 3)}"
        )
    return np.ascontiguousarray(rgb)


def _validate_intrinsics(matrix: Array) -> Array:
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        raise InputError(f"it must be a finite matrix of shape (3, 3), not {matrix.shape}")
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or not np.allclose(matrix[2], [0, 0, 1]):
        raise InputError(
            f"it is {matrix.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] "
            "with positive fx and fy"
        )
    return matrix.astype(float, order="C")


def _validate_mask(mask: Array, shape: tuple[int, ...]) -> Array:
    if mask.shape != shape:
        raise InputError(f"its shape is {mask.shape}, but that of depth is {shape}")
    is_set = mask != 0
    if mask.dtype != bool and len(values := np.unique(mask[is_set])) > 1:
        raise InputError(
            f"it has {len(values)} distinct nonzero values; select one, as in mask == {values[0]}"
        )
    return is_set
