"""An object as a dense cloud of small patches, each with its frame, curvature and colour."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.protocol import Array
from cortex.protocol.inputs import as_array
from cortex.sensors.observations import MAX_EXTENT, Observations

POINT_SPACING = 0.002  # metres between the points that are sampled from a mesh or a shape
PATCH_SIZE = 24  # points; at POINT_SPACING, a patch is about 1 cm across
_NORMAL_SCALE = 0.003  # metres per unit of difference between normals, in neighbour searches
_NORMAL_NEIGHBOUR_COUNT = 12


class Surface:
    """An object's surface: a point cloud with a frame, curvatures and a colour at each point.

    Parameters
    ----------
    points : array_like of shape (n, 3)
        Locations in metres. Rows with NaN are dropped.
    normals : array_like of shape (n, 3), optional
        Outward normals. By default they are estimated.
    rgb : array_like of shape (n, 3), optional
        Colours from 0 to 1. By default the surface has no colour.
    name : str, default "surface"
        The object's name.

    Attributes
    ----------
    points, normals : ndarray of shape (n, 3)
        In the surface's own frame.
    rotation, position : ndarray of shape (3, 3) and (3,)
        The pose in the world; see `placed`.
    patches : ndarray of shape (n, 17)
        The observation at each point, in the surface's own frame.
    neighbours : int32 ndarray of shape (n, 24)
        The indices of the points in each patch.
    patch_radius : float
        The median radius of a patch, in metres.
    """

    def __init__(
        self,
        points: ArrayLike,
        normals: ArrayLike | None = None,
        rgb: ArrayLike | None = None,
        name: str = "surface",
    ) -> None:
        from matplotlib.colors import rgb_to_hsv
        from scipy.spatial import KDTree

        locations, unit_normals, colours = _validate_points(points, normals, rgb)
        unit_normals = _estimate_normals(locations) if unit_normals is None else unit_normals
        self.name = name
        self.rotation, self.position = np.eye(3), np.zeros(3)
        # Normals are extra coordinates, which separates the two sides of a thin wall.
        self._tree = KDTree(np.hstack([locations, _NORMAL_SCALE * unit_normals]))
        self.neighbours: Array = self._tree.query(self._tree.data, PATCH_SIZE)[1].astype(np.int32)
        frames, curvatures = _fit_patches(locations, unit_normals, self.neighbours)
        hsv = np.full(locations.shape, np.nan) if colours is None else rgb_to_hsv(colours)
        self.patches = np.hstack([locations, frames.reshape(-1, 9), curvatures, hsv])
        self.points, self.normals = locations, np.ascontiguousarray(frames[:, 0])
        self.patch_radius = float(
            np.median(_compute_norms(locations[self.neighbours[:, -1]] - locations))
        )

    def placed(self, rotation: ArrayLike | None = None, position: ArrayLike = (0, 0, 0)) -> Self:
        """Return this surface in another pose.

        Parameters
        ----------
        rotation : array_like of shape (3, 3), optional
            A rotation about the surface's origin. The default is the identity.
        position : array_like of shape (3,), default (0, 0, 0)
            The location of the surface's origin in the world, in metres.

        Returns
        -------
        Surface
            A copy that shares the point arrays.
        """
        matrix = as_array(np.eye(3) if rotation is None else rotation)
        surface = copy.copy(self)
        is_orthogonal = matrix.shape == (3, 3) and np.allclose(
            matrix @ matrix.T, np.eye(3), atol=1e-3
        )
        if not is_orthogonal or np.linalg.det(matrix) < 0:
            raise InputError("rotation must be a 3x3 rotation matrix")
        surface.rotation, surface.position = matrix.astype(float), as_array(position).astype(float)
        if surface.position.shape != (3,) or not np.isfinite(surface.position).all():
            raise InputError("position must be three numbers")
        return surface

    def tumbled(self, rng: np.random.Generator, position: ArrayLike = (0, 0, 0)) -> Self:
        """Return this surface in a uniformly random rotation.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        position : array_like of shape (3,), default (0, 0, 0)
            The location of the surface's origin in the world, in metres.

        Returns
        -------
        Surface
            A copy that shares the point arrays.
        """
        from scipy.spatial.transform import Rotation

        return self.placed(Rotation.from_quat(rng.normal(size=4)).as_matrix(), position)

    def find_nearest_points(self, locations: Array, normals: Array) -> Array:
        """Find the nearest points, preferring those with similar normals.

        Parameters
        ----------
        locations, normals : ndarray of shape (..., 3)
            In the surface's own frame.

        Returns
        -------
        int ndarray of shape (...)
            Indices into `points`.
        """
        return self._tree.query(np.concatenate([locations, _NORMAL_SCALE * normals], axis=-1))[1]

    def observe_points(self, point_indices: Array) -> Observations:
        """Return noise-free observations in the world's frame.

        Parameters
        ----------
        point_indices : int ndarray of shape (steps, modules)
            Indices into `points`; -1 is off the object.

        Returns
        -------
        Observations
            One observation for each index.
        """
        rows = self.patches[point_indices]
        vectors = rows[..., :12].reshape(*point_indices.shape, 4, 3) @ self.rotation.T
        vectors[..., 0, :] += self.position
        rows[..., :12] = vectors.reshape(*point_indices.shape, 12)
        rows[point_indices < 0] = np.nan
        return Observations.from_rows(rows.astype(np.float32))

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        size = "x".join(f"{side:.1f}" for side in 100 * np.ptp(self.points, axis=0))
        return f'<Surface "{self.name}": {size} cm, {len(self):,} points>'


def normalise_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(_compute_norms(vectors), 1e-30)[..., None]


def _compute_norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _validate_points(
    points: ArrayLike, normals: ArrayLike | None, rgb: ArrayLike | None
) -> tuple[Array, Array | None, Array | None]:
    """Return the arguments as arrays, without points that are NaN or have no normal."""
    locations, directions, colours = (
        None if values is None else as_array(values).astype(float)
        for values in (points, normals, rgb)
    )
    if locations is None or locations.ndim != 2 or locations.shape[1] != 3:
        raise InputError(f"points must have shape (n, 3), not {np.shape(points)}")
    if any(array is not None and array.shape != locations.shape for array in (directions, colours)):
        raise InputError(f"normals and rgb must have the shape of points, {locations.shape}")
    is_valid = np.isfinite(locations).all(axis=1)
    if directions is not None:
        is_valid &= _compute_norms(directions) > 0
    if is_valid.sum() < PATCH_SIZE:
        raise InputError(f"a surface needs at least {PATCH_SIZE} points, but has {is_valid.sum()}")
    if (extent := np.ptp(locations[is_valid], axis=0).max()) > MAX_EXTENT:
        raise InputError(f"the points span {extent:,.0f}, but must be in metres")
    if colours is not None and ((colours < 0) | (colours > 1)).any():
        raise InputError("rgb must be from 0 to 1")
    return (
        locations[is_valid],
        None if directions is None else normalise_vectors(directions[is_valid]),
        None if colours is None else colours[is_valid],
    )


def _fit_patches(points: Array, normals: Array, neighbours: Array) -> tuple[Array, Array]:
    """Return frames and principal curvatures, from a least-squares fit of each patch's normals."""
    neighbour_normals = normals[neighbours]
    weights = (neighbour_normals @ normals[..., None] > -0.2).astype(float)
    weights /= weights.sum(axis=1, keepdims=True)
    normal = normalise_vectors((neighbour_normals * weights).sum(axis=1))
    tangent = normalise_vectors(np.cross(normal, np.eye(3)[np.abs(normal).argmin(axis=1)]))
    tangent_basis = np.stack([tangent, np.cross(normal, tangent)], axis=2)
    offsets = points[neighbours] @ tangent_basis
    offsets -= (offsets * weights).sum(axis=1, keepdims=True)
    weighted = (offsets * weights).mT
    shape_operator = np.linalg.solve(
        weighted @ offsets + 1e-9 * np.eye(2), weighted @ (neighbour_normals @ tangent_basis)
    )
    eigenvalues, eigenvectors = np.linalg.eigh((shape_operator + shape_operator.mT) / 2)
    direction = (tangent_basis @ eigenvectors[..., :1])[..., 0]
    return np.stack([normal, direction, np.cross(normal, direction)], axis=1), -eigenvalues


def _estimate_normals(points: Array) -> Array:
    """Return each neighbourhood's axis of least variance, oriented along a spanning tree."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    neighbours = KDTree(points).query(points, _NORMAL_NEIGHBOUR_COUNT)[1]
    centred = points[neighbours] - points[neighbours].mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(centred.mT @ centred)[1][..., 0]
    edge_directions = normalise_vectors(points[neighbours] - points[:, None])
    # An edge is cheap if its normals are parallel and it does not cross a thin wall.
    costs = (
        1.01
        - np.abs(normals[neighbours] @ normals[..., None])
        + np.abs(edge_directions @ normals[..., None])
    )
    starts = np.repeat(np.arange(len(points), dtype=np.int32), _NORMAL_NEIGHBOUR_COUNT)
    edges = starts, neighbours.ravel().astype(np.int32)
    tree = csgraph.minimum_spanning_tree(coo_array((costs.ravel(), edges)))
    components = csgraph.connected_components(tree, directed=False)[1]
    for root in np.unique(components, return_index=True)[1]:
        order, parents = csgraph.breadth_first_order(tree, root, directed=False)
        for point in order[1:]:
            if normals[point] @ normals[parents[point]] < 0:
                normals[point] *= -1
        if np.vdot(normals[order], points[order] - points.mean(axis=0)) < 0:
            normals[order] *= -1
    return normals
