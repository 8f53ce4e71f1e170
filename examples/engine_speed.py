"""Engine benchmarks: placements, scale, input and checkpoints. Run it on an idle machine.

    python examples/engine_speed.py [STUDY ...] [--video FILE]

`cortex bench` measures scaling on any number of actors.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import av
import numpy as np
import psutil
import tomli_w

import cortex
from cortex import sparsey
from cortex.bench.workloads import build_mac_workload
from cortex.experiment.config import Experiment
from cortex.inputs.images import PhotoPan

VIDEO = Path(__file__).parents[1] / "tests/support/video.toml"  # its macs take any q


def measure_seconds(call, repeats=5, aggregate=median):
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    return aggregate(times)


def make_noise(steps, shape, density=0.25):
    return (
        np.random.default_rng(0).integers(256, size=(steps, *shape), dtype=np.uint8) < 256 * density
    )


def run_cortex(*arguments):
    """Run `cortex run`. Return its summary, its wall seconds and the driver's peak RSS."""
    with tempfile.TemporaryDirectory() as directory:
        command_line = [
            sys.executable,
            "-m",
            "cortex",
            "run",
            *map(str, arguments),
            f"--out={directory}",
        ]
        start_time, peak_rss = time.perf_counter(), 0
        process = psutil.Popen(command_line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak_rss = max(peak_rss, process.memory_info().rss)
            time.sleep(0.05)
        wall_seconds = time.perf_counter() - start_time
        return json.loads(Path(directory, "summary.json").read_text()), wall_seconds, peak_rss


def write_noise_experiment(network, directory):
    """Write an experiment file that runs `network` on noise, and return its path."""
    np.save(Path(directory, "noise.npy"), make_noise(32, network.inputs[0].shape))
    path = Path(directory, "noise.toml")
    path.write_text(tomli_w.dumps(network.to_table() | {"data": {"path": "noise.npy"}}))
    return path


def benchmark_mac(_):
    """One mac with bottom-up and lateral input."""
    for q, k, input_count, density in ((70, 20, 1024, 50), (16, 16, 64, 16)):
        frames = make_noise(4000, (input_count,), density / input_count)
        known_frames = np.resize(frames[:16], frames.shape)
        create_mac = partial(sparsey.Mac, input_count, q, k, freeze_at=None)
        trained_mac = create_mac()
        trained_mac.run(known_frames[:17])
        cases = {
            "known input": partial(trained_mac.run, known_frames, False),
            "new input, with back-off": partial(trained_mac.run, frames, False),
            "learning": lambda create=create_mac, data=frames: create().run(data),
        }
        for name, call in cases.items():
            min_seconds = measure_seconds(call, 200, min) / len(frames)
            print(f"Q={q} K={k}, {name}: {min_seconds * 1e6:.2f} µs a step")


def benchmark_per_module(_):
    frames = make_noise(5000, (32, 32))
    with cortex.Simulator(sparsey.hierarchy((32, 32), 3, q=16, k=16), "per-module") as sim:
        for steps in (500, 5000):
            step_seconds = measure_seconds(partial(sim.run, frames[:steps])) / steps
            print(f"21 actors, runs of {steps} steps: {step_seconds * 1e6:.0f} µs a step")


def benchmark_two_cores(_):
    """Networks that take about 5 ms a step, in this process and on two actors, alternately.

    The machine's limit is the speed-up of two threads that run separate networks of half the size.
    """
    steps = 200
    for mac_count, is_lock_step in ((20_000, False), (3800, True)):
        workload = build_mac_workload(mac_count, is_lock_step)
        half = build_mac_workload(mac_count // 2, is_lock_step)
        half_simulators = [cortex.Simulator(half.network) for _ in range(2)]
        size_ratio = workload.network.modules / (2 * half.network.modules)
        times = []
        with (
            cortex.Simulator(workload.network) as in_process,
            cortex.Simulator(workload.network, 2) as on_actors,
            ThreadPoolExecutor() as executor,
        ):
            for _ in range(14):
                half_seconds = max(executor.map(half.time, half_simulators, [steps] * 2))
                seconds = [workload.time(sim, steps) for sim in (in_process, on_actors)]
                times.append([*seconds, half_seconds * size_ratio])
            assert in_process.digest == on_actors.digest
        serial, parallel, independent = np.transpose(times[1:]) / steps * 1e3
        low, middle, high = np.percentile(serial / parallel, [25, 50, 75])
        print(
            f"{workload.name}, {workload.network.modules:,} macs: "
            f"{median(serial):.2f} ms in process and {median(parallel):.2f} ms on two actors; "
            f"{middle:.2f}x (quartiles {low:.2f} and {high:.2f}); "
            f"the machine's limit is {median(serial / independent):.2f}x"
        )


def benchmark_scale(_):
    """Memory is this process's growth, from before building to after 64 steps."""
    cases = []
    for side in (696, 2200):
        frames, initial_rss = make_noise(64, (side, side)), psutil.Process().memory_info().rss
        start_time, network = time.perf_counter(), sparsey.hierarchy((side, side), 3, q=16, k=16)
        sim = cortex.Simulator(network)
        build_seconds = time.perf_counter() - start_time
        sim.run(frames, record=[])
        rss_growth = psutil.Process().memory_info().rss - initial_rss
        weight_bytes = sum(
            level.modules * level.model.weight_bytes(network.get_sources(level))
            for level in network.levels
        )
        print(
            f"{network.modules:,} macs: built in {build_seconds:.2f} s, "
            f"{rss_growth / 1e6:,.0f} MB for {weight_bytes / 1e6:,.0f} MB of weights"
        )
        cases.append((partial(sim.run, frames, record=[]), 64 * network.modules))
    timings = [[measure_seconds(call, 1) / count for call, count in cases] for _ in range(7)]
    print("{:.0f} and {:.0f} ns a mac-step".format(*np.median(timings, axis=0) * 1e9))


def benchmark_video(args):
    """Whether decoding overlaps with stepping, and whether memory follows the video's length."""
    with tempfile.TemporaryDirectory() as directory:
        images = list(PhotoPan().read((192, 192)))
        for length in (2000, 20_000):
            with av.open(path := Path(directory, f"{length}.avi"), "w") as container:
                stream = container.add_stream("mpeg4", 25, width=192, height=192)
                for step in range(length):
                    frame = av.VideoFrame.from_ndarray(images[step % 1000], format="gray")
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())
            peak_rss = run_cortex(VIDEO, "--actors=0", "--input", path)[2]
            print(f"{length:,} frames: {peak_rss / 1e6:.0f} MB at the peak")
        source = args.video or Path(directory, "2000.avi")
        experiment = Experiment.from_file(VIDEO, source, [("level.*.params.q", 128)])
        reader = experiment.data.open(experiment.network)
        read_seconds = measure_seconds(lambda: list(reader.read(0, None)), 3)
        options = "--actors=0", "--input", source, "--set=level.*.params.q=128", "--set=record=[]"
        summary = run_cortex(VIDEO, *options)[0]
        step_seconds, total_seconds = (
            summary["shards"][0]["compute_seconds"],
            summary["step_seconds"],
        )
        print(
            f"reading {read_seconds:.2f} s and stepping {step_seconds:.2f} s "
            f"take {total_seconds:.2f} s together"
        )


def benchmark_auto(_):
    """Whole commands of over 30 s, start-up included, on the networks of `cortex bench`."""
    for lock_step in (False, True):
        with tempfile.TemporaryDirectory() as directory:
            path = write_noise_experiment(build_mac_workload(4000, lock_step).network, directory)
            calibration = run_cortex(path, "--actors=2", "--steps=2000")[0]
            steps = f"--steps={int(45 * 2000 / calibration['step_seconds'])}"
            runs = {
                actors: run_cortex(path, steps, f"--actors={actors}") for actors in (0, 2, "auto")
            }
        wall_times = ", ".join(
            f"{actors}: {wall_seconds:.1f} s" for actors, (_, wall_seconds, _) in runs.items()
        )
        print(f"lock-step {lock_step}: {wall_times}; auto chose {runs['auto'][0]['actors']} actors")


def benchmark_checkpoints(_):
    """100,000 macs for long enough to save once during the run, besides the save at the end."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_noise_experiment(sparsey.hierarchy((2200, 2200), 3, q=16, k=16), directory)
        summary = run_cortex(path, "--actors=2", "--steps=9000")[0]
    step_seconds, save_seconds = summary["step_seconds"], summary["checkpoint_seconds"]
    print(
        f"{step_seconds:.0f} s of stepping and {save_seconds:.1f} s of saving, with the last save"
    )


STUDIES = (
    benchmark_mac,
    benchmark_per_module,
    benchmark_two_cores,
    benchmark_scale,
    benchmark_video,
    benchmark_auto,
    benchmark_checkpoints,
)


def main():
    studies = {study.__name__.removeprefix("benchmark_"): study for study in STUDIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(studies))
    parser.add_argument("--video", type=Path)
    args = parser.parse_args()
    for name in args.studies or studies:
        studies[name](args)


if __name__ == "__main__":
    main()
