"""Does pooling over position between levels add tolerance to shifts?

In the pooled network, L1 has 15x15 overlapping macs that share one mac's weights, and L2 reads the
union of the active cells in each 2x2 block of them. Shifts are along both axes.
"""

import numpy as np
import pandas as pd
import study
import views

import cortex
from cortex import sparsey

SHIFTS = (1, 2, 3, 4)
SAMPLE_COUNT = 1024  # frames for the critical periods
BATCH_FRAMES = 200


def create_pooled_encoder(sample_frames, seed):
    """Return a function from edge maps to the pooled cells of L1, (n, 8, 8, cells)."""
    model = sparsey.FeatureSparsey()
    level = cortex.Level("L1", model, (15, 15), field=(4, 4))
    sim = cortex.Simulator(cortex.Network(cortex.Input("pixels", (32, 32), width=8), level, seed))
    sparsey.run_critical_period(sim, sample_frames)
    sim.share("L1", level.modules // 2)

    def pool_cells(frames):
        pooled = []
        for start in range(0, len(frames), BATCH_FRAMES):
            codes = sim.run(frames[start : start + BATCH_FRAMES], False)["L1"].codes
            cells = (codes[..., None] == np.arange(model.k)).reshape(len(codes), 15, 15, -1)
            padded = np.pad(cells, ((0, 0), (0, 1), (0, 1), (0, 0)))
            pooled.append(padded.reshape(len(codes), 8, 2, 8, 2, -1).any(axis=(2, 4)))
        return np.concatenate(pooled)

    return pool_cells


def measure_top(sim, frames, queries):
    """Return the fraction found at each shift. The queries are of the first frames."""
    top = sim.network.levels[-1].name
    index = sparsey.MomentIndex()
    index.add(views.run_as_episodes(sim, frames, True, top)[top].codes)
    found = index.query(sim, queries).moment.reshape(len(SHIFTS), -1)
    return dict(zip(SHIFTS, (found == np.arange(found.shape[1])).mean(axis=1), strict=True))


def run_seed(args, clips, seed):
    learned = views.sample_views(clips, args.views, seed)
    frames = views.encode_images(views.crop_views(learned))
    shifted = [views.crop_views(learned[: args.queries], shift) for shift in SHIFTS]
    queries = views.encode_images(np.concatenate(shifted))
    yield {"network": "default"} | measure_top(views.create_simulator(seed), frames, queries)

    photographs = sparsey.sample_photographs(views.SHAPE, seed)
    sample_frames = views.encode_images(next(photographs) for _ in range(SAMPLE_COUNT))
    pool_cells = create_pooled_encoder(sample_frames, seed)
    pooled_samples = pool_cells(sample_frames)
    levels = [
        cortex.Level("L2", sparsey.FeatureSparsey(k=32), (4, 4)),
        cortex.Level("L3", sparsey.EpisodicSparsey()),
    ]
    cells = cortex.Input("cells", (8, 8), width=pooled_samples.shape[3])
    sim = cortex.Simulator(cortex.Network(cells, levels, seed))
    sparsey.run_critical_period(sim, pooled_samples)
    yield {"network": "pooled"} | measure_top(sim, pool_cells(frames), pool_cells(queries))


if __name__ == "__main__":
    args = study.parse_options(__doc__, views.DATA_HELP, views=4000, queries=300, seeds=1)
    clips = views.read_clips(args.data)
    table = pd.DataFrame(row for seed in range(args.seeds) for row in run_seed(args, clips, seed))
    summary = table.groupby("network").mean()
    axes = study.create_axes(1)
    summary.T.plot(ax=axes[0], style="o-", xlabel="shift, pixels", ylabel="views found")
    study.write_results(args, "pooling", table, axes, summary.round(3))
