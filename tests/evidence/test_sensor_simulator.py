"""Surfaces from shapes and files, and the sensors that move over them."""

import numpy as np
import pytest
import trimesh
from evidence_cases import get_shape, walk_shape
from PIL import Image

import cortex
from cortex import evidence, sensors


def make_sphere_mesh(radius=0.04):
    return trimesh.creation.icosphere(4, radius)


def export_geometry(geometry, path):
    geometry.export(path)
    return path


def test_frames_and_curvature_follow_the_conventions():
    can = get_shape("can")
    side = can.observe_points(np.flatnonzero(np.abs(can.points[:, 2]) < 0.03)[:, None])
    np.testing.assert_allclose(np.median(side.curvature, axis=(0, 1)), [0, -1 / 0.03], atol=0.5)
    assert ((side.frame[:, 0, 0] * side.location[:, 0]).sum(axis=1) > 0.029).all()
    assert (np.abs(side.frame[:, 0, 1, 2]) > 0.99).all()  # k1 = 0 lies along the axis


@pytest.mark.parametrize("suffix", ["ply", "obj", "stl", "glb", "off"])
def test_mesh_loads_from_each_format(tmp_path, suffix):
    mesh = make_sphere_mesh()
    if suffix in ("ply", "obj", "glb"):
        mesh.visual.vertex_colors = [0, 0, 255, 255]
    surface = sensors.load(export_geometry(mesh, tmp_path / f"ball.{suffix}"))
    observations = sensors.Rig(1).survey(surface, 300)
    assert np.median(observations.curvature) == pytest.approx(-25, abs=2)
    expected = [2 / 3, 1, 1] if suffix in ("ply", "obj", "glb") else [np.nan] * 3
    np.testing.assert_allclose(observations.hsv[0, 0], expected, atol=0.01)


def test_colour_is_read_from_a_texture(tmp_path):
    mesh, image = make_sphere_mesh(), Image.new("RGB", (4, 4), (0, 255, 0))
    mesh.visual = trimesh.visual.TextureVisuals(np.full((len(mesh.vertices), 2), 0.5), image=image)
    (tmp_path / "017_ball/google_16k").mkdir(parents=True)
    mesh.export(tmp_path / "017_ball/google_16k/textured.obj")
    surfaces = [
        *sensors.load_folder(tmp_path, ["ball"]),
        sensors.load(export_geometry(mesh, tmp_path / "b.glb")),
    ]
    for surface in surfaces:
        assert sensors.Rig(1).survey(surface, 1).hsv[0, 0, 0] == pytest.approx(1 / 3, abs=0.01)


def test_millimetre_mesh_requires_units_and_is_scaled(tmp_path):
    file = export_geometry(make_sphere_mesh(40), tmp_path / "ball.stl")
    with pytest.raises(cortex.CortexError, match='"mm" for millimetres'):
        sensors.load(file)
    assert np.ptp(sensors.load(file, "mm").points) == pytest.approx(0.08, abs=1e-3)


def test_inverted_winding_yields_outward_normals(tmp_path):
    mesh = make_sphere_mesh()
    mesh.invert()
    surface = sensors.load(export_geometry(mesh, tmp_path / "ball.ply"))
    assert ((surface.points * surface.normals).sum(axis=1) > 0).all()


def test_a_point_cloud_gets_outward_normals_and_is_recognised(tmp_path):
    recognizer = evidence.Recognizer(1)
    for name in ("ring", "snowman"):
        cloud = sensors.load(
            export_geometry(trimesh.PointCloud(get_shape(name).points), tmp_path / "cloud.ply")
        )
        expected_normals = get_shape(name).normals[
            get_shape(name).find_nearest_points(cloud.points, 0 * cloud.normals)
        ]
        assert np.mean((cloud.normals * expected_normals).sum(axis=1) > 0.8) > 0.98
        recognizer.learn(name, sensors.Rig(1).survey(cloud))
    assert [
        recognizer.recognize(walk_shape(name, 0, 1)[1]).name for name in recognizer.names
    ] == recognizer.names


@pytest.mark.parametrize("content", [None, b"", b"ply\nnonsense", b"\0" * 99])
def test_invalid_mesh_error_names_the_file(tmp_path, content):
    if content is not None:
        (tmp_path / "invalid.ply").write_bytes(content)
    with pytest.raises(cortex.errors.InputError, match=r"invalid\.ply"):
        sensors.load(tmp_path / "invalid.ply")


def test_walk_has_the_requested_stride_and_visits_every_face():
    observations = sensors.Rig().walk(get_shape("block"), 600)
    strides = np.linalg.norm(np.diff(observations.location[:, 0], axis=0), axis=1)
    assert np.median(strides) == pytest.approx(0.01, abs=0.002)
    assert len(np.unique(np.rint(0.55 * observations.frame[:, 0, 0]), axis=0)) == 7
    assert observations.is_on_object[:, 0].all()
    assert 0.5 < observations.is_on_object[:, 1:].mean() < 1
    distances = np.linalg.norm(observations.location[:, 1:] - observations.location[:, :1], axis=2)
    assert np.nanmedian(distances) == pytest.approx(0.01, abs=0.002)
    np.testing.assert_array_equal(
        observations.rows, sensors.Rig().walk(get_shape("block"), 600).rows
    )


def test_noise_has_the_stated_size():
    clean = sensors.Rig(1).survey(get_shape("can"), 2000)
    noisy = sensors.Noise().apply_to(clean, np.random.default_rng(0))
    assert np.std(noisy.location - clean.location) == pytest.approx(0.002, rel=0.05)
    assert np.std(noisy.hsv - clean.hsv) == pytest.approx(0.1, rel=0.05)
    tilts = np.linalg.norm(noisy.frame[:, 0, 0] - clean.frame[:, 0, 0], axis=1)
    assert np.degrees(np.sqrt(np.mean(tilts**2) / 2)) == pytest.approx(2, rel=0.05)


def test_in_a_scene_each_sensor_is_on_the_object_that_is_reported():
    scene = sensors.Scene.scattered([get_shape(name) for name in ("ball", "can", "ring")])
    observations, object_indices = scene.explore(sensors.Rig(), 402, dwell=4, stray=0.3)
    distances = [
        np.linalg.norm(observations.location - surface.position, axis=2)
        for surface in scene.surfaces
    ]
    np.testing.assert_array_equal(
        np.argmin(distances, axis=0)[observations.is_on_object],
        object_indices[observations.is_on_object],
    )
    assert 0.3 < np.mean(object_indices[:, 0] != object_indices[:, 1]) < 0.65
