"""Experiment files with labelled objects and RGB-D frames, and their scored episodes."""

import json
import tomllib

import cv2
import numpy as np
import pandas as pd
import pytest
import tomli_w
from evidence_cases import get_shape, walk_shape
from support.samples import ROOT, run_cli

from cortex import evidence, sensors, voting

CAMERA = sensors.Camera(160, 160, 25)


@pytest.fixture
def experiment():
    table = tomllib.loads((ROOT / "examples/evidence/scored.toml").read_text())
    del table["data"]["agent"]
    table["data"] |= {"names": ["bracket", "snowman"], "episode": 600}
    table["data"]["test"] |= {"epochs": 1, "episode": 50}
    return table


def run_experiment(table, directory, *options):
    (directory / "experiment.toml").write_text(tomli_w.dumps(table))
    return run_cli("run", directory / "experiment.toml", "--out", directory / "run", *options)


def read_tests(directory):
    return pd.read_csv(directory / "run/episodes.csv").query("phase == 'test'")


def write_frame(directory, name, index, position):
    pose = sensors.look_at(position, (0, 0, 0))
    image = CAMERA.render(get_shape(name), pose, target=0)
    (directory / name).mkdir(parents=True, exist_ok=True)
    camera = {"intrinsics": CAMERA.intrinsics.tolist(), "depth_scale": 1e-4}
    (directory / "camera.json").write_text(json.dumps(camera))
    stem = directory / name / str(index)
    cv2.imwrite(f"{stem}-depth.png", np.rint(image.depth * 1e4).astype(np.uint16))
    cv2.imwrite(f"{stem}-color.png", image.rgb[..., ::-1])
    cv2.imwrite(f"{stem}-mask.png", 255 * image.mask.astype(np.uint8))
    np.savetxt(f"{stem}-pose.txt", pose)


def test_objects_are_scored_and_the_run_opens_as_a_recognizer(experiment, tmp_path):
    experiment["data"]["agent"] = "surface"
    assert not run_experiment(experiment, tmp_path)
    table = read_tests(tmp_path)
    assert table.verdict.tolist() == ["correct", "correct", "rejected"]
    assert table.answer.tolist()[:2] == ["bracket", "snowman"]
    assert table.rotation_error.notna().tolist() == [True, True, False]
    assert table.confidence.iloc[2] < table.confidence.iloc[:2].min()
    assert table.seconds.notna().all()
    recognizer = evidence.Recognizer.load(tmp_path / "run")
    assert recognizer.sim.summary()["modules"]["models"] == 2  # the tests were not learned
    assert recognizer.recognize(walk_shape("snowman", 0)[1]).name == "snowman"


def test_shuffled_time_links_different_objects(experiment, tmp_path):
    assert not run_experiment(experiment, tmp_path, "--set", "data.shuffle_time=true")
    sim = evidence.Recognizer.load(tmp_path / "run").sim
    first_labels = [rows[0, 1] for rows in sim.state("modules")["models"]]
    assert set(first_labels) == {0, 1}
    assert len(voting.links(sim, "modules"))


def test_two_levels_learn_parts_and_then_objects(experiment, tmp_path):
    experiment["data"] |= {"parts": ["bracket", "snowman"]}
    experiment["input"].append(experiment["input"][1] | {"name": "part_labels"})
    top = experiment["level"][0]
    parts = top | {"name": "parts", "top_down": True, "also": [{"source": "part_labels"}]}
    experiment["level"] = [parts, top | {"source": "parts"}]
    experiment["data"]["test"]["episode"] = 120
    assert not run_experiment(experiment, tmp_path)
    assert read_tests(tmp_path).verdict.tolist() == ["correct", "correct", "rejected"]


def test_frames_are_learned_and_tested(experiment, tmp_path, capsys):
    for name in ("bracket", "snowman"):
        for index, position in enumerate([(0.4, 0.1, 0.2), (0.25, 0.3, 0.2)]):
            write_frame(tmp_path / "learn", name, index, position)
    for name in ("bracket", "ring", "snowman"):
        write_frame(tmp_path / "test", name, 0, (0.35, 0.22, 0.25))
    experiment["data"] = {"kind": "rgbd", "path": "learn", "test_path": "test", "episode": 400}
    assert not run_experiment(experiment, tmp_path)
    assert read_tests(tmp_path).verdict.tolist() == ["correct", "rejected", "correct"]
    (tmp_path / "learn/camera.json").write_text('{"depth_scale": 1}')
    assert run_cli("run", tmp_path / "experiment.toml", "--out", tmp_path / "refused")
    assert "intrinsics" in capsys.readouterr().err


def test_labelled_data_without_a_test_label_is_refused(experiment, tmp_path, capsys):
    del experiment["level"][0]["params"]
    assert run_experiment(experiment, tmp_path)
    assert "test_label" in capsys.readouterr().err
