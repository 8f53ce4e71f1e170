"""The data source "pictures": videos, image directories and NumPy files."""

import os
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support.samples import FEEDBACK, make_clip, read_summary, run_cli

import cortex
from cortex.encoders.edges import Edges
from cortex.experiment.config import Experiment
from cortex.inputs.images import PhotoPan

FRAMES = np.array(list(PhotoPan().read((48, 64), 700)))


def write_video(path, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options={"g": "30", "bf": "2"})
        stream.cctx.height, stream.cctx.width = FRAMES.shape[1:]
        for frame in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return path


def run_and_get_digest(run_directory, input_path, *options):
    assert run_cli("run", FEEDBACK, "--input", input_path, "--out", run_directory, *options) == 0
    return read_summary(run_directory)["digest"]


def test_image_files_and_arrays_give_the_same_digest(tmp_path):
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    (image_directory / "notes.txt").touch()
    frames = FRAMES[:12]
    for number, frame in enumerate(frames):
        cv2.imwrite(image_directory / f"Frame{number}.{'PNG' if number % 2 else 'png'}", frame)
    np.save(tmp_path / "grey.npy", frames)
    np.save(tmp_path / "float.npy", frames / 255)
    np.savez(tmp_path / "colour.npz", np.stack([frames] * 3, axis=-1))
    names = "images", "grey.npy", "float.npy", "colour.npz"
    assert (
        len({run_and_get_digest(tmp_path / f"{name}-run", tmp_path / name) for name in names}) == 1
    )


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_binary_arrays_are_passed_through_with_one_episode_per_pass(tmp_path, dtype):
    np.save(tmp_path / "bits.npy", make_clip(30).astype(dtype))
    simulator = cortex.Simulator(Experiment.from_file(FEEDBACK).network)
    simulator.run(np.resize(make_clip(30), (100, 32, 32)), starts=[30, 60, 90])
    assert (
        run_and_get_digest(tmp_path / "run", tmp_path / "bits.npy", "--steps=100")
        == simulator.digest
    )


def test_edges_are_thin_and_lie_on_the_outline():
    edges = Edges()(np.pad(np.full((16, 16), 200, np.uint8), 8))
    assert edges[16].sum() == edges[:, 16].sum() == 2
    assert not edges[10:22, 10:22].any() and not Edges()(np.full((32, 32), 99, np.uint8)).any()


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("missing.avi", None, "no file"),
        ("empty.avi", b"", "cannot be read"),
        ("noise.mp4", bytes(range(256)) * 9, "cannot be read"),
        ("words.txt", b"some words\n" * 999, "no video"),
        ("broken.npy", b"not an array", "cannot be read"),
        ("small.npy", np.zeros((5, 8, 8), bool), "expected (32, 32)"),
        ("flat.npy", np.arange(50), "expected (steps, height, width)"),
        ("none.npy", np.zeros((0, 32, 32)), "no frames"),
        ("nan.npy", np.full((2, 32, 32), np.nan), "nan"),
        ("blank.npy", np.full((40, 32, 32), 9), "no edges"),
        ("noise.npy", np.random.default_rng(0).normal(20, 3, (40, 32, 32)), "no edges"),
        ("broken.gif", b"GIF89a", "cannot be read"),
        ("words.npy", np.array(["a"]), "numbers"),
    ],
)
def test_invalid_input_is_reported_before_the_run_is_created(
    tmp_path, capsys, name, content, expected_message
):
    path = tmp_path / name
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    assert run_cli("run", FEEDBACK, "--input", path, "--actors=2", "--out", tmp_path / "run") == 2
    message = capsys.readouterr().err
    assert name in message and expected_message in message and message.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_resumed_video_run_equals_an_uninterrupted_run(tmp_path):
    video = write_video(tmp_path / "a.mp4", "h264")
    run_and_get_digest(tmp_path / "resumed", video, "--steps=170")
    for steps in (300, 470, 700):
        assert run_cli("resume", tmp_path / "resumed", f"--steps={steps}") == 0
    assert read_summary(tmp_path / "resumed")["digest"] == run_and_get_digest(
        tmp_path / "uninterrupted", video, "--steps=700"
    )


def test_resume_inside_concatenated_clips_equals_an_uninterrupted_run(tmp_path):
    video = write_video(tmp_path / "a.ts", "h264")
    video.write_bytes(video.read_bytes() * 3)
    run_and_get_digest(tmp_path / "resumed", video, "--steps=450")
    assert run_cli("resume", tmp_path / "resumed", "--steps=900") == 0
    assert read_summary(tmp_path / "resumed")["digest"] == run_and_get_digest(
        tmp_path / "uninterrupted", video
    )


def test_one_frame_with_edges_among_blank_ones_is_accepted(tmp_path):
    frames = np.zeros((100, 48, 64), np.uint8)
    frames[49] = FRAMES[0]
    np.save(tmp_path / "a.npy", frames)
    run_and_get_digest(tmp_path / "run", tmp_path / "a.npy")
    active_steps = (cortex.Results(tmp_path / "run")["L1"].codes >= 0).reshape(100, -1).any(axis=1)
    assert active_steps.argmax() == 49


def test_run_with_an_input_path_that_is_not_utf_8_resumes(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.png")
    path.write_bytes(cv2.imencode(".png", FRAMES[0])[1])
    run_and_get_digest(tmp_path / "run", path)
    assert run_cli("resume", tmp_path / "run", "--steps=3") == 0
    assert cortex.Results(tmp_path / "run").experiment.data.path == str(path)


def test_rounding_error_leaves_a_binary_array_binary(tmp_path):
    bits = make_clip(10)
    np.save(tmp_path / "bits.npy", bits)
    np.save(tmp_path / "floats.npy", bits * 1.0000001)
    assert run_and_get_digest(tmp_path / "a", tmp_path / "bits.npy") == run_and_get_digest(
        tmp_path / "b", tmp_path / "floats.npy"
    )


@pytest.mark.parametrize("name", ["clip.mkv", "images", "frames.npy"])
def test_format_1_run_resumes_with_its_own_encoding(tmp_path, name):
    """The archive has dim inputs, a run of 5 steps over each, and the digests after 30 steps."""
    shutil.unpack_archive(Path(__file__).with_name("format-1-pictures.zip"), tmp_path)
    run_directory = tmp_path / f"{name}-run"
    assert run_cli("resume", run_directory, "--input", tmp_path / name, "--steps=30") == 0
    expected_digest = (tmp_path / f"{name}.digest").read_text()
    assert read_summary(run_directory)["digest"] == expected_digest
    options = "--input", tmp_path / name, "--steps=30", "--out", tmp_path / "new"
    assert run_cli("run", tmp_path / "tiny.toml", *options) == 0
    assert read_summary(tmp_path / "new")["digest"] != expected_digest
    assert Experiment.from_file(tmp_path / "new/experiment.toml").data.pixels == "normalized"
