"""Time stepping on Ray actors, beside one process and beside another build. Use an idle machine.

    python examples/exchange_speed.py [CASE ...] [--reference CHECKOUT]

CHECKOUT is another clone of cortex, with its kernels built in place. Times are µs per step: the
median of several runs, after a warm-up.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

import cortex
from cortex import sparsey


class Case(NamedTuple):
    interface: str  # the method of `Simulator`
    step_count: int
    placements: tuple
    is_voting: bool = False


CASES = {
    "feedback": Case("run", 2000, (0, 2)),
    "step": Case("step", 500, (0, 2)),
    "play": Case("play", 500, (0, 2)),
    "oversubscribed": Case("run", 300, (8,)),
    "per_module": Case("run", 10, (0, "per-module"), is_voting=True),
}
REPEAT_COUNT = 5


class ReplayWorld(cortex.World):
    """Shows `frames` in each episode, whatever the actions."""

    acts_on = ("L3",)

    def __init__(self, frames):
        self._frames = frames

    def reset(self, seed):
        self._remaining_frames = iter(self._frames)
        return next(self._remaining_frames)

    def step(self, actions):
        return next(self._remaining_frames, None)


def build_network(case):
    """Return 21 macs with feedback, or 256 macs that vote with their neighbours."""
    if case.is_voting:
        level = cortex.Level("L1", sparsey.VotingSparsey(stored_codes=32, k=32), (16, 16), votes=1)
        return cortex.Network(cortex.Input("pixels", (128, 128)), level)
    return sparsey.hierarchy((32, 32), 3, overlap=1, q=16, k=16, lateral=True, top_down=True)


def run_frames(simulator, frames, interface):
    if interface == "run":
        simulator.run(frames, record=[])
    elif interface == "play":
        deque(simulator.play(ReplayWorld(frames), len(frames)), maxlen=0)
    else:
        for frame in frames:
            simulator.step(frame)


def measure_step_time(case, actors):
    network = build_network(case)
    shape = case.step_count, *network.inputs[0].shape
    frames = np.random.default_rng(0).random(shape, np.float32) < 0.12
    seconds = []
    with cortex.Simulator(network, actors) as simulator:
        for _ in range(REPEAT_COUNT + 1):
            start_time = perf_counter()
            run_frames(simulator, frames, case.interface)
            seconds.append(perf_counter() - start_time)
        return 1e6 * median(seconds[1:]) / case.step_count, simulator.digest


def measure_in_checkout(checkout, name):
    """Return the time and the digest on each placement, from a process that imports `checkout`."""
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    command = [sys.executable, Path(__file__).absolute(), name, "--worker"]
    output = subprocess.check_output(command, env=environment, cwd=checkout)
    return json.loads(output.splitlines()[-1])  # Ray may print warnings before it


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CASES, help="default: all but per_module")
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        case = CASES[args.names[0]]
        print(json.dumps([measure_step_time(case, actors) for actors in case.placements]))
        return
    for name in args.names or [name for name in CASES if name != "per_module"]:
        results = measure_in_checkout(Path(__file__).parents[1], name)
        references = measure_in_checkout(args.reference, name) if args.reference else None
        for index, actors in enumerate(CASES[name].placements):
            time, digest = results[index]
            line = f"{name}, actors={actors}: {time:,.0f} µs, digest {digest}"
            if index:
                line += f"; {results[0][0] / time:.2f}x one process"
            if references:
                reference_time = references[index][0]
                line += f"; {reference_time / time:.1f}x the reference ({reference_time:,.0f} µs)"
            print(line, flush=True)


if __name__ == "__main__":
    main()
