"""Networks, inputs and commands that several test files use."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import cortex
from cortex import sparsey
from cortex.cli import main

ROOT = Path(__file__).parents[2]
VIDEO, FEEDBACK = ROOT / "tests/support/video.toml", ROOT / "tests/support/feedback.toml"
CORTEX_COMMAND = [sys.executable, "-m", "cortex"]


def build_mac_network(feedback=False):
    """21 macs. With feedback, fields overlap, so messages cross each boundary both ways."""
    return sparsey.hierarchy((32, 32), 3, 7, feedback, feedback, overlap=int(feedback), q=16, k=16)


def make_clip(steps=60, seed=0):
    """Noisy repeats of a short loop, so that macs both learn and recognise."""
    rng = np.random.default_rng(seed)
    loop = rng.random((12, 32, 32)) < 0.12
    return np.resize(loop, (steps, 32, 32)) ^ (rng.random((steps, 32, 32)) < 0.004)


def run_all_modes(sim, frames):
    """Learning, inference and episode ends; returns all recordings and the digest."""
    half = len(frames) // 2
    parts = sim.run(frames[:half], starts=[0, 13]), sim.run(frames[half:], learn=False, starts=[5])
    rows = [
        rows.tobytes() for part in parts for level in part.values() for rows in level.ports.values()
    ]
    return rows, sim.digest


def run_cli(*arguments):
    """Run the command line in this process; returns its exit code."""
    return main(list(map(str, arguments)))


def spawn_cli(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*CORTEX_COMMAND, *map(str, arguments)], **pipes, **options)


def wait_for_output(process, text):
    log = ""
    while text not in log:
        log += (line := process.stdout.readline())
        assert line, log
    return log


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


class BitCounter(cortex.PlainModel):
    """A user's module: it counts the bits that it has seen, and may raise at a given count."""

    fail_at: int | None = None

    def ports(self, up):
        return {"seen": cortex.Port("dense", number="int64")}

    def initial(self, sources, rng):
        return {"seen": np.zeros((), np.int64)}

    def commit(self, memory, view):
        memory["seen"] += view.read()[0]["bits"].sum()
        if view.module == 1 and memory["seen"] == self.fail_at:
            raise ZeroDivisionError("on purpose")
        return memory


def build_counter_network(**params):
    return cortex.Network(
        cortex.Input("x", (2,)), cortex.Level("count", BitCounter(**params), (1, 2))
    )
