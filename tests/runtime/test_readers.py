"""Runs whose input and recordings pass through reader actors equal runs in process."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from fault_study import read_outcome
from support.samples import FEEDBACK, make_clip, read_summary, run_cli

import cortex
from cortex.experiment.config import Experiment
from cortex.experiment.runner import Runner
from cortex.experiment.runs import create_run
from cortex.experiment.stopping import StopCondition

pytestmark = pytest.mark.usefixtures("ray_instance")

PARTIAL_RECORD = "--set=record=[{level='L1', modules=[2, 3, 9], stride=7}, 'L3']"


@pytest.fixture
def use_readers(monkeypatch):
    """Return a function that makes every run on actors use a given number of readers."""

    def set_reader_count(reader_count, range_steps=11):
        monkeypatch.setattr("cortex.experiment.pipeline_choice.MAX_DRIVER_INPUT_BYTES", 0)
        monkeypatch.setattr("cortex.engine.footprint._MAX_RANGE_STEPS", range_steps)
        monkeypatch.setattr(
            "cortex.experiment.pipeline_choice.count_readers", lambda *_: reader_count
        )

    return set_reader_count


def run_in_both_placements(directory, experiment_path, actors, *options, expected_exit_code=0):
    for name, actor_count in (("expected", 0), ("actual", actors)):
        arguments = *options, f"--actors={actor_count}", "--out", directory / name
        assert run_cli("run", experiment_path, *arguments) == expected_exit_code
    return directory / "actual", directory / "expected"


@pytest.mark.parametrize(
    ("actors", "reader_count", "options"),
    [
        (2, 1, ["--steps=173", "--checkpoint-every=40", "--set=data.episode=20"]),
        (3, 3, ["--steps=173", "--checkpoint-every=50", PARTIAL_RECORD]),
        (1, 2, ["--set=window=4"]),  # one pass, whose end the readers find
    ],
)
def test_readers_change_no_result(tmp_path, use_readers, actors, reader_count, options):
    use_readers(reader_count)
    np.save(tmp_path / "clip.npy", make_clip(50))
    actual, expected = run_in_both_placements(
        tmp_path, FEEDBACK, actors, "--input", tmp_path / "clip.npy", *options
    )
    assert read_summary(actual)["readers"] == reader_count
    assert read_outcome(actual) == read_outcome(expected)
    for directory in (actual, expected):
        assert run_cli("resume", directory, "--steps=230") == 0
    assert read_outcome(actual) == read_outcome(expected)
    seconds = read_summary(actual)["seconds"]
    assert list(seconds["compute"]) == ["L1", "L2", "L3"]
    assert min(seconds["startup"], seconds["input"], seconds["saving"]) > 0
    assert (seconds["exchange"] > 0 and seconds["waiting"] > 0) or actors == 1


def write_video(path, frame_count):
    frames = make_clip(frame_count).repeat(2, axis=1).repeat(2, axis=2).astype(np.uint8) * 255
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 25, {"g": "20"}, width=64, height=64)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def test_parallel_readers_decode_the_frames_of_a_serial_read(tmp_path, use_readers):
    use_readers(2, range_steps=27)
    write_video(tmp_path / "clip.avi", 90)
    options = "--input", tmp_path / "clip.avi", "--steps=200"
    actual, expected = run_in_both_placements(tmp_path, FEEDBACK, 1, *options)
    assert read_summary(actual)["readers"] == 2
    assert read_outcome(actual) == read_outcome(expected)


def test_a_readers_error_is_raised_after_the_steps_before_it_are_saved(
    tmp_path, use_readers, capsys
):
    use_readers(2, range_steps=4)
    (tmp_path / "images").mkdir()
    for index, frame in enumerate(make_clip(12)):
        cv2.imwrite(tmp_path / f"images/{index}.png", frame.astype(np.uint8) * 255)
    damaged_path = tmp_path / "images/10.png"
    # The header stays valid, so the damage is found only when the pixels are decoded.
    content = damaged_path.read_bytes()
    damaged_path.write_bytes(content[:41] + bytes(40) + content[81:])
    options = "--input", tmp_path / "images", "--actors=1", "--out", tmp_path / "run"
    assert run_cli("run", FEEDBACK, *options) == 2
    assert "10.png" in capsys.readouterr().err
    assert 4 <= cortex.Simulator.load(tmp_path / "run").steps <= 10


def test_a_stop_between_checkpoints_leaves_a_run_that_resumes_identically(tmp_path, use_readers):
    use_readers(2)
    np.save(tmp_path / "clip.npy", make_clip(50))
    experiment = Experiment.from_file(FEEDBACK, tmp_path / "clip.npy")
    experiment = replace(experiment, record=(cortex.Record("L2"),))

    class LateStop(StopCondition):
        def should_stop(self, shutdown_seconds):
            return runner.status.step > 1000

    for name, actors in (("expected", 0), ("actual", 2)):
        experiment = experiment.with_settings(steps=10**6, actors=actors)
        with create_run(experiment, tmp_path / name) as run:
            runner = Runner(run, LateStop())
            assert not actors or runner.run_to_completion() is None
    step_count = cortex.Simulator.load(tmp_path / "actual").steps
    assert 1000 < step_count < 10**6
    for name in ("expected", "actual"):
        assert run_cli("resume", tmp_path / name, f"--steps={step_count + 9}", "--actors=0") == 0
    assert read_outcome(tmp_path / "actual") == read_outcome(tmp_path / "expected")
