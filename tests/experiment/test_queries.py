"""Several clips in one run, `cortex query` and `Results.query_frames`."""

import json
import shutil

import cv2
import numpy as np
import pytest
from support.recognition import (
    MAIN_EXAMPLE,
    read_photographs,
    run_experiment,
    write_clip,
    write_experiment,
)
from support.samples import FEEDBACK, run_cli

import cortex
from cortex.errors import InputError
from cortex.experiment.config import Experiment
from cortex.experiment.overrides import parse_override

CLIPS = {"clip2.mkv": read_photographs(140, 20), "clip10.mkv": read_photographs(510, 15)}
UNSEEN_FRAMES = CLIPS["clip2.mkv"][:5, ::-1].copy()


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    for name, frames in CLIPS.items():
        write_clip(directory / name, frames)
    cv2.imwrite(directory / "poster.png", UNSEEN_FRAMES[0])
    return directory


@pytest.fixture(scope="module")
def main_run(clip_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return run_experiment(MAIN_EXAMPLE, directory, "--input", clip_directory, "--actors=0")


def read_from_step(reader, start):
    """Return the frames from step `start`, and the steps that start an episode."""
    frames, starts = [], []
    for chunk in reader.read(start, None):
        starts += [start + len(frames) + row for row in chunk.episode_starts]
        frames += list(chunk.frames["pixels"])
    return np.array(frames), starts


def test_clips_are_episodes_and_reads_do_not_depend_on_their_start(clip_directory):
    overrides = [parse_override("data.noise=8"), parse_override("data.episode=12")]
    experiment = Experiment.from_file(MAIN_EXAMPLE, clip_directory, overrides)
    reader = experiment.data.open(experiment.network)
    frames, starts = read_from_step(reader, 0)
    assert starts == [0, 12, 20, 32]
    assert len(frames) == reader.length == 35
    for start in (7, 20, 27):
        later_frames, later_starts = read_from_step(reader, start)
        np.testing.assert_array_equal(later_frames, frames[start:])
        assert later_starts == [step for step in starts if step >= start]
    paths = [clip_directory / name for name in CLIPS]
    listed = Experiment.from_file(MAIN_EXAMPLE, paths, overrides)
    np.testing.assert_array_equal(read_from_step(listed.data.open(listed.network), 0)[0], frames)


def test_every_frame_is_found_in_its_source(main_run, clip_directory):
    results = cortex.Results(main_run)
    for name, frames in CLIPS.items():
        table = results.query_frames(frames)
        assert list(table.columns) == ["source", "frame", "confidence", "is_known"]
        assert set(table.source) == {str(clip_directory / name)}
        assert table.frame.tolist() == list(range(len(frames)))
        assert table.is_known.all()
    blank_frames = np.zeros((1, 64, 64), np.uint8)
    assert not results.query_frames(np.vstack([UNSEEN_FRAMES, blank_frames])).is_known.any()
    assert results.query_frames(blank_frames[:0]).empty
    with pytest.raises(InputError, match="uint8 of shape"):
        results.query_frames(blank_frames[0])


def test_recall_returns_the_frames_that_followed(main_run):
    results = cortex.Results(main_run)
    recalled = results.recall_frames(CLIPS["clip2.mkv"][15])
    expected = results.inputs["pixels"].input[16:20]  # the clip ends before 8 frames have passed
    assert recalled.shape == expected.shape
    assert 2 * (recalled & expected).sum() / (recalled.sum() + expected.sum()) > 0.95
    assert len(results.recall_frames(CLIPS["clip2.mkv"][-1])) == 0
    with pytest.raises(InputError, match="not seen"):
        results.recall_frames(UNSEEN_FRAMES[0])


def test_query_locates_a_darker_rescaled_and_reencoded_clip(main_run, tmp_path, capsys):
    frames = [cv2.resize(frame, (160, 120)) * 0.7 for frame in CLIPS["clip10.mkv"][4:10]]
    path = write_clip(tmp_path / "query.avi", np.array(frames, np.uint8), "mpeg4")
    assert run_cli("query", main_run, path, "--recall", tmp_path / "next.npy", "--steps=3") == 0
    assert "clip10.mkv, frame 4 (confidence" in capsys.readouterr().out
    assert np.load(tmp_path / "next.npy").shape == (3, 32, 32, 8)
    assert run_cli("query", main_run, path, "--recall", tmp_path / "next.npy") == 2
    assert run_cli("query", main_run, path, "--each-frame", "--json") == 0
    assert [row["frame"] for row in json.loads(capsys.readouterr().out)] == list(range(4, 10))


def test_query_takes_an_image_and_reports_an_unseen_one(main_run, clip_directory, tmp_path, capsys):
    cv2.imwrite(tmp_path / "seen.jpg", CLIPS["clip2.mkv"][7])
    assert run_cli("query", main_run, tmp_path / "seen.jpg", "--recall", tmp_path / "next.png") == 0
    assert "clip2.mkv, frame 7 " in capsys.readouterr().out
    assert cv2.imread(tmp_path / "next.png") is not None
    assert run_cli("query", main_run, clip_directory / "poster.png") == 0
    assert capsys.readouterr().out.startswith("not seen")


def test_moments_are_inherited_and_outlive_their_files(tmp_path):
    experiment = write_experiment(tmp_path / "x.toml")
    first, second = (write_clip(tmp_path / name, frames) for name, frames in CLIPS.items())
    origin = run_experiment(experiment, tmp_path / "a", "--input", first, "--steps=50")
    directory = run_experiment(experiment, tmp_path / "b", "--input", second, "--from", origin)
    shutil.rmtree(origin)
    first.unlink()
    second.unlink()
    table = cortex.Results(directory).query_frames([frames[9] for frames in CLIPS.values()])
    assert table.source.tolist() == [str(first), str(second)]
    assert table.frame.tolist() == [9, 9]


def test_query_refuses_a_run_without_an_episodic_top(tmp_path, clip_directory, capsys):
    directory = run_experiment(FEEDBACK, tmp_path / "run", "--steps=3")
    assert run_cli("query", directory, clip_directory / "poster.png") == 2
    assert "episodic-sparsey" in capsys.readouterr().err
