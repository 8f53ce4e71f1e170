"""Does the rate of novel inputs fall with level, over a long run of views that never repeat?"""

import life
import numpy as np
import pandas as pd
import study

import cortex
from cortex import sparsey

NARROW_GATES = {"L1": {"min_active": 6, "max_active": 12}}
NARROW_GATES |= {name: {"min_active": 2, "max_active": 3} for name in life.LEVELS[1:]}
FULL_CONDITIONS = {
    "default": {},
    "no persistence": {"persistence": 1},
    "no freezing": life.NO_FREEZING,
    "neither": life.NO_FREEZING | {"persistence": 1},
    "noise": {},
}
SHORT_CONDITIONS = {
    "familiar 0.7": {"familiar": 0.7},
    "familiar 0.5": {"familiar": 0.5},
    "familiar 0.3": {"familiar": 0.3},
    "tight gates": {"by_level": NARROW_GATES},
}


def run_study(args):
    view_source = life.ViewSource(args.data)
    rng = np.random.default_rng(args.seed)
    take_views = view_source.open_stream(args.seed)
    tables = []
    view_hashes = set()
    age = 0
    unseen = view_source.open_stream(args.seed, unseen=True)(8192)
    monitors = {}
    for name, params in (FULL_CONDITIONS | SHORT_CONDITIONS).items():
        sim = cortex.Simulator(life.build_network(args.seed, **params))
        monitors[name] = sparsey.Monitor(sim, probes=3, samples=16, tolerances=(0.3, 0.5, 0.7, 0.9))
    intervals = list(life.split_into_intervals(128, args.views))
    for index, (length, is_report_due) in enumerate(intervals):
        views = take_views(length)
        age = age + length
        view_hashes.update(hash(view.tobytes()) for view in np.packbits(views, axis=2))
        noise = rng.integers(256, size=views.shape, dtype=np.uint8) < round(256 * views.mean())
        for name, monitor in list(monitors.items()):
            monitor.run(noise if name == "noise" else views, starts=life.list_episode_starts(views))
            last = index + 1 == len(intervals) or (
                name in SHORT_CONDITIONS and age >= args.short_views
            )
            if is_report_due or last:
                tables.append(monitor.table().assign(life=name, clip="seen", last=last))
            if last:
                monitor.samples = 500
                monitors.pop(name).run(unseen, learn=False, starts=life.list_episode_starts(unseen))
                tables.append(monitor.table().assign(life=name, clip="unseen", last=last))
        if is_report_due:
            print(f"{age:,} views, {len(view_hashes):,} distinct after edge filtering", flush=True)
    return pd.concat(tables).reset_index()


def plot_novelty(table):
    axes = study.create_axes(3, 2)
    final = table[table["last"]]
    seen = final[final["clip"] == "seen"]
    for name, rows in seen.groupby("life", sort=False):
        if name in FULL_CONDITIONS:
            axes[0].plot(rows.level, rows.novel_per_choice, "o-", label=name)
            axes[1].semilogy(rows.level, rows.novel_per_frame, "o-", label=name)
            axes[2].plot(rows.level, rows["unmatched_0.5"], "o-", label=name)
        if name not in FULL_CONDITIONS or name == "default":
            axes[3].plot(rows.level, rows.novel_per_choice, "o-", label=name)
    for clip, rows in final[final.life == "default"].groupby("clip"):
        axes[4].plot(rows.level, rows.novel_per_choice, "o-", label=f"{clip} clips")
    for level, rows in table[(table.life == "default") & (table["clip"] == "seen")].groupby(
        "level"
    ):
        axes[5].semilogx(rows.step, rows.novel_per_choice, label=level)
    titles = [
        "Novel, per activation",
        "Novel, per mac and frame",
        "No stored input matches by half",
    ]
    titles += ["Per activation, by tolerance", "Per activation, by clip", "Per activation, by age"]
    for index, (panel, title) in enumerate(zip(axes, titles, strict=True)):
        panel.set(title=title, ylim=None if index == 1 else (0, 1.03))
        if index not in (1, 2):
            panel.legend(fontsize=8, ncols=2)
    return axes


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, views=1_000_000, short_views=65_536, seed=0)
    table = run_study(args)
    final = table[table["last"]].drop(columns="last").set_index(["life", "clip", "level"])
    study.write_results(args, "novelty", table, plot_novelty(table), final.round(4))
