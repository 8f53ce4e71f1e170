"""Reduces a rough mask to the pixels of one object, and chooses pixels for sensor patches."""

from dataclasses import dataclass, replace

import numpy as np

from cortex.protocol import Array
from cortex.sensors.images import PATCH_RADIUS, RgbdImage, transform_rows
from cortex.sensors.observations import Observations

_MIN_PIXEL_COUNT = 12
_MIN_PIXEL_RADIUS = 3  # of a patch
_CURVATURE_RADIUS_RATIO = 2
_SURVEY_AREA_PER_STEP = 1e-5  # square metres
_PLANE_SAMPLE_COUNT = 400
_PLANE_TRIAL_COUNT = 120
_PLANE_TOLERANCE = 0.006  # metres
_MAX_DEPTH_STEP = 0.02  # metres over three pixels; a larger step is an occluding edge
_MIN_DEPTH_RANGE = 0.06  # metres on either side of the median that may belong to the object
_NO_SUPPORT = np.array([0, 0, 0, 1], np.float32)


@dataclass(frozen=True)
class Region:
    """The part of an image that shows one object.

    Attributes
    ----------
    image : RgbdImage
        The input cropped to a window around the mask, with the reduced mask and no pose.
    pixels : int ndarray of shape (n, 2)
        The rows and columns on which a patch may be centred.
    weights : ndarray of shape (n,)
        Their probabilities, which are low at the border of the original mask.
    support : float32 ndarray of shape (4,)
        The upward unit normal and the offset of the plane under the object; (0, 0, 0, 1) for none.
    """

    image: RgbdImage
    pixels: Array
    weights: Array
    support: Array

    def survey(self, steps: int, modules: int, rng: np.random.Generator) -> Observations:
        """Observe random pixels, in the camera's frame. An empty region returns NaN."""
        if not len(self.pixels):
            return self.image.observe_pixels(np.full((steps, modules, 2), -1))
        pixels = rng.choice(self.pixels, (steps, modules), p=self.weights)
        pixel_size = np.median(self.image.depth[*pixels.T]) / self.image.intrinsics[0, 0]
        radius = min(max(PATCH_RADIUS, _MIN_PIXEL_RADIUS * pixel_size), 0.1)
        observations = self.image.observe_pixels(pixels, radius)
        # Curvature is a second derivative, so it needs a wider patch than the normal does.
        wide = self.image.observe_pixels(pixels, _CURVATURE_RADIUS_RATIO * radius)
        observations.curvature[:] = wide.curvature
        observations.rows[..., 6:12] = wide.rows[..., 6:12]
        return observations


def find_region(image: RgbdImage, rng: np.random.Generator) -> Region:
    """Remove the supporting plane and the background from `image.mask`.

    Without a mask, the region is the connected object nearest to the image's centre.
    """
    import cv2

    has_depth = image.depth > 0
    mask = np.ones_like(has_depth) if image.mask is None else image.mask
    window = _find_window(mask)
    mask, has_depth, depth = mask[window], has_depth[window], image.depth[window]
    locations = image.unproject_pixels(*np.ogrid[window])
    is_object = mask & has_depth
    support, weights = _NO_SUPPORT, np.zeros(mask.shape)
    if np.count_nonzero(is_object) >= _MIN_PIXEL_COUNT:
        is_surrounding = has_depth if image.mask is None else has_depth & ~mask
        min_raised_fraction = 0.01 if image.mask is None else 0.15
        support = _fit_support(locations, is_surrounding, is_object, min_raised_fraction, rng)
        is_object &= locations @ support[:3] + support[3] > _PLANE_TOLERANCE
        kernel = np.ones((3, 3), np.uint8)
        nearest = cv2.erode(np.where(has_depth, depth, np.float32(np.inf)), kernel)
        is_object &= cv2.dilate(depth, kernel) - nearest < _MAX_DEPTH_STEP
        if image.mask is None:
            mask = is_object = _select_central_component(is_object)
        padded = np.pad(mask, 1).view(np.uint8)
        border_distances = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]
        weights = np.minimum(border_distances, 0.4 * border_distances.max()) * is_object
    if weights.any():
        median = np.quantile(
            depth[is_object], 0.5, weights=weights[is_object], method="inverted_cdf"
        )
        width = np.sqrt(np.count_nonzero(is_object)) * median / image.intrinsics[0, 0]
        is_object &= np.abs(depth - median) < max(1.2 * width, _MIN_DEPTH_RANGE)
    is_object &= weights > 0
    probabilities = weights[is_object].astype(float)
    intrinsics = image.intrinsics.copy()
    intrinsics[:2, 2] -= window[1].start, window[0].start
    rgb = None if image.rgb is None else image.rgb[window]
    cropped = RgbdImage(depth, rgb, intrinsics, is_object)
    return Region(cropped, np.argwhere(is_object), probabilities / probabilities.sum(), support)


def survey_image(
    image: RgbdImage, module_count: int, rng: np.random.Generator, step_count: int | None = None
) -> Observations:
    """Cover the image's region with patches, in the world's frame, for learning."""
    region = find_region(image, rng)
    depths = region.image.depth[*region.pixels.T]
    area = (depths**2).sum() / (image.intrinsics[0, 0] * image.intrinsics[1, 1])
    step_count = step_count or int(np.clip(area / _SURVEY_AREA_PER_STEP, 50, 2000))
    uniform = replace(region, weights=np.full(len(depths), 1 / max(len(depths), 1)))
    observations = uniform.survey(step_count, module_count, rng)
    transform_rows(observations.rows.reshape(step_count * module_count, -1), image.pose)
    return observations


def _find_window(mask: Array) -> tuple[slice, slice]:
    """Return the bounding box of `mask`, with a margin in which to find the supporting plane."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return slice(0, 1), slice(0, 1)
    margin = int(max(np.ptp(rows), np.ptp(columns))) // 3 + 8
    return (
        slice(max(rows[0] - margin, 0), min(rows[-1] + margin, mask.shape[0])),
        slice(max(columns[0] - margin, 0), min(columns[-1] + margin, mask.shape[1])),
    )


def _fit_support(
    locations: Array,
    is_surrounding: Array,
    is_object: Array,
    min_raised_fraction: float,
    rng: np.random.Generator,
) -> Array:
    """Find by RANSAC the plane of most surrounding pixels, among those that the object is above."""
    if np.count_nonzero(is_surrounding) < _PLANE_SAMPLE_COUNT // 4:
        return _NO_SUPPORT
    surrounding, inside = (
        locations.reshape(-1, 3)[rng.choice(np.flatnonzero(selection), _PLANE_SAMPLE_COUNT)]
        for selection in (is_surrounding, is_object)
    )
    corners = rng.choice(surrounding, (3, _PLANE_TRIAL_COUNT))
    normals = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    areas = np.linalg.norm(normals, axis=1)
    normals /= np.maximum(areas, 1e-12)[:, None]
    normals[(normals * corners[0]).sum(axis=1) > 0] *= -1  # towards the camera
    offsets = -(normals * corners[0]).sum(axis=1)
    is_inlier = np.abs(surrounding @ normals.T + offsets) < _PLANE_TOLERANCE
    heights = inside @ normals.T + offsets
    is_plausible = (
        (areas > 1e-9)
        & ((heights > 1.5 * _PLANE_TOLERANCE).mean(axis=0) >= min_raised_fraction)
        & ((heights < -2 * _PLANE_TOLERANCE).mean(axis=0) < 0.35)
    )
    inlier_fractions = is_inlier.mean(axis=0) * is_plausible
    best = inlier_fractions.argmax()
    if inlier_fractions[best] < 0.25:
        return _NO_SUPPORT
    inliers = surrounding[is_inlier[:, best]]
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    normal *= np.sign(normal @ normals[best])
    return np.append(normal, -normal @ inliers.mean(axis=0)).astype(np.float32)


def _select_central_component(is_object: Array) -> Array:
    """Return the connected component with the most pixels near the centre of the image."""
    import cv2

    _, labels = cv2.connectedComponents(is_object.view(np.uint8), connectivity=4)
    y, x = (np.linspace(-1, 1, size) for size in is_object.shape)
    centrality = 1 / (0.02 + y[:, None] ** 2 + x**2) ** 3
    scores = np.bincount(labels.ravel().astype(np.intp), (centrality * is_object).ravel())
    return is_object & (labels == scores.argmax())
