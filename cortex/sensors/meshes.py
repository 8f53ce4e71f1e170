"""Surfaces from the mesh and point cloud files that trimesh reads."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cortex.errors import ConfigError, InputError, UnknownNameError, prefix_errors
from cortex.protocol import Array, NonNegativeInt
from cortex.protocol.params import validate_argument
from cortex.sensors.surface import POINT_SPACING, Surface

Units = Literal["m", "cm", "mm", "in"]
_METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
_MAX_EXTENT_WITHOUT_UNITS = 1.5  # a larger file may be in centimetres or millimetres
_SUFFIXES = {".ply", ".obj", ".stl", ".off", ".glb", ".gltf", ".xyz"}
_MIN_POINTS = 1000
_MAX_POINTS = 200_000
_DEFAULT_GRAY = 0.5  # of the uncolored parts of an object that has colored ones
_PointSet = tuple[Array, Array | None, Array | None]  # points, normals, rgb


def load(
    path: str | os.PathLike[str],
    units: Units | None = None,
    seed: int = 0,
    *,
    material_colors: bool = True,
) -> Surface:
    """Load a mesh or a point cloud. This requires the extra `meshes`.

    Parameters
    ----------
    path : str or path-like
        A file in any format that trimesh reads.
    units : {"m", "cm", "mm", "in"}, optional
        The unit of length. By default it is metres, and a file that spans over 1.5 is
        rejected.
    seed : int, default 0
        Determines which points are sampled.
    material_colors : bool, default True
        Whether a part without texture coordinates has its material's color, and a part without
        any color is gray. If False, an object with such a part has no colors.

    Returns
    -------
    Surface
        Named after the file's stem.
    """
    file = Path(path)
    scale = _METRES_PER_UNIT[validate_argument("units", units, Units | None) or "m"]
    rng = np.random.default_rng(validate_argument("seed", seed, NonNegativeInt))
    with prefix_errors(str(file)):
        parts = _read_geometries(file)
        vertices = np.concatenate([part.vertices for part in parts])
        extent = np.ptp(vertices[np.isfinite(vertices).all(axis=1)], axis=0).max()
        if units is None and extent > _MAX_EXTENT_WITHOUT_UNITS:
            raise InputError(
                f"it is {extent:,.4g} across, so it may not be in metres; give units: "
                '"mm" for millimetres, "cm", "in" or "m"'
            )
        if meshes := [part for part in parts if len(getattr(part, "faces", ()))]:
            areas = np.array([np.nansum(mesh.area_faces) for mesh in meshes])
            if not areas.sum() > 0:
                raise InputError("its faces have no area")
            point_count = np.clip(
                areas.sum() * (scale / POINT_SPACING) ** 2, _MIN_POINTS, _MAX_POINTS
            )
            counts = np.rint(point_count * areas / areas.sum()).astype(int)
            point_sets = [
                _sample_mesh(mesh, count, rng, material_colors)
                for mesh, count in zip(meshes, counts, strict=True)
                if count
            ]
        else:
            point_sets = [_subsample_cloud(part, POINT_SPACING / scale, rng) for part in parts]
        if material_colors and any(rgb is not None for _, _, rgb in point_sets):
            point_sets = [
                (points, normals, np.full(points.shape, _DEFAULT_GRAY) if rgb is None else rgb)
                for points, normals, rgb in point_sets
            ]
        points, normals, rgb = (
            _concatenate_optional(arrays) for arrays in zip(*point_sets, strict=True)
        )
        assert points is not None
        if normals is not None and np.nansum(normals * (points - np.nanmean(points, axis=0))) < 0:
            normals = -normals  # the winding order is inverted
        return Surface(points * scale, normals, rgb, file.stem)


def load_folder(
    folder: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    units: Units | None = None,
    seed: int = 0,
) -> list[Surface]:
    """Load each mesh file in a directory, and each subdirectory's `textured.obj`, as in YCB.

    Parameters
    ----------
    folder : str or path-like
        The directory, or a single file.
    names : sequence of str, optional
        The objects to load, with or without YCB's numeric prefix. The default is all, sorted.
    units : {"m", "cm", "mm", "in"}, optional
        The unit of length. By default it is metres, and a file that spans over 1.5 is
        rejected.
    seed : int, default 0
        Determines which points are sampled.

    Returns
    -------
    list of Surface
        One for each object.
    """
    surfaces = []
    for name, file in find_mesh_files(folder, names).items():
        surfaces.append(load(file, units, seed))
        surfaces[-1].name = name
    return surfaces


def find_mesh_files(
    directory: str | os.PathLike[str], names: Sequence[str] | None = None
) -> dict[str, Path]:
    """Return the files that `load_folder` reads, by object name."""
    root = Path(directory)
    files = {
        path.relative_to(root).parts[0]: path for path in sorted(root.glob("[!.]*/**/textured.obj"))
    }
    files |= {
        path.stem: path
        for path in sorted(root.glob("[!.]*"))
        if path.suffix.lower() in _SUFFIXES and path.is_file()
    }
    if root.is_file():
        files = {root.stem: root}
    if not files:
        raise InputError(f"there are no meshes at {root}")
    # YCB's directories have a numeric prefix: 025_mug, 073-c_lego_duplo.
    files_by_name = {re.sub(r"^\d+[-_]", "", name): file for name, file in files.items()} | files
    if unknown_names := set(names or ()) - files_by_name.keys():
        raise UnknownNameError("mesh", min(unknown_names), files)
    return {name: files_by_name[name] for name in names or sorted(files)}


def _read_geometries(file: Path) -> list[Any]:
    try:
        import trimesh
    except ImportError:
        raise ConfigError('reading meshes needs trimesh: install the extra "meshes"') from None
    if not file.is_file():
        raise InputError("there is no such file")
    try:
        loaded: Any = trimesh.load(file, process=False)
        parts: list[Any] = loaded.dump() if isinstance(loaded, trimesh.Scene) else [loaded]
    except Exception as error:  # each format's reader raises its own exception types
        raise InputError(f"it cannot be read as a mesh or point cloud ({error})") from None
    parts = [part for part in parts if isinstance(part, trimesh.Trimesh | trimesh.PointCloud)]
    if not (parts := [part for part in parts if np.isfinite(part.vertices).all(axis=-1).any()]):
        raise InputError("it holds no points")
    return parts


def _sample_mesh(
    mesh: Any, count: int, rng: np.random.Generator, material_colors: bool
) -> _PointSet:
    """Sample `count` points, stratified by face area."""
    areas = np.cumsum(np.nan_to_num(mesh.area_faces))
    faces = np.searchsorted(areas, (np.arange(count) + rng.random(count)) * areas[-1] / count)
    corners = mesh.faces[faces]
    barycentric = rng.dirichlet(np.ones(3), count)[:, None]
    visual = mesh.visual
    rgb = None
    if visual.kind == "vertex":
        rgb = (barycentric @ visual.vertex_colors[corners])[:, 0]
    elif visual.kind == "face":
        rgb = visual.face_colors[faces]
    elif visual.kind == "texture" and visual.uv is not None:
        rgb = visual.material.to_color((barycentric @ visual.uv[corners])[:, 0])
    if rgb is None and visual.kind == "texture" and material_colors:
        rgb = _get_material_colors(visual, corners, barycentric)
    if rgb is not None:
        rgb = np.broadcast_to(rgb[..., :3] / 255, (count, 3)).clip(0, 1)
    return (barycentric @ mesh.vertices[corners])[:, 0], mesh.face_normals[faces], rgb


def _get_material_colors(visual: Any, corners: Array, barycentric: Array) -> Array:
    """Return RGBA from 0 to 255 for a part that has a material but no texture to sample."""
    vertex_colors = visual.vertex_attributes.get("color")  # glTF multiplies the material by them
    if vertex_colors is None:
        return np.asarray(visual.material.main_color)
    from trimesh.visual.color import to_rgba

    factor = getattr(visual.material, "baseColorFactor", None)
    colors = (barycentric @ to_rgba(vertex_colors)[corners])[:, 0]
    return colors if factor is None else colors * factor / 255


def _subsample_cloud(cloud: Any, cell_size: float, rng: np.random.Generator) -> _PointSet:
    """Keep at most one point per cell, so that a patch is as wide as on a mesh."""
    points = np.asarray(cloud.vertices)
    indices = rng.permutation(np.flatnonzero(np.isfinite(points).all(axis=1)))
    _, first_in_cell = np.unique(points[indices] // cell_size, axis=0, return_index=True)
    indices = indices[np.sort(first_in_cell)][:_MAX_POINTS]
    colours = np.asarray(getattr(cloud, "colors", ()))
    rgb = colours[indices, :3] / 255 if len(colours) == len(points) else None
    ply_vertices = cloud.metadata.get("_ply_raw", {}).get("vertex", {})
    if not {"nx", "ny", "nz"} <= ply_vertices.get("properties", {}).keys():
        return points[indices], None, rgb
    normals = np.column_stack([ply_vertices["data"][axis] for axis in ("nx", "ny", "nz")])
    return points[indices], normals[indices] if normals.any() else None, rgb


def _concatenate_optional(parts: tuple[Array | None, ...]) -> Array | None:
    """Concatenate `parts`, or return None if any of them is None."""
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if len(present) == len(parts) else None
