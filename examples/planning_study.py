"""Compare `cortex plan` with measured runs, and project a million macs.

    python examples/planning_study.py steps VIDEO
    python examples/planning_study.py cluster VIDEO [--actors 7 30 128] [--nodes 8]
    python examples/planning_study.py million VIDEO

"steps" compares step times on 1 and 2 cores. "cluster" compares the driver's CPU time and the
message count, on nodes in network namespaces where that is permitted. "million" times the plans of
a million macs, in windows and in lock-step, and prints their projections for 1,024 cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w
from data_plane_study import build_experiment, spawn_run

from cortex.protocol.machine import count_usable_cores

SMALL_SIZE, LARGE_SIZE = "576x768", "3072x4096"
STEP_COUNT = 720


def write_experiment(args, size, is_lock_step):
    table = build_experiment(args.video, size, STEP_COUNT, 0).to_table()
    del table["checkpoint_every"]
    if is_lock_step:
        for level in table["level"][:-1]:
            level["top_down"] = True
        for level in table["level"]:
            level["lateral"] = 1
    path = args.out / "experiment.toml"
    path.write_text(tomli_w.dumps(table))
    return path


def run_cortex(*arguments, cores=None):
    """Run a command, confined to `cores` if given, and return its output."""
    command = [sys.executable, "-m", "cortex", *map(str, arguments)]
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def format_comparison(planned, measured):
    ratio = f", ratio {planned / measured:.2f}" if measured else ""
    return f"planned {planned:,.0f}, measured {measured:,.0f}{ratio}"


def study_steps(args):
    cores = sorted(os.sched_getaffinity(0))
    for name, is_lock_step in (("windows", False), ("lock-step", True)):
        path = write_experiment(args, SMALL_SIZE, is_lock_step)
        for core_count, actor_count in ((1, 0), (2, 2)):
            options = path, f"--actors={actor_count}"
            plan = json.loads(run_cortex("plan", *options, f"--cores={core_count}", "--json"))
            run_directory = args.out / f"{name}-{core_count}"
            run_cortex("run", *options, "--out", run_directory, cores=cores[:core_count])
            summary = json.loads((run_directory / "summary.json").read_text())
            comparison = format_comparison(
                plan["step_us"], 1e6 * summary["step_seconds"] / summary["steps"]
            )
            print(f"{name}, {core_count} cores, µs a step: {comparison}", flush=True)


def study_cluster(args):
    from local_nodes import LocalNodes, can_isolate

    path = write_experiment(args, SMALL_SIZE, is_lock_step=False)
    core_option = f"--cores={count_usable_cores()}"  # all nodes share this machine's cores
    with LocalNodes(args.nodes, isolate=can_isolate()) as cluster:
        for actor_count in args.actors:
            options = f"--actors={actor_count}", core_option, "--json"
            plan = json.loads(run_cortex("plan", path, *options))
            run = spawn_run(args, SMALL_SIZE, STEP_COUNT, actor_count, cluster)
            message_count = sum(shard["messages"] for shard in run["shards"])
            driver_seconds = run["driver"] + run["checkpoint"] - run["idle_rate"] * run["wall"]
            driver = format_comparison(1000 * plan["driver_seconds"], 1000 * driver_seconds)
            print(f"{actor_count} actors on {run['nodes']} nodes")
            print(f"  driver's CPU in ms: {driver}")
            print(f"  messages: {format_comparison(plan['messages'], message_count)}", flush=True)


def study_million(args):
    options = ["--actors=auto", "--cores=1024", "--json"]
    if args.step_us:
        options.append(f"--step-us={args.step_us}")
    for name, is_lock_step in (("windows", False), ("lock-step", True)):
        path = write_experiment(args, LARGE_SIZE, is_lock_step)
        start_time = time.perf_counter()
        plan = json.loads(run_cortex("plan", path, *options))
        seconds = time.perf_counter() - start_time
        row = plan["projection"][-1]
        parts = ", ".join(f"{key[:-3]} {row[key]:,.0f}" for key in row if key.endswith("_us"))
        print(f"{name}: planned {plan['modules']:,} macs in {seconds:.1f} s")
        print(
            f"  projection for {row['cores']:,} cores ({row['actors']} actors, {row['readers']} "
            f"readers): {row['efficiency']:.0%} efficiency, bottleneck {row['bottleneck']}"
        )
        print(f"  µs a step: {parts}", flush=True)


def main():
    studies = {"steps": study_steps, "cluster": study_cluster, "million": study_million}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("video", type=Path)
    parser.add_argument("--actors", nargs="+", type=int, default=[7, 30, 128])
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--step-us", type=float, help="million: states the compute time")
    args = parser.parse_args()
    args.video = args.video.absolute()
    with tempfile.TemporaryDirectory(prefix="cortex-planning-") as directory:
        args.out = Path(directory)
        studies[args.study](args)


if __name__ == "__main__":
    main()
