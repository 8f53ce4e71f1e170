"""Colors of mesh files, and the files of a directory that are meshes."""

import numpy as np
import pytest
import trimesh
from matplotlib.colors import hsv_to_rgb
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from cortex import sensors

RED = [255, 0, 0, 255]


def make_box():
    return trimesh.creation.box([0.05] * 3)


def load_colors(path, **options):
    hsv = sensors.load(path, **options).patches[:, -3:]
    return None if np.isnan(hsv).all() else np.unique(hsv_to_rgb(hsv).round(3), axis=0).tolist()


def test_obj_material_without_texture_coordinates(tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl paint\nKd 1 0 0\n")
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nusemtl paint\n" + make_box().export(None, "obj"))
    assert load_colors(tmp_path / "a.obj") == [[1, 0, 0]]
    assert load_colors(tmp_path / "a.obj", material_colors=False) is None


@pytest.mark.parametrize("source", ["material", "material with uv", "vertex", "face", "both"])
def test_colored_part_keeps_its_color_beside_an_uncolored_one(tmp_path, source):
    box = make_box()
    if source == "vertex":
        box.visual.vertex_colors = RED
    elif source == "face":
        box.visual.face_colors = RED
    elif source == "both":
        box.visual = TextureVisuals(material=PBRMaterial(baseColorFactor=[255, 255, 0, 255]))
        box.visual.vertex_attributes["color"] = np.tile(np.uint8([255, 0, 255, 255]), (8, 1))
    else:
        uv = np.zeros((8, 2)) if source == "material with uv" else None
        box.visual = TextureVisuals(uv, PBRMaterial(baseColorFactor=RED))
    trimesh.Scene([box, make_box().apply_translation([0.1, 0, 0])]).export(tmp_path / "a.glb")
    assert load_colors(tmp_path / "a.glb") == [[0.5, 0.5, 0.5], [1, 0, 0]]


def test_hidden_files_and_directories_are_skipped(tmp_path):
    make_box().export(tmp_path / "banana.OBJ")
    (tmp_path / "._banana.obj").write_bytes(b"\0\5\26\7")
    (tmp_path / "old.ply").mkdir()
    (tmp_path / ".trash").mkdir()
    (tmp_path / ".trash/textured.obj").touch()
    assert [surface.name for surface in sensors.load_folder(tmp_path)] == ["banana"]
