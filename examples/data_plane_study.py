"""Measure what the driver costs, on networks of up to a million macs that read a video.

    python examples/data_plane_study.py stepping VIDEO [--sizes 576x768 ...] [--actors 2 8 32]
    python examples/data_plane_study.py cluster VIDEO

"stepping" compares runs on actors with a run in process: their digests, their CPU time in all
processes, and the driver's CPU time per step. "cluster" starts a million macs on four nodes in
network namespaces (Linux, as root), with a temporary directory of 50 MB, and saves them once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from cortex.experiment.config import Experiment
from cortex.experiment.runner import Runner
from cortex.experiment.runs import create_run

sys.path.append(str(Path(__file__).parents[1] / "clusters"))
from local_nodes import LocalNodes

# By input size: the steps of a run. On two cores, each takes under a minute: one segment.
STEP_COUNTS = {"576x768": 2400, "1536x2048": 600, "3072x4096": 160}
LEVEL_COUNT = 4
FIELD_SIZE = 4  # pixels a side, for each mac of the first level
IDLE_SECONDS = 10
NODE_COUNT = 4
CLUSTER_STEP_COUNT = 8


def build_experiment(video_path, size, step_count, actors):
    height, width = map(int, size.split("x"))
    levels = [
        {
            "name": f"L{index + 1}",
            "grid": [height // FIELD_SIZE >> index, width // FIELD_SIZE >> index],
            "params": {"q": 8, "k": 16},
        }
        for index in range(LEVEL_COUNT)
    ]
    table = {
        "input": [{"name": "pixels", "shape": [height, width]}],
        "level": levels,
        "data": {"path": str(video_path)},
        "steps": step_count,
        "checkpoint_every": step_count,
        "actors": actors,
    }
    return Experiment.from_table(table, Path.cwd(), None)


def get_tree_cpu_seconds():
    """Return the CPU time of the study's descendants by name: this process, and all of Ray's."""
    seconds = Counter()
    for process in psutil.Process().parent().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds[process.name()[:10]] += times.user + times.system
    return seconds


class MeasuredRunner(Runner):
    """Adds CPU and wall-clock times to `figures`, around the phases of a run."""

    def __init__(self, run):
        super().__init__(run)
        self.figures = {"driver": 0.0, "main_thread": 0.0, "wall": 0.0, "idle_rate": 0.0}

    def _run_attempt(self, simulator):
        self.initial_tree_seconds = get_tree_cpu_seconds()  # before any input is read ahead
        return super()._run_attempt(simulator)

    def _run_segment(self, *args):
        self.figures.setdefault("startup", time.time() - psutil.Process().create_time())
        clocks = {"driver": time.process_time, "main_thread": time.thread_time, "wall": time.time}
        start_times = {name: clock() for name, clock in clocks.items()}
        super()._run_segment(*args)
        for name, clock in clocks.items():
            self.figures[name] += clock() - start_times[name]

    def _save_checkpoint(self, simulator):
        self.figures["processes"] = get_tree_cpu_seconds() - self.initial_tree_seconds
        self.figures["total"] = self.figures["processes"].total()
        if simulator.actors:
            start_time = time.process_time()
            time.sleep(IDLE_SECONDS)
            self.figures["idle_rate"] = (time.process_time() - start_time) / IDLE_SECONDS
        start_time = time.process_time()
        super()._save_checkpoint(simulator)
        self.figures["checkpoint"] = time.process_time() - start_time


def measure_run(video_path, size, step_count, actors, cluster, run_directory):
    """Run in this process, and print the figures as JSON."""
    experiment = build_experiment(video_path, size, step_count, actors)
    with create_run(experiment, Path(run_directory), cluster) as run:
        runner = MeasuredRunner(run)
        summary = runner.run_to_completion()
    print(json.dumps(summary | runner.figures))


def spawn_run(args, size, step_count, actors, cluster=None):
    """Return the figures of a run in a new process."""
    with tempfile.TemporaryDirectory(dir=args.out) as run_directory:
        address = cluster.address if cluster else None
        arguments = [str(args.video.absolute()), size, step_count, actors, address, run_directory]
        command = [sys.executable, __file__, "--measure", json.dumps(arguments)]
        environment = dict(os.environ)
        if cluster:
            command = cluster.wrap_command(command)
            environment |= cluster.driver_environment
        output = subprocess.check_output(command, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def study_stepping(args):
    print("macs, steps, actors: driver ms a step (beyond idle; main thread; idle), total CPU")
    for size in args.sizes:
        step_count = round(STEP_COUNTS[size] * args.scale)
        expected = spawn_run(args, size, step_count, 0)
        print(
            f"{expected['modules']:,} macs, {step_count} steps: {expected['total']:.1f} CPU-s",
            flush=True,
        )
        for actors in args.actors:
            with LocalNodes(1, os.process_cpu_count()) as cluster:
                actual = spawn_run(args, size, step_count, actors, cluster)
            idle_seconds = actual["idle_rate"] * actual["wall"]
            driver_ms, main_ms, idle_ms = (
                1000 * seconds / step_count
                for seconds in (
                    actual["driver"] - idle_seconds,
                    actual["main_thread"],
                    idle_seconds,
                )
            )
            digest = "equal" if actual["digest"] == expected["digest"] else "DIFFERENT"
            print(
                f"  {actors} actors: {driver_ms:.3f} ({main_ms:.3f}; {idle_ms:.3f}), "
                f"{actual['total'] / expected['total']:.2f}x, digest {digest}, "
                f"{actual['wall']:.0f} s of stepping, "
                f"checkpoint {actual['checkpoint']:.2f} CPU-s, {actual['rebalances']} rebalances",
                flush=True,
            )
            parts = (f"{name} {seconds:.1f}" for name, seconds in actual["processes"].items())
            print(f"    CPU-s: {', '.join(parts)}", flush=True)


def study_cluster(args):
    os.unshare(os.CLONE_NEWNS)  # the mount below exists only for this process and its children
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory() as small_directory:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=50m", "none", small_directory], check=True
        )
        os.environ["TMPDIR"] = tempfile.tempdir = small_directory
        try:
            with LocalNodes(NODE_COUNT, isolate=True) as cluster:
                actual = spawn_run(args, "3072x4096", CLUSTER_STEP_COUNT, NODE_COUNT, cluster)
        finally:
            subprocess.run(["umount", "--lazy", small_directory], check=True)
    print(
        f"{actual['modules']:,} macs on {actual['nodes']} nodes: stepping started after "
        f"{actual['startup']:.1f} s; saving cost the driver {actual['checkpoint']:.2f} CPU-s"
    )


def main():
    if sys.argv[1:2] == ["--measure"]:
        measure_run(*json.loads(sys.argv[2]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["stepping", "cluster"])
    parser.add_argument("video", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=STEP_COUNTS, default=STEP_COUNTS)
    parser.add_argument("--actors", nargs="+", type=int, default=[2, 8, 32])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the step counts")
    parser.add_argument("--out", type=Path, default=Path.cwd(), help="for a run of up to 4 GB")
    args = parser.parse_args()
    args.out = args.out.absolute()
    (study_stepping if args.study == "stepping" else study_cluster)(args)


if __name__ == "__main__":
    main()
