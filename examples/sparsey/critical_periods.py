"""Rinkus's claims about novelty, fidelity and capacity, with critical periods and oriented edges.

Six levels learn one at a time from the bottom, each until half of its macs are full, over frozen
levels. That duration is the time to capacity of a network whose top is this level. Novelty and
fidelity are then measured with learning off.
"""

import life
import numpy as np
import pandas as pd
import study

import cortex
from cortex import sparsey
from cortex.encoders.oriented_edges import OrientedEdges

MODELS = {
    "Sparsey": sparsey.Sparsey(k=32, freeze_at=0.2, stored_codes=1024),
    "FeatureSparsey": sparsey.FeatureSparsey(k=32, learns_online=True),
}
FIELDS = (4, *life.FIELDS[1:])  # 4x4 positions are 8x8 pixels
PIXELS = cortex.Input("pixels", (32, 32), width=OrientedEdges.DIRECTION_COUNT)
THRESHOLDS = (0.9, 0.5)
DECODED_FRAMES = 32


def build_network(model, seed):
    levels = [
        cortex.Level(name, model, (grid, grid), field=(field, field))
        for name, grid, field in zip(life.LEVELS, life.GRIDS, FIELDS, strict=True)
    ]
    return cortex.Network(PIXELS, levels, seed)


def run_critical_periods(sim, frames):
    """Return, by level, the views until half of its macs were full; inf if `frames` ran out."""
    durations = dict.fromkeys(life.LEVELS, np.inf)
    for level in life.LEVELS:
        for start in life.list_episode_starts(frames):
            sim.run(frames[start : start + life.EPISODE_STEPS], [level], record=[], starts=[0])
            if sim.summary()[level]["frozen"] >= 0.5:
                durations[level] = start + life.EPISODE_STEPS
                break
        sparsey.freeze(sim, level)
    return durations


def measure_levels(sim, frames):
    """Yield each level's novelty per activation, and the F1 of frames decoded from its codes."""
    result, recaller = sim.run(frames, learn=False), sparsey.Recaller(sim)
    sampled = slice(None, None, len(frames) // DECODED_FRAMES)
    for level in life.LEVELS:
        familiarity = result[level].familiarity[result[level].codes[..., 0] >= 0]
        row = {f"novel_{limit}": (familiarity < limit).mean() for limit in THRESHOLDS}
        decoded, expected = recaller.decode(level, result[level].codes[sampled]), frames[sampled]
        fidelity = 2 * (decoded & expected).sum() / (decoded.sum() + expected.sum())
        yield row | {"level": level, "fidelity": fidelity}


def run_seed(args, view_source, seed):
    encoder = OrientedEdges()
    take_views = view_source.open_stream(seed, encoder=encoder)
    train_frames = take_views(args.views)
    tests = {
        "seen clips": take_views(args.tests),
        "unseen clip": view_source.open_stream(seed, True, encoder)(args.tests),
    }
    tests["noise"] = np.random.default_rng(seed).random(tests["seen clips"].shape) < encoder.density
    for name, model in MODELS.items():
        sim = cortex.Simulator(build_network(model, seed))
        durations = run_critical_periods(sim, train_frames)
        for input_name, frames in tests.items():
            for row in measure_levels(sim, frames):
                duration = durations[row["level"]]
                yield row | {"model": name, "input": input_name, "views_to_capacity": duration}


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, views=2048, tests=512, seeds=2)
    view_source = life.ViewSource(args.data)
    rows = [row for seed in range(args.seeds) for row in run_seed(args, view_source, seed)]
    table = pd.DataFrame(rows)
    summary = table.groupby(["model", "input", "level"], sort=False).mean()
    axes = study.create_axes(3)
    titles = {
        "novel_0.5": "Familiarity under 0.5",
        "fidelity": "F1 of decoded frames",
        "views_to_capacity": "Views to capacity",
    }
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        for (name, input_name), levels in summary.groupby(["model", "input"], sort=False):
            if input_name == "seen clips" or column != "views_to_capacity":
                line = {"seen clips": "o-", "unseen clip": "x--", "noise": ":"}[input_name]
                style = f"C{list(MODELS).index(name)}{line}"
                panel.plot(life.LEVELS, levels[column], style, label=f"{name}, {input_name}")
        panel.set(title=title, ylim=(0, None))
    axes[1].legend(fontsize=7)
    study.write_results(args, "critical_periods", table, axes, summary.round(2))
