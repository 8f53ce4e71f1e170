"""Mac-steps per second on one core, beside SparseyTestingSystem.

    python examples/sparsey_peer.py [--peer-python PYTHON --peer-source DIRECTORY] [--case CASE]

PYTHON must have torch, and DIRECTORY must hold the peer's `sparseypy` package. Only its layer and
its optimiser are imported. Both programs get the same frames, bottom-up input only, and no
freezing.
"""

import argparse
import json
import os
import subprocess
import time
from statistics import median
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    shape: tuple
    active_bits: int
    q: int
    k: int
    grids: list


CASES = {
    "single": Case((32, 32), 50, 70, 20, [(1, 1)]),
    "hierarchy": Case((32, 32), 256, 16, 16, [(8, 8), (4, 4), (1, 1)]),
}
BATCH_SIZES = (1, 16, 64, 256, 1024)
REPEATS = 5


def make_frames(case, steps):
    shape = CASES[case].shape
    ranks = np.random.default_rng(0).random((steps, shape[0] * shape[1])).argsort(axis=1)
    return (ranks < CASES[case].active_bits).reshape(steps, *shape)


def measure_rate(case, steps, run):
    """Return mac-steps per second: the median of REPEATS runs of at least 0.2 s."""
    macs = sum(rows * columns for rows, columns in CASES[case].grids)
    rates = []
    for _ in range(REPEATS):
        start_time = time.perf_counter()
        step_count = 0
        while time.perf_counter() - start_time < 0.2:
            run()
            step_count += steps
        rates.append(macs * step_count / (time.perf_counter() - start_time))
    return median(rates)


def measure_cortex_rate(case, learn):
    import cortex
    from cortex import sparsey

    shape, _, q, k, grids = CASES[case]
    frames = make_frames(case, 2020)
    stored_frames, frames = frames[:20], frames[20:]

    def create_runner():
        if case == "single":
            mac = sparsey.Mac(frames[0].size, q, k, recurrent=False, freeze_at=None)
            return lambda frames, learn: mac.run(frames.reshape(len(frames), -1), learn)
        params = {"q": q, "k": k, "persistence": 1, "freeze_at": None}
        return cortex.Simulator(sparsey.hierarchy(shape, len(grids), grids=grids, **params)).run

    # A full mac stores nothing, so each learning run builds a new one, within the timed region.
    if learn:
        return measure_rate(case, len(frames), lambda: create_runner()(frames, True))
    run = create_runner()
    run(stored_frames, True)
    return measure_rate(case, len(frames), lambda: run(frames, False))


def measure_peer_rate(case, learn, batch):
    import torch
    from sparseypy.core.model_layers.sparsey_layer import SparseyLayer
    from sparseypy.core.optimizers.hebbian import HebbianOptimizer

    torch.set_num_threads(1)
    shape, _, q, k, grids = CASES[case]
    device = torch.device("cpu")
    source_shape = shape
    code = (1, 1)
    layers = []
    for index, grid in enumerate(grids):
        # A radius in the unit square, with about as many sources as a tiling field.
        radius = 1.5 if grid == (1, 1) else 0.6 / grid[0]
        geometry = (False, "rect", grid[0] * grid[1], q, k, *grid, radius)
        source = (*code, *source_shape, source_shape[0] * source_shape[1], "rect")
        choice = (5.0, 28.0, 1.0, 1e9, 1.0, 0.0, 1.0, 0.2, 1.5)
        layers.append(SparseyLayer(*geometry, *source, index, *choice, device))
        source_shape, code = grid, (q, k)
    model = torch.nn.Sequential(*layers).train(learn)
    optimiser = HebbianOptimizer(model, device) if learn else None
    frames = torch.from_numpy(make_frames(case, batch).reshape(batch, -1, 1)).float()

    def run():
        with torch.no_grad():
            model(frames)
            if optimiser:
                optimiser.step()

    run()
    return measure_rate(case, batch, run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--peer-source")
    parser.add_argument("--case", choices=CASES, help="time only this")
    parser.add_argument("--as-peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        case, mode = args.as_peer
        print(
            json.dumps(
                max((measure_peer_rate(case, mode == "learn", size), size) for size in BATCH_SIZES)
            )
        )
        return
    for case in [args.case] if args.case else CASES:
        for mode in ("infer", "learn"):
            cortex_rate = measure_cortex_rate(case, mode == "learn")
            line = f"{case:10} {mode}  cortex {cortex_rate:12,.0f}"
            if args.peer_python:
                command = [args.peer_python, __file__, "--as-peer", case, mode]
                environment = os.environ | {"PYTHONPATH": args.peer_source}
                peer_rate, batch = json.loads(subprocess.check_output(command, env=environment))
                ratio = cortex_rate / peer_rate
                line += f"  peer {peer_rate:9,.0f} at batch {batch:<5} ratio {ratio:.1f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
