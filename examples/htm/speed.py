"""Compare CPU time and memory with htm.core, which must be importable.

Each library runs each case in a separate process.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
import psutil
from nab_scorer import read_corpus

COLUMN_COUNT = 2048
CELLS_PER_COLUMN = 32
POOLER_INPUT_SIZE = 1450
MINUTES_PER_DAY = 1440


class MemoryWorkload(NamedTuple):
    pattern_count: int
    sequence_length: int
    pass_count: int


MEMORY_WORKLOADS = {
    "sequences": MemoryWorkload(pattern_count=2000, sequence_length=20, pass_count=10),
    "noise": MemoryWorkload(pattern_count=20_000, sequence_length=20_000, pass_count=1),
}


class CortexAdapter:
    """`create_pooler` returns a step function, and `create_memory` a step and a reset function."""

    def __init__(self):
        from cortex import anomaly, htm

        self.htm = htm
        self.anomaly = anomaly

    def convert_pattern(self, active_indices, size):
        return active_indices

    def create_pooler(self):
        return self.htm.SpatialPooler(POOLER_INPUT_SIZE, COLUMN_COUNT).step

    def create_memory(self):
        memory = self.htm.TemporalMemory(COLUMN_COUNT, CELLS_PER_COLUMN)
        return memory.step, memory.reset

    def detect_anomalies(self, corpus):
        values = [series.values for series in corpus]
        self.anomaly.score_series(values, [series.times for series in corpus])


class HtmCoreAdapter:
    """The same interface for htm.core. Patterns are converted to its SDR type before timing."""

    def __init__(self):
        from htm.bindings import algorithms, encoders, sdr

        self.algorithms = algorithms
        self.encoders = encoders
        self.sdr_class = sdr.SDR

    def convert_pattern(self, active_indices, size):
        pattern = self.sdr_class(size)
        pattern.sparse = active_indices
        return pattern

    def create_pooler(self, input_size=POOLER_INPUT_SIZE, **params):
        pooler = self.algorithms.SpatialPooler(
            [input_size],
            [COLUMN_COUNT],
            potentialRadius=input_size,
            globalInhibition=True,
            localAreaDensity=0.02,
            **params,
        )
        active_columns = self.sdr_class(COLUMN_COUNT)

        def step_pooler(pattern, learn):
            pooler.compute(pattern, learn, active_columns)
            return active_columns

        return step_pooler

    def create_memory(self):
        memory = self.algorithms.TemporalMemory([COLUMN_COUNT], CELLS_PER_COLUMN)
        return memory.compute, memory.reset

    def detect_anomalies(self, corpus):
        """Run Numenta's detector, without its likelihood and its range check."""
        value_size, time_size, active_count = 400, 54, 21
        for series in corpus:
            encoder_params = self.encoders.RDSE_Parameters()
            encoder_params.size = value_size
            encoder_params.activeBits = active_count
            encoder_params.seed = 1
            encoder_params.resolution = max(1.4 * np.ptp(series.values) / 130, 0.001)
            encoder = self.encoders.RDSE(encoder_params)
            pattern = self.sdr_class(value_size + time_size)
            step_pooler = self.create_pooler(
                value_size + time_size,
                potentialPct=0.8,
                synPermConnected=0.2,
                synPermActiveInc=0.003,
                synPermInactiveDec=0.0005,
            )
            step_memory, _ = self.create_memory()
            minutes = series.times.astype("datetime64[m]").astype(int) % MINUTES_PER_DAY
            time_buckets = minutes * time_size // MINUTES_PER_DAY
            time_codes = [
                value_size + np.sort((bucket + np.arange(active_count)) % time_size)
                for bucket in range(time_size)
            ]
            for value, bucket in zip(series.values.tolist(), time_buckets.tolist(), strict=True):
                pattern.sparse = np.append(encoder.encode(value).sparse, time_codes[bucket])
                step_memory(step_pooler(pattern, True), True)


ADAPTERS = {"cortex": CortexAdapter, "htm.core": HtmCoreAdapter}


def get_cpu_microseconds():
    return process_time() * 1e6


def make_patterns(adapter, pattern_count, size, active_count):
    rng = np.random.default_rng(0)
    return [
        adapter.convert_pattern(np.sort(rng.choice(size, active_count, replace=False)), size)
        for _ in range(pattern_count)
    ]


def measure_detector(adapter, corpus):
    row_count = sum(len(series.values) for series in corpus)
    start_time = get_cpu_microseconds()
    adapter.detect_anomalies(corpus)
    return {"NAB, µs a row": (get_cpu_microseconds() - start_time) / row_count}


def measure_pooler(adapter, scale):
    patterns = make_patterns(adapter, int(5000 * scale), POOLER_INPUT_SIZE, 50)
    start_time = get_cpu_microseconds()
    step_pooler = adapter.create_pooler()
    metrics = {"pooler, µs to build": get_cpu_microseconds() - start_time}
    for mode, learn in (("learning", True), ("inferring", False)):
        start_time = get_cpu_microseconds()
        for pattern in patterns:
            step_pooler(pattern, learn)
        elapsed = get_cpu_microseconds() - start_time
        metrics[f"pooler {mode}, µs a step"] = elapsed / len(patterns)
    return metrics


def measure_memory(adapter, case, scale):
    """Return a temporal memory's CPU time per step, and the growth of the resident set."""
    workload = MEMORY_WORKLOADS[case]
    patterns = make_patterns(adapter, int(workload.pattern_count * scale), COLUMN_COUNT, 40)
    patterns *= workload.pass_count
    process = psutil.Process()
    initial_bytes = process.memory_info().rss
    step_memory, reset_memory = adapter.create_memory()
    start_time = get_cpu_microseconds()
    for index, pattern in enumerate(patterns):
        if index % workload.sequence_length == 0:
            reset_memory()
        step_memory(pattern, True)
    elapsed = get_cpu_microseconds() - start_time
    return {
        f"memory on {case}, µs a step": elapsed / len(patterns),
        f"memory on {case}, MB": (process.memory_info().rss - initial_bytes) / 1e6,
    }


def measure_case(adapter, case, args):
    if case == "nab":
        return measure_detector(adapter, read_corpus(args.data)[:: args.every])
    if case == "pooler":
        return measure_pooler(adapter, args.scale)
    return measure_memory(adapter, case, args.scale)


def measure_in_subprocess(library, case):
    return json.loads(subprocess.check_output([sys.executable, *sys.argv, "--only", library, case]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="NAB's directory; without it, NAB is skipped")
    parser.add_argument("--every", type=int, default=4, help="use every nth NAB file")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of steps")
    parser.add_argument("--case", choices=["pooler", *MEMORY_WORKLOADS], help="time only this")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        library, case = args.only
        print(json.dumps(measure_case(ADAPTERS[library](), case, args)))
        return
    cases = [args.case] if args.case else ["pooler", *MEMORY_WORKLOADS]
    if args.data:
        cases.append("nab")
    print(f"{'':34}{'cortex':>12}{'htm.core':>14}{'ratio':>8}")
    for case in cases:
        cortex_metrics = measure_in_subprocess("cortex", case)
        reference_metrics = measure_in_subprocess("htm.core", case)
        for name, value in cortex_metrics.items():
            reference = reference_metrics[name]
            ratio = reference / max(value, 1e-9)
            print(f"{name:34}{value:12,.1f}{reference:14,.1f}{ratio:8.1f}", flush=True)


if __name__ == "__main__":
    main()
