"""How far does freezing L1 shrink the set of inputs that L2 receives?

The set-up is the one that Rinkus reasons about: hexagons of 37 pixels that are active at 9 or 10,
and L2 fields of nine macs that are active at exactly three. The same views pass through an L1 that
is still learning, and through L1s that have frozen at bases of several sizes.
"""

import life
import numpy as np
import pandas as pd
import study

import cortex
from cortex import sparsey

BASIS_SIZES = (256, 64, 16, 4, 1)
BATCH_VIEWS = 2048


def create_simulator(basis, seed):
    model = sparsey.Sparsey(16, 128, 9, 10, freeze_at=None, stored_codes=basis)
    level = cortex.Level("L1", model, (12, 12), field=(7, 7), outline="hexagon")
    return cortex.Simulator(cortex.Network(cortex.Input("pixels", life.SHAPE), level, seed))


def group_by_field(rows):
    """Rearrange (steps, macs, width) into (steps, L2 fields, 9 * width)."""
    tiles = rows.reshape(len(rows), 4, 3, 4, 3, -1).swapaxes(2, 3)
    return tiles.reshape(len(rows), 16, -1)


def run_study(args):
    take_views = life.ViewSource(args.data).open_stream(args.seed)
    sims = {f"frozen at {basis}": create_simulator(basis, args.seed) for basis in BASIS_SIZES}
    for _ in range(args.youth // BATCH_VIEWS):
        views = take_views(BATCH_VIEWS)
        for sim in sims.values():
            sim.run(views, record=[])
    for name, sim in sims.items():
        print(f"{name}: {sim.summary()['L1']['frozen']:.0%} of the macs had filled their basis")
        sparsey.freeze(sim, "L1")
    sims = {"learning": create_simulator(None, args.seed)} | sims
    hexagons = sims["learning"].network.subscriptions["L1"][0].wiring.build_table(np.arange(144))
    distinct_inputs = {name: set() for name in ("pixels", *sims)}
    activation_count = 0
    for _ in range(args.views // BATCH_VIEWS):
        views = take_views(BATCH_VIEWS)
        inputs = {name: sim.run(views)["L1"].codes for name, sim in sims.items()}
        active = inputs["learning"][..., :1] >= 0
        inputs["pixels"] = views.reshape(BATCH_VIEWS, -1)[:, hexagons] & active
        steps, fields = np.nonzero(group_by_field(active).sum(axis=2) == 3)
        activation_count += len(steps)
        for name, keys in distinct_inputs.items():
            keys.update(
                zip(fields, map(bytes, group_by_field(inputs[name])[steps, fields]), strict=True)
            )
        yield {"activations": activation_count / 16} | {
            name: len(keys) / 16 for name, keys in distinct_inputs.items()
        }


if __name__ == "__main__":
    args = study.parse_options(__doc__, life.DATA_HELP, youth=8192, views=65_536, seed=0)
    table = pd.DataFrame(run_study(args))
    axes = study.create_axes(1)
    table.plot(x="activations", ax=axes[0], ylabel="distinct inputs to an L2 mac")
    axes[0].legend(fontsize=8)
    study.write_results(args, "distinct", table, axes, table.tail(1).round())
