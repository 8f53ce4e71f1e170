"""Are the first inputs still recognised after a long run, and can the top still learn?

An item is the first view of an episode. It is recognised if, shown again with learning off, it
ranks first among the items by the codes that they received when they were learned.
"""

import life
import numpy as np
import pandas as pd
import study

import cortex
from cortex import sparsey

ITEM_COUNT = 200
CONDITIONS = {
    "large top": {"by_level": life.LARGE_TOP},
    "no freezing": {"by_level": life.LARGE_TOP} | life.NO_FREEZING,
}


class LearnedItems:
    """Episodes that a simulator learns, except those whose first view is almost empty."""

    def __init__(self, sim, views):
        starts = life.list_episode_starts(views)
        result = sim.run(views, starts=starts)
        item_steps = starts[views[starts].sum(axis=(1, 2)) >= 40]
        self.sim = sim
        self.views = views[item_steps]
        self.stored_fraction = result["L6"].new[item_steps].mean()
        self.catalogs = {name: sparsey.Catalog() for name in life.LEVELS}
        for name, catalog in self.catalogs.items():
            for item, codes in enumerate(result[name].codes[item_steps]):
                catalog.add(item, codes[None])

    def measure_recognition(self):
        result = self.sim.run(self.views, False, starts=np.arange(len(self.views)))
        rates = {}
        for name, catalog in self.catalogs.items():
            top_items = [catalog.rank(codes[None])[0][0] for codes in result[name].codes]
            rates[name] = np.mean(top_items == np.arange(len(top_items)))
        return rates


def run_study(args):
    take_views = life.ViewSource(args.data).open_stream(args.seed)
    rows = []
    age = ITEM_COUNT * life.EPISODE_STEPS
    views = take_views(ITEM_COUNT * life.EPISODE_STEPS)
    early = {
        name: LearnedItems(cortex.Simulator(life.build_network(args.seed, **params)), views)
        for name, params in list(CONDITIONS.items())[: 1 + args.control]
    }

    def add_row(name, kind, items):
        top = items.sim.summary()["L6"]
        top_metrics = {"top_stored": items.stored_fraction, "top_saturation": top["saturation"]}
        rows.append(
            {"life": name, "items": kind, "age": age} | items.measure_recognition() | top_metrics
        )
        print(
            *(f"{value:.3f}" if isinstance(value, float) else value for value in rows[-1].values()),
            flush=True,
        )

    for length, is_report_due in [(0, True), *life.split_into_intervals(4096, args.views - age)]:
        views = take_views(length)
        age = age + length
        for name, items in early.items():
            if length:
                items.sim.run(views, record=[], starts=life.list_episode_starts(views))
            if is_report_due:
                add_row(name, "early", items)
    views = take_views(ITEM_COUNT * life.EPISODE_STEPS)
    for name, items in early.items():
        add_row(name, "late", LearnedItems(items.sim, views))
    return pd.DataFrame(rows)


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, views=1_000_000, seed=0, control=1)
    table = run_study(args)
    axes = study.create_axes(len(CONDITIONS))
    for panel, (name, rows) in zip(axes, table.groupby("life"), strict=False):
        early, late = (rows[rows["items"] == kind] for kind in ("early", "late"))
        for level in life.LEVELS:
            panel.semilogx(early.age, early[level], label=level)
        panel.plot(late.age, late.L6, "k*", markersize=10, label="L6, last items")
        panel.set(title=name, xlabel="views", ylabel="first items recognised", ylim=(-0.03, 1.03))
    axes[0].legend(fontsize=8, ncols=2)
    study.write_results(args, "forgetting", table.round(4), axes)
