"""How well does a frozen basis of a given size represent a clip that it never saw?

The macs are the ones that Rinkus reasons about: hexagons of 37 pixels, active at 9 or 10. A match
is the pixels that two patterns share, over those of the larger.
"""

import life
import numpy as np
import pandas as pd
import study

import cortex
from cortex import sparsey

BASIS_SIZES = (4, 16, 64, 256, 1024, 4096)
MACS = {"q=70, k=20": (70, 20), "q=16, k=2048": (16, 2048)}


def extract_tiles(views):
    """Return the 7x7 tiles, as steps of one mac, without those that cannot activate it."""
    tiles = views[:, :63, :63].reshape(-1, 9, 7, 9, 7).swapaxes(2, 3).reshape(-1, 7, 7)
    return tiles[np.isin(tiles.sum(axis=(1, 2)), range(9, 23))]


def measure_fidelity(mac_shape, basis, train_frames, test_frames, seed):
    model = sparsey.Sparsey(*mac_shape, 9, 10, freeze_at=None, familiar=1, stored_codes=basis)
    level = cortex.Level("L1", model, outline="hexagon")
    sim = cortex.Simulator(cortex.Network(cortex.Input("pixels", (7, 7)), level, seed))
    monitor = sparsey.Monitor(sim, samples=1)
    monitor.run(train_frames)
    sparsey.freeze(sim, "L1")
    monitor.table()
    monitor.samples = 2000
    monitor.run(test_frames, learn=False)
    return monitor.table().loc["L1", ["codes", "saturation", "fidelity_nearest", "fidelity_chosen"]]


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, views=4096, seeds=3)
    rows = []
    view_source = life.ViewSource(args.data)
    for seed in range(args.seeds):
        rng = np.random.default_rng(seed)
        train_frames, test_frames = (
            extract_tiles(view_source.open_stream(seed, unseen)(args.views))
            for unseen in (False, True)
        )
        video = rng.permutation(train_frames)[:50_000], rng.permutation(test_frames)[:10_000]
        noise = np.split(rng.random((60_000, 7, 7)) < 9.5 / 37, [50_000])
        for mac, mac_shape in MACS.items():
            for name, frames in (("video", video), ("noise", noise)):
                for basis in BASIS_SIZES:
                    row = {"mac": mac, "input": name, "basis": basis, "seed": seed}
                    rows.append(row | dict(measure_fidelity(mac_shape, basis, *frames, seed)))
    table = pd.DataFrame(rows)
    axes = study.create_axes(len(MACS))
    summary = table.drop(columns="seed").groupby(["mac", "input", "basis"], sort=False).mean()
    for panel, mac in zip(axes, MACS, strict=True):
        for name, colour in (("video", "C0"), ("noise", "C1")):
            line = summary.xs(mac).xs(name)
            panel.semilogx(
                line.codes, line.fidelity_nearest, f"{colour}o-", label=f"{name}, nearest"
            )
            panel.semilogx(
                line.codes, line.fidelity_chosen, f"{colour}x--", label=f"{name}, chosen"
            )
        panel.set(title=mac, xlabel="inputs stored", ylabel="fidelity", ylim=(0, 1))
    axes[0].legend(fontsize=8)
    study.write_results(args, "fidelity", table, axes, summary.round(3))
