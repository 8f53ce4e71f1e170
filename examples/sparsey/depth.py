"""Does the time to capacity grow exponentially with depth?

Without top-down input a level does not depend on those above it. So level N of a network of six is
the top of the network of depth N. A level is at capacity when half of its macs have frozen.
"""

import life
import numpy as np
import pandas as pd
import study

import cortex

CONDITIONS = {
    "default": {},
    "no persistence": {"persistence": 1},
    "familiar 0.5": {"familiar": 0.5},
    "noise": {},
}


def measure_time_to_capacity(view_source, seed, max_views):
    take_views = view_source.open_stream(seed)
    rng = np.random.default_rng(seed)
    sims = {
        name: cortex.Simulator(life.build_network(seed, **CONDITIONS[name])) for name in CONDITIONS
    }
    freeze_steps = {}
    while sims and min(sim.steps for sim in sims.values()) < max_views:
        views = take_views(life.EPISODE_STEPS)
        for name, sim in list(sims.items()):
            frames = rng.random(views.shape) < 0.1 if name == "noise" else views
            sim.run(frames, record=[], starts=[0])
            for level, level_summary in sim.summary().items():
                if level_summary["frozen"] >= 0.5:
                    freeze_steps.setdefault((name, level), sim.steps)
            if all((name, level) in freeze_steps for level in life.LEVELS):
                del sims[name]
    return [
        {
            "life": name,
            "depth": depth,
            "seed": seed,
            "views": freeze_steps.get((name, level), np.inf),
        }
        for name in CONDITIONS
        for depth, level in enumerate(life.LEVELS, 1)
    ]


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, views=32_768, seeds=3)
    view_source = life.ViewSource(args.data)
    rows = [
        row
        for seed in range(args.seeds)
        for row in measure_time_to_capacity(view_source, seed, args.views)
    ]
    table = pd.DataFrame(rows)
    axes = study.create_axes(1)
    summary = table.pivot_table("views", "depth", "life", "median", sort=False)
    summary.plot(ax=axes[0], logy=True, style="o-", ylabel="views until the top is frozen")
    axes[0].legend(fontsize=8)
    study.write_results(args, "depth", table, axes, summary)
