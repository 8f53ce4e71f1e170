"""Speed and accuracy beside Monty, on identical streams and one thread.

    python examples/evidence/monty.py --data YCB --peer-python PYTHON [--cases 10x1:10 77x5:1]

PYTHON must have tbp-monty 0.55. A case is OBJECTSxMODULES:EPISODES; the episodes go through the
objects in a shuffled order. Only recognition is timed, and cortex through `Recognizer.recognize`.
"""

import json
import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from common import NOISE, create_parser, load_surfaces, report_results

from cortex import evidence, sensors

NO_TELEMETRY = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_monty(python, names, train_streams, test_streams, **patch_arrays):
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "streams.npz"
        np.savez(
            file,
            names=names,
            train=[stream.rows for stream in train_streams],
            test=[stream.rows for stream in test_streams],
            **patch_arrays,
        )
        command = [python, Path(__file__).with_name("monty_worker.py"), file]
        process = subprocess.run(
            command, env=os.environ | NO_TELEMETRY | ONE_THREAD, capture_output=True, text=True
        )
    if process.returncode:
        raise SystemExit(f"Monty failed:\n{process.stderr[-3000:]}")
    return [json.loads(line) for line in process.stdout.splitlines()]


def run_cortex(names, train_streams, test_streams):
    recognizer = evidence.Recognizer(train_streams[0].modules)
    results = []
    for name, observations in zip(names, train_streams, strict=True):
        recognizer.learn(name, observations)
    for observations in test_streams:
        start_time = time.perf_counter()
        match = recognizer.recognize(observations)
        seconds = time.perf_counter() - start_time
        results.append({"name": match.name, "steps": match.steps, "seconds": seconds})
    return results


def compare_systems(args, train_surfaces, test_surfaces, modules, episode_count):
    rng, names = np.random.default_rng(args.seeds), [surface.name for surface in train_surfaces]
    train_streams = [sensors.Rig(modules).survey(surface, 2000, rng) for surface in train_surfaces]
    true_labels = np.resize(rng.permutation(len(names)), episode_count)
    rig = sensors.Rig(modules, noise=NOISE)
    test_streams = [rig.walk(test_surfaces[index].tumbled(rng), 200, rng) for index in true_labels]
    runs = {"cortex": run_cortex(names, train_streams, test_streams)}
    if args.peer_python:
        runs["monty"] = run_monty(args.peer_python, names, train_streams, test_streams)
    row = {"objects": len(names), "modules": modules, "episodes": episode_count}
    for system, results in runs.items():
        steps = sum(result["steps"] for result in results)
        seconds = sum(result["seconds"] for result in results)
        correct_count = sum(
            result["name"] == names[i] for result, i in zip(results, true_labels, strict=True)
        )
        row |= {f"{system}_right": correct_count, f"{system}_steps": steps / episode_count}
        row[f"{system}_ms_a_step"] = 1e3 * seconds / steps
    if args.peer_python:
        row["x_a_step"] = row["monty_ms_a_step"] / row["cortex_ms_a_step"]
        row["x_an_episode"] = row["x_a_step"] * row["monty_steps"] / row["cortex_steps"]
    return row


def main():
    parser = create_parser(__doc__, episodes=None)
    parser.add_argument("--peer-python")
    parser.add_argument("--cases", nargs="+", default=["10x1:5", "10x5:2", "77x1:1", "77x5:1"])
    args = parser.parse_args()
    rows = []

    @cache
    def get_surfaces(object_count):
        args.objects = object_count
        return load_surfaces(args)

    for case in args.cases:
        object_count, modules, episode_count = map(int, case.replace(":", "x").split("x"))
        rows.append(
            compare_systems(
                args, *get_surfaces(object_count), modules, args.episodes or episode_count
            )
        )
        report_results(rows, args, "monty")  # Monty is slow: show each case as it ends


if __name__ == "__main__":
    main()
