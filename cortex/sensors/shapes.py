"""Built-in objects. Each is a signed distance function, so it needs no file and no mesh library."""

from collections.abc import Callable

import numpy as np

from cortex.errors import UnknownNameError
from cortex.protocol import Array, NonNegativeInt
from cortex.protocol.params import validate_argument
from cortex.sensors.surface import POINT_SPACING, Surface, normalise_vectors

DistanceFunction = Callable[[Array], Array]  # of (n, 3) locations in centimetres; negative inside
Vector3 = tuple[float, float, float]


def _compute_box_distance(excess: Array) -> Array:
    return np.linalg.norm(np.maximum(excess, 0), axis=1) + np.minimum(excess.max(axis=1), 0)


def _make_sphere(radius: float, centre: Vector3 = (0, 0, 0)) -> DistanceFunction:
    return lambda points: np.linalg.norm(points - centre, axis=1) - radius


def _make_box(
    half_extents: Vector3, centre: Vector3 = (0, 0, 0), rounding: float = 0.3
) -> DistanceFunction:
    return lambda points: (
        _compute_box_distance(np.abs(points - centre) - half_extents + rounding) - rounding
    )


def _make_cylinder(radius: float, half_height: float, centre_z: float = 0) -> DistanceFunction:
    def compute_distance(points: Array) -> Array:
        excess = [
            np.hypot(points[:, 0], points[:, 1]) - radius,
            np.abs(points[:, 2] - centre_z) - half_height,
        ]
        return _compute_box_distance(np.column_stack(excess) + 0.2) - 0.2

    return compute_distance


def _make_torus(radius: float, thickness: float, centre_x: float = 0) -> DistanceFunction:
    return lambda points: (
        np.hypot(np.hypot(points[:, 0] - centre_x, points[:, 2]) - radius, points[:, 1]) - thickness
    )


def _make_union(*parts: DistanceFunction) -> DistanceFunction:
    return lambda points: np.min([part(points) for part in parts], axis=0)


def _make_difference(solid: DistanceFunction, hole: DistanceFunction) -> DistanceFunction:
    return lambda points: np.maximum(solid(points), -hole(points))


# By name: the distance function, the half-extents of the bounding box, and the RGB colour.
_SHAPES: dict[str, tuple[DistanceFunction, Vector3, Vector3]] = {
    "ball": (_make_sphere(3), (3, 3, 3), (0.9, 0.5, 0.1)),
    "block": (_make_box((4, 2.5, 1.5)), (4, 2.5, 1.5), (0.2, 0.4, 0.8)),
    "bowl": (
        _make_difference(
            _make_sphere(6), _make_union(_make_sphere(5.4), _make_box((7, 7, 7), (0, 0, 6)))
        ),
        (6, 6, 6),
        (0.7, 0.15, 0.1),
    ),
    "bracket": (
        _make_union(_make_box((4, 1.5, 0.8), (0, 0, -2)), _make_box((0.8, 1.5, 2.8), (-3.2, 0, 0))),
        (4, 1.5, 3),
        (0.2, 0.4, 0.8),
    ),
    "can": (_make_cylinder(3, 4.5), (3, 3, 4.5), (0.2, 0.6, 0.3)),
    "die": (_make_box((1, 1, 1)), (1, 1, 1), (0.9, 0.9, 0.85)),
    "hammer": (
        _make_union(_make_cylinder(1.2, 16.5), _make_box((4, 1.5, 1.5), (1, 0, 15))),
        (5, 1.5, 16.5),
        (0.55, 0.4, 0.2),
    ),
    "mug": (
        _make_difference(
            _make_union(_make_cylinder(4, 4), _make_torus(2.4, 0.6, 4)), _make_cylinder(3.4, 4, 0.7)
        ),
        (7, 4, 4),
        (0.7, 0.15, 0.1),
    ),
    "ring": (_make_torus(3.5, 1.3), (4.8, 1.3, 4.8), (0.9, 0.8, 0.2)),
    "snowman": (
        _make_union(
            _make_sphere(3, (0, 0, -1.5)),
            _make_sphere(2, (0, 0, 2.5)),
            _make_sphere(0.9, (2.2, 0, 2.5)),
        ),
        (3.1, 3, 4.5),
        (0.9, 0.9, 0.85),
    ),
}
SHAPES = tuple(_SHAPES)


def shape(name: str, seed: int = 0) -> Surface:
    """Sample the surface of a built-in object.

    Parameters
    ----------
    name : str
        One of `SHAPES`.
    seed : int, default 0
        Determines which points are sampled.

    Returns
    -------
    Surface
        Points about 2 mm apart, in a uniform colour.
    """
    if validate_argument("name", name, str) not in _SHAPES:
        raise UnknownNameError("shape", name, SHAPES)
    distance, half_extents, rgb = _SHAPES[name]
    rng = np.random.default_rng(validate_argument("seed", seed, NonNegativeInt))
    cell_size = 100 * POINT_SPACING  # centimetres
    axes = [
        np.arange(-half_extent - cell_size, half_extent + 2 * cell_size, cell_size)
        for half_extent in half_extents
    ]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    points += rng.uniform(-cell_size / 2, cell_size / 2, points.shape)
    points = points[np.abs(distance(points)) < cell_size / 2]  # a shell one cell thick
    gradients = [distance(points + step) - distance(points - step) for step in 1e-4 * np.eye(3)]
    normals = normalise_vectors(np.column_stack(gradients))
    points -= distance(points)[:, None] * normals
    return Surface(points / 100, normals, np.tile(rgb, (len(points), 1)), name)
