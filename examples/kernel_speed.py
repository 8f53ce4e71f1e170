"""Compare the speed of this build with another checkout's. Run it on an idle machine.

    python examples/kernel_speed.py REFERENCE_CHECKOUT [GROUP ...]

Each build runs in its own process, and the two take turns. Times are CPU time, the least of
several repeats. CORTEX_SIMD selects the instruction set of both builds.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np

import cortex
from cortex import htm, sparsey, voting

PATCH_SIZE = 8  # pixels per side for each first-level mac
PIXEL_DENSITY = 0.12
# Every parameter is explicit, so that builds with different defaults run the same networks.
MAC_PARAMS = {
    "min_active": 1,
    "max_active": None,
    "familiar": 0.9,
    "retrieval": "simple",
    "back_off": 0.93,
    "exponents": (2, 2, 2),
    "cutoffs": (0.1, 0.9),
    "discount_load": True,
    "mute_above": 4,
    "familiarity_floor": 0.1,
    "chi": 1000.0,
    "slope": 12.0,
    "centre": 1.0,
}


class Case(NamedTuple):
    """`prepare()` is not timed. It returns the function to time, which does `unit_count` units."""

    prepare: Callable[[], Callable[[], object]]
    unit_count: int
    unit: str
    repeat_count: int


def make_noise(step_count, shape, density=PIXEL_DENSITY, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(step_count, *shape), dtype=np.uint8) < 256 * density


def build_pyramid(side, level_count, has_feedback):
    levels = []
    for depth in range(level_count):
        model = sparsey.Sparsey(q=16, k=16, persistence=2**depth, freeze_at=0.3, **MAC_PARAMS)
        level = cortex.Level(
            f"L{depth + 1}",
            model,
            (side // (PATCH_SIZE << depth),) * 2,
            field=(2 if depth else PATCH_SIZE,) * 2,
            lateral=1 if has_feedback else None,
            top_down=has_feedback and depth + 1 < level_count,
        )
        levels.append(level)
    return cortex.Network(cortex.Input("pixels", (side, side)), levels, 0)


def create_mac_cases():
    """One mac with q=70, k=20 and lateral input; 50 of its 1,024 inputs are on."""
    frames = make_noise(4000, (1024,), 50 / 1024)
    known_frames = np.resize(frames[:16], frames.shape)
    create_mac = partial(sparsey.Mac, 1024, 70, 20, True, 0, freeze_at=None, **MAC_PARAMS)
    trained_mac = create_mac()
    trained_mac.run(known_frames[:17])
    preparers = {
        "one mac, known input": lambda: partial(trained_mac.run, known_frames, False),
        "one mac, new input": lambda: partial(trained_mac.run, frames, False),
        "one mac, learning": lambda: partial(create_mac().run, frames),
    }
    return {name: Case(prepare, len(frames), "step", 10) for name, prepare in preparers.items()}


def create_pyramid_cases(side, has_feedback, step_count, modes):
    """Four levels that have learned `step_count` frames. Each repeat reads new frames."""
    network = build_pyramid(side, 4, has_feedback)
    simulator = cortex.Simulator(network, actors=0)
    simulator.run(make_noise(step_count, (side, side)), record=[])
    seeds = iter(range(1, sys.maxsize))

    def prepare(learn):
        frames = make_noise(step_count, (side, side), seed=next(seeds))
        return partial(simulator.run, frames, learn=learn, record=[])

    name = f"{side}x{side}, {'feedback' if has_feedback else 'bottom-up'}"
    mac_steps = step_count * network.modules
    return {
        f"{name}, {mode}": Case(partial(prepare, mode == "learning"), mac_steps, "mac-step", 3)
        for mode in modes
    }


def create_step_cases():
    simulator = cortex.Simulator(build_pyramid(32, 3, False), actors=0)
    frames = make_noise(1000, (32, 32))

    def step_frames():
        for frame in frames:
            simulator.step(frame)

    return {"Simulator.step, 21 macs": Case(lambda: step_frames, len(frames), "step", 5)}


def create_pooler_cases():
    """A pooler of 2,048 columns; about 50 of its 1,450 inputs are on."""
    pooler = htm.SpatialPooler(1450, 2048, 0, density=0.02, boost_strength=0.0)
    patterns = [np.flatnonzero(frame) for frame in make_noise(3000, (1450,), 50 / 1450)]

    def step_patterns(learn):
        for pattern in patterns:
            pooler.step(pattern, learn)

    return {
        "pooler, learning": Case(lambda: partial(step_patterns, True), len(patterns), "step", 3),
        "pooler, inferring": Case(lambda: partial(step_patterns, False), len(patterns), "step", 30),
    }


def create_ensemble_cases():
    def prepare(sample_count):
        rng = np.random.default_rng(0)
        classes = rng.integers(6, size=sample_count)
        views = {
            name: rng.normal(size=(6, 8))[classes] + rng.normal(0, 0.7, (sample_count, 8))
            for name in "abc"
        }
        return partial(voting.Ensemble(seed=0).fit, views)

    return {
        f"Ensemble.fit, {count:,} samples": Case(partial(prepare, count), count, "sample", 2)
        for count in (1000, 10_000)
    }


GROUPS = {
    "mac": create_mac_cases,
    "feedback": partial(create_pyramid_cases, 512, True, 32, ("learning", "inferring")),
    "large": partial(create_pyramid_cases, 2048, False, 32, ("inferring",)),
    "pooler": create_pooler_cases,
    "step": create_step_cases,
    "ensemble": create_ensemble_cases,
}


def serve_group(group):
    """Print the group's cases, then the microseconds per unit of each case named on stdin."""
    cases = GROUPS[group]()
    print(json.dumps({name: (case.unit, case.repeat_count) for name, case in cases.items()}))
    for line in sys.stdin:
        case = cases[line.strip()]
        function = case.prepare()
        start_time = process_time()
        function()
        print((process_time() - start_time) * 1e6 / case.unit_count)


def start_worker(checkout, group):
    return subprocess.Popen(
        [sys.executable, "-u", __file__, checkout, group, "--worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )


def measure_case(worker, name):
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare_group(reference_checkout, group):
    checkout = Path(cortex.__file__).parents[1]
    with (
        start_worker(reference_checkout, group) as reference_worker,
        start_worker(checkout, group) as worker,
    ):
        reference_worker.stdout.readline()
        for name, (unit, repeat_count) in json.loads(worker.stdout.readline()).items():
            times = [
                (measure_case(reference_worker, name), measure_case(worker, name))
                for _ in range(repeat_count)
            ]
            reference_time, time = np.min(times, axis=0)
            label = f"{name}, µs a {unit}"
            print(f"{label:52}{reference_time:12.3f}{time:12.3f}{reference_time / time:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="a checkout with kernels built in place")
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", choices=GROUPS, help=", ".join(GROUPS)
    )
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        serve_group(*args.groups)
        return
    if not (args.reference / "cortex" / "__init__.py").is_file():
        parser.error(f"{args.reference} is not a checkout of cortex")
    print(f"{'':52}{'reference':>12}{'this build':>12}{'ratio':>8}")
    for group in args.groups or GROUPS:
        compare_group(args.reference.resolve(), group)


if __name__ == "__main__":
    main()
