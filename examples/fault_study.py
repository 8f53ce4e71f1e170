"""Inject eleven kinds of fault into runs, and compare each result with that of a fault-free run.

    python examples/fault_study.py [--runs 200]

It runs examples/faults.toml in lock-step on three local Ray nodes. The fault "cut", which
disconnects a node, needs network namespaces (Linux, as root) and is skipped without them.
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.append(str(Path(__file__).parents[1] / "clusters"))
from local_nodes import HEAD_INDEX, LocalNodes, can_isolate

EXAMPLES_DIRECTORY = Path(__file__).absolute().parent
CORTEX_COMMAND = [sys.executable, "-m", "cortex"]
MODELS_OPTION = f"--models={EXAMPLES_DIRECTORY / 'fault_models.py'}"
NODE_COUNT = 3
TIMEOUT_SECONDS = 400
MAX_INJECTION_ATTEMPTS = 5
NODE_LOSS_SECONDS = 8  # after which the head no longer lists a killed node
POLL_SECONDS = 0.0002
RECOVERABLE_FAULTS = ("actor", "reader", "mid-chunk", "mid-rebalance", "stopped", "node", "cut")
FATAL_FAULTS = ("driver", "mid-checkpoint", "everything")  # the run must be resumed
FAULTS = (*RECOVERABLE_FAULTS, *FATAL_FAULTS, "node-added")
# With these, the measured work shows that another placement is faster.
SLEEP_PARAMS = {
    "mid-rebalance": "{slow_modules = 4, slow_steps = 20, sleep_seconds = 0.02}",
    "node-added": "{slow_modules = 12, slow_steps = 80, sleep_seconds = 0.03}",
}


class Experiment(NamedTuple):
    path: Path
    step_count: int
    checkpoint_interval: int
    actor_count: int = NODE_COUNT  # with more, actors on one node exchange through shared memory


DEFAULT_EXPERIMENT = Experiment(EXAMPLES_DIRECTORY / "faults.toml", 480, 40)


class MissedFaultError(Exception):
    """The moment for a fault passed before it could be injected."""


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


def read_outcome(run_directory):
    """Return what no fault may change: the digest, and the bytes of recordings and history."""
    paths = [*sorted((run_directory / "recordings").iterdir()), run_directory / "history.jsonl"]
    return read_summary(run_directory)["digest"], {path.name: path.read_bytes() for path in paths}


def run_without_fault(run_directory, experiment=DEFAULT_EXPERIMENT):
    options = f"--steps={experiment.step_count}", "--actors=0", f"--out={run_directory}"
    command = [*CORTEX_COMMAND, "run", experiment.path, MODELS_OPTION, *options]
    subprocess.run(command, check=True, capture_output=True)
    return read_outcome(run_directory)


def start_driver(cluster, *arguments):
    """Start a cortex command on the head of `cluster`, or on a private instance if it is None."""
    command = [*CORTEX_COMMAND, *map(str, arguments), "--verbose"]
    environment = dict(os.environ)
    if cluster:
        command = cluster.wrap_command([*command, f"--cluster={cluster.address}"])
        environment |= cluster.driver_environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=environment, cwd="/", text=True, **pipes)


class FaultyRun:
    """One run, into which `inject_fault` injects one fault."""

    def __init__(self, fault, cluster, run_directory, rng, experiment):
        self.fault = fault
        self.cluster = None if fault == "everything" else cluster  # else Ray is not its child
        self.run_directory = run_directory
        self.rng = rng
        self.experiment = experiment
        self.log = ""
        self.removed_node = None  # the index of a node that is killed after the run
        self.stopped_process = None
        options = [
            f"--steps={experiment.step_count}",
            f"--checkpoint-every={experiment.checkpoint_interval}",
            f"--actors={'auto' if fault == 'node-added' else experiment.actor_count}",
            f"--out={run_directory}",
        ]
        if fault in SLEEP_PARAMS:
            options.append(f"--set=level.sums.params={SLEEP_PARAMS[fault]}")
        self.driver = start_driver(self.cluster, "run", experiment.path, MODELS_OPTION, *options)

    def inject_fault(self):
        fault, rng = self.fault, self.rng
        if fault == "mid-rebalance":
            self.wait_for_log("rebalancing at step")
        elif fault == "node-added":
            self.wait_for_log("is process")
        else:
            checkpoint_number = rng.randint(1, 2 if fault.startswith("mid-") else 7)
            self.wait_for_log(
                f"saved step {self.experiment.checkpoint_interval * checkpoint_number}"
            )
        if not fault.startswith("mid-"):
            time.sleep(rng.uniform(0, 0.1))
        actor_pids = [int(pid) for pid in re.findall(r"is process (\d+)", self.log)]
        if fault in ("actor", "mid-rebalance"):
            os.kill(rng.choice(actor_pids), signal.SIGKILL)
        elif fault == "reader":
            os.kill(int(rng.choice(re.findall(r"has pid (\d+)", self.log))), signal.SIGKILL)
        elif fault == "stopped":
            self.stopped_process = psutil.Process(rng.choice(actor_pids))
            self.stopped_process.suspend()
        elif fault == "mid-chunk":  # only the actor on the head sees the run directory
            self.kill_during_write(self.find_processes(HEAD_INDEX, actor_pids)[0])
        elif fault == "mid-checkpoint":
            self.kill_during_checkpoint()
        elif fault in ("node", "cut"):
            self.remove_node(actor_pids)
        elif fault == "node-added":
            self.driver.send_signal(signal.SIGSTOP)  # the run is shorter than a node's start-up
            self.removed_node = self.cluster.add_node()
            self.driver.send_signal(signal.SIGCONT)
        elif fault == "everything":
            root_process = psutil.Process(self.driver.pid)
            for process in [root_process, *root_process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
        else:
            self.driver.kill()

    def finish(self):
        """Wait for the run, resuming it if necessary, and check that the fault had its effect."""
        self.log += self.driver.communicate(timeout=TIMEOUT_SECONDS)[0]
        if self.fault in FATAL_FAULTS:
            if self.driver.returncode == 0:
                raise MissedFaultError
            actors_option = f"--actors={self.rng.choice([2, 3])}"
            self.driver = start_driver(
                self.cluster, "resume", self.run_directory, MODELS_OPTION, actors_option
            )
            self.log += self.driver.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert self.driver.returncode == 0, self.log
        summary = read_summary(self.run_directory)
        if self.fault in FATAL_FAULTS:
            assert summary["resumed_from"] > 0, self.log
        elif self.fault == "node-added":
            # On a busy machine actors start so slowly that a move would not pay.
            if summary["nodes"] != NODE_COUNT + 1:
                raise MissedFaultError
        elif not summary["recoveries"] or self.is_after_rebalance():
            raise MissedFaultError

    def is_after_rebalance(self):
        log_before_recovery = self.log.partition("rolling back")[0]
        return self.fault == "mid-rebalance" and "rebalanced in" in log_before_recovery

    def close(self):
        """End the run's processes, and restore the cluster to its three nodes."""
        self.driver.kill()
        self.driver.communicate()
        if self.stopped_process:
            with suppress(psutil.NoSuchProcess):
                self.stopped_process.kill()
        if self.removed_node is not None:
            self.cluster.kill_node(self.removed_node)
            if self.fault == "node-added":
                time.sleep(NODE_LOSS_SECONDS)
            else:
                self.cluster.add_node()

    def wait_for_log(self, text):
        while text not in self.log:
            line = self.driver.stdout.readline()
            assert line, self.log
            self.log += line

    def find_processes(self, node_index, pids):
        processes = self.cluster.list_processes(node_index)
        return [process for process in processes if process.pid in pids]

    def remove_node(self, actor_pids):
        worker_indices = range(HEAD_INDEX + 1, len(self.cluster.nodes))
        self.removed_node = self.rng.choice(
            [index for index in worker_indices if self.find_processes(index, actor_pids)]
        )
        if self.fault == "node":
            self.cluster.kill_node(self.removed_node)
        else:
            self.cluster.disconnect_node(self.removed_node)

    def kill_during_write(self, actor):
        """Kill `actor` while it has a file of an incomplete checkpoint open."""

        def is_writing():
            return any(".partial-" in file.path for file in actor.open_files())

        self.kill_when(actor, ".partial-*/*", is_writing)

    def kill_during_checkpoint(self):
        def is_saving():
            return any(self.run_directory.glob(".partial-*"))

        self.kill_when(psutil.Process(self.driver.pid), ".partial-*", is_saving)

    def kill_when(self, process, pattern, is_moment):
        """When a path matches `pattern`, suspend `process`, and kill it if `is_moment()`."""
        with suppress(psutil.NoSuchProcess):
            while self.driver.poll() is None:
                if any(self.run_directory.glob(pattern)):
                    process.suspend()
                    while process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                        time.sleep(POLL_SECONDS)
                    if is_moment():
                        process.kill()
                        return
                    process.resume()
                time.sleep(POLL_SECONDS)
        raise MissedFaultError


def run_with_fault(fault, cluster, run_directory, rng, experiment=DEFAULT_EXPERIMENT):
    """Return the outcome of a run with `fault`. A run that the fault missed is repeated."""
    for _ in range(MAX_INJECTION_ATTEMPTS):
        with (
            suppress(MissedFaultError),
            closing(FaultyRun(fault, cluster, run_directory, rng, experiment)) as run,
        ):
            run.inject_fault()
            run.finish()
            return read_outcome(run_directory)
        print(f"{fault}: the fault missed its moment; repeating the run", flush=True)
        shutil.rmtree(run_directory)
    raise MissedFaultError(f"{fault} missed {MAX_INJECTION_ATTEMPTS} runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--start", type=int, default=0, help="the index and seed of the first run")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--actors", type=int, default=NODE_COUNT)
    args = parser.parse_args()
    experiment = DEFAULT_EXPERIMENT._replace(actor_count=args.actors)
    isolate = can_isolate()
    faults = [fault for fault in args.faults if isolate or fault != "cut"]
    run_counts, identical_counts = Counter(), Counter()
    with (
        tempfile.TemporaryDirectory() as root,
        LocalNodes(NODE_COUNT, isolate=isolate, head_only_directory=Path(root)) as cluster,
    ):
        expected = run_without_fault(Path(root, "reference"))
        for index in range(args.start, args.start + args.runs):
            fault = faults[index % len(faults)]
            run_directory, rng = Path(root, str(index)), random.Random(index)
            actual = run_with_fault(fault, cluster, run_directory, rng, experiment)
            is_identical = actual == expected
            run_counts[fault] += 1
            identical_counts[fault] += is_identical
            status = "identical" if is_identical else "DIFFERENT"
            print(f"run {index}, {fault}: {status}", flush=True)
            shutil.rmtree(run_directory)
    for fault, run_count in run_counts.items():
        print(f"{fault}: {identical_counts[fault]} of {run_count}")
    return 0 if identical_counts == run_counts else 1


if __name__ == "__main__":
    sys.exit(main())
