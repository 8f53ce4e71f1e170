"""Time every feature through every interface, on a small input and on one ten times as long.

    python examples/interface_speed.py [FEATURE ...] [--repeats N]

Each figure is the minimum of several runs from a new model, with learning on, in one process.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, check_call
from time import perf_counter

import cv2
import numpy as np
import pandas as pd
import tomli_w
from engine_speed import VIDEO, run_cortex
from sklearn.datasets import load_digits

import cortex
from cortex import Input, Level, Network, anomaly, belief, evidence, htm, sensors, sparsey, voting

RNG = np.random.default_rng(2027)


@dataclass
class Feature:
    """A network, and the standalone class that does the same work, if there is one."""

    network: Network
    make_frames: Callable  # from a number of steps
    step_count: int
    create_standalone: Callable | None = None
    run_standalone: Callable | None = None  # takes the object and the frames


def build_single_level(source, model, grid=(1, 1), **options):
    return Network(source, Level("L1", model, grid, **options))


def make_flags(shape, density, step_count):
    return RNG.random((step_count, *shape)) < density


def make_index_loop(width, size, period):
    """Return an input of indices, and a function that repeats a loop of random patterns."""
    loop = np.sort(RNG.random((period, size)).argsort(axis=1)[:, :width]).astype(np.int32)
    return Input("x", (), "indices", width, size), lambda count: np.resize(loop, (count, width))


def make_series(step_count):
    seconds = 300.0 * np.arange(step_count)
    return np.column_stack([np.sin(seconds / 13751) + RNG.normal(0, 0.1, step_count), seconds])


def make_walks(step_count):
    rig, names = sensors.Rig(5, noise=sensors.Noise()), ("mug", "ring", "hammer", "can")
    walks = [rig.walk(sensors.shape(name), step_count // 4, RNG) for name in names]
    return evidence.Observations.chain(walks).rows


def make_views(sample_count):
    labels = RNG.integers(20, size=sample_count)
    noise = RNG.normal(size=(5, sample_count, 30))
    return {index: RNG.normal(size=(20, 30))[labels] + noise[index] for index in range(5)}


def step_through(module, frames):
    for frame in frames:
        module.step(frame)


def list_features():
    pixels, mac = Input("x", (1024,)), sparsey.Sparsey(70, 20, stored_codes=2048)
    pooler_input, make_pooler_frames = make_index_loop(50, 1450, 500)
    columns, make_columns = make_index_loop(40, 2048, 100)
    series, patches = Input("x", (), "dense", 2, number="float64"), Input("x", (5,), "dense", 17)
    return {
        "mac": Feature(
            build_single_level(pixels, mac, lateral=0),
            partial(make_flags, (1024,), 0.05),
            5000,
            partial(sparsey.Mac, 1024),
            sparsey.Mac.run,
        ),
        "hierarchy": Feature(
            sparsey.hierarchy((64, 64), 3, q=16, k=16), partial(make_flags, (64, 64), 0.1), 2000
        ),
        "voting macs": Feature(
            build_single_level(Input("x", (8, 40)), sparsey.VotingSparsey(), (1, 5), votes=5),
            partial(make_flags, (8, 40), 0.2),
            1000,
        ),
        "pooler": Feature(
            build_single_level(pooler_input, htm.Pooler()),
            make_pooler_frames,
            2000,
            partial(htm.SpatialPooler, 1450),
            step_through,
        ),
        "memory": Feature(
            build_single_level(columns, htm.Memory()),
            make_columns,
            2000,
            htm.TemporalMemory,
            step_through,
        ),
        "predictor": Feature(
            build_single_level(columns, htm.Sequences()),
            make_columns,
            2000,
            htm.SequencePredictor,
            step_through,
        ),
        "detector": Feature(
            build_single_level(series, anomaly.Detector()),
            make_series,
            10_000,
            anomaly.AnomalyDetector,
            lambda detector, rows: detector.run(*rows.T),
        ),
        "belief": Feature(
            belief.hierarchy((32, 32)),
            lambda count: belief.movie(belief.drawings(), count).frames,
            500,
            belief.Observer,
            lambda observer, frames: observer.discover(frames, together=True),
        ),
        "evidence": Feature(
            build_single_level(patches, evidence.Evidence(), (1, 5), votes=5),
            make_walks,
            600,
            evidence.Recognizer,
            lambda recognizer, rows: recognizer.trace(evidence.Observations.from_rows(rows), True),
        ),
    }


def measure_seconds(call):
    start_time = perf_counter()
    call()
    return perf_counter() - start_time


def measure_feature(feature, step_count, directory, repeat_count):
    """Return µs per step by interface. The command's start-up is excluded; its I/O is not."""
    frames = feature.make_frames(step_count)
    np.save(directory / "frames.npy", frames)
    table = feature.network.to_table() | {"data": {"path": "frames.npy"}, "actors": 0}
    (directory / "case.toml").write_text(tomli_w.dumps(table))
    create_simulator = partial(cortex.Simulator, feature.network)
    interfaces = {
        "class": (feature.create_standalone, feature.run_standalone),
        "run": (create_simulator, cortex.Simulator.run),
        "step": (create_simulator, step_through),
    }
    seconds = {
        name: min(measure_seconds(partial(run, create(), frames)) for _ in range(repeat_count))
        for name, (create, run) in interfaces.items()
        if create
    }
    summaries = [run_cortex(directory / "case.toml")[0] for _ in range(repeat_count)]
    seconds["command"] = min(summary["step_seconds"] for summary in summaries)
    return {name: 1e6 * total / step_count for name, total in seconds.items()}


def call_cortex(*arguments):
    command = [sys.executable, "-m", "cortex", *map(str, arguments)]
    check_call(command, stdout=DEVNULL, stderr=DEVNULL)


def store_sequences(sequences):
    memory = sparsey.SequenceMemory()
    for sequence in sequences:
        memory.learn(sequence)


def iterate_jobs(scale, directory):
    """Yield the name and the call of each whole job, on `scale` times the small input."""
    digits, indices = load_digits(), RNG.integers(1797, size=1000 * scale)
    images = np.array([cv2.resize(image, (28, 28)) for image in digits.images[indices]])
    images += RNG.random(images.shape)
    for model in ("sparsey", "htm", "belief"):
        fit = cortex.ImageClassifier(model).fit
        yield f"fit {model} to 1,000 images", partial(fit, images, digits.target[indices])
    views = make_views(1000 * scale)
    yield "fit an Ensemble to 1,000 samples", partial(voting.Ensemble().fit, views)
    sequences = RNG.random((500 * scale, 10, 100)).argsort(axis=2) < 20
    yield "store 500 sequences", partial(store_sequences, sequences)
    sim = cortex.Simulator(sparsey.hierarchy((220, 220 * scale), 3, q=16, k=16))
    yield "save and load 1,000 macs", lambda: sim.load(sim.save(directory))
    values, seconds = make_series(20_000 * scale).T
    table = pd.DataFrame({"timestamp": pd.to_datetime(seconds, unit="s"), "value": values})
    table.to_csv(directory / "series.csv", index=False)
    yield "cortex anomaly, 20,000 rows", partial(call_cortex, "anomaly", directory / "series.csv")

    run_directories = []

    def call_with_new_output(*arguments):
        run_directories.append(tempfile.mkdtemp(dir=directory))
        call_cortex(*arguments, f"--out={run_directories[-1]}")

    run_arguments = "run", VIDEO, f"--steps={2000 * scale}", "--actors=0"
    yield "cortex run, 2,000 steps", partial(call_with_new_output, *run_arguments)
    yield "cortex report on it", lambda: call_cortex("report", run_directories[-1])
    yield "cortex plan, 8 actors", partial(call_cortex, "plan", VIDEO, f"--actors={8 * scale}")
    sweep_arguments = "sweep", VIDEO, f"--seeds={2 * scale}"
    yield "cortex sweep, 2 runs", partial(call_with_new_output, *sweep_arguments)


def main():
    features = list_features()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*features, "jobs"], help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    names = args.names or [*features, "jobs"]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        rows = {
            (name, step_count): measure_feature(feature, step_count, directory, args.repeats)
            for name, feature in features.items()
            if name in names
            for step_count in (feature.step_count, 10 * feature.step_count)
        }
        print("µs per step", pd.DataFrame(rows, dtype=float).T.round(1).to_string(), sep="\n")
        if "jobs" in names:
            table = {
                f"{scale}x": {
                    name: min(measure_seconds(job) for _ in range(args.repeats))
                    for name, job in iterate_jobs(scale, directory)
                }
                for scale in (1, 10)
            }
            print("seconds", pd.DataFrame(table).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
