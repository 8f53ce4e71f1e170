"""Recall the 8 frames that followed the first frame of an episode, which is shown with noise.

The score is F1 over the bits of those frames. "lateral" is `Recaller.recall`, which follows the
top's lateral weights; "index" takes the following codes from a `MomentIndex`. Both decode through
the top's weights. The baselines copy stored frames after a search, or repeat the cue.
"""

from itertools import islice

import numpy as np
import pandas as pd
import study
import views

from cortex import sparsey
from cortex.encoders.oriented_edges import draw_edges
from cortex.inputs.wander import wander

STEPS = 8
SEQUENCE_COUNTS = (80, 500, 1000, 1800)  # the last nearly fills the default capacity
TEST_COUNT = 80


def compute_f1(recalled, expected):
    return 2 * (recalled & expected).sum() / (recalled.sum() + expected.sum())


def recall_by_index(recaller, index, moments):
    """Return (len(moments), STEPS, *frame_shape), with empty frames after a sequence's end."""
    recalled = np.zeros((len(moments), STEPS, *recaller.network.inputs[0].frame_shape), bool)
    for frames, moment in zip(recalled, moments, strict=True):
        if moment >= 0:
            codes = index.get_following_codes(moment, STEPS)
            frames[: len(codes)] = recaller.decode(views.TOP, codes)
    return recalled


def run_seed(clips, seed):
    """Yield a row, and the expected and recalled frames of one episode, for each sequence count."""
    rng = np.random.default_rng(seed)
    stream = wander(clips, views.SHAPE, 1 + STEPS, seed)
    images = np.array(list(islice(stream, max(SEQUENCE_COUNTS))))
    episodes = np.array([views.encode_images(episode) for episode in images])
    sim, index = views.create_simulator(seed, top_lateral=0), sparsey.MomentIndex()
    for count in SEQUENCE_COUNTS:
        for number in range(len(index) // (1 + STEPS), count):
            codes = sim.run(episodes[number], record=views.TOP, starts=[0])[views.TOP].codes
            index.add(codes, str(number))
        tested = rng.choice(count, TEST_COUNT, replace=False)
        cue_images = views.add_noise(images[tested, 0], rng)
        cues, recaller = views.encode_images(cue_images), sparsey.Recaller(sim)
        recalled = {
            "lateral": np.array([recaller.recall(cue, 1 + STEPS)[1:] for cue in cues]),
            "index": recall_by_index(recaller, index, index.query(sim, cues).moment),
        }
        nearest, _ = views.find_nearest(*map(views.pack_bits, (episodes[:count, 0], cues)))
        recalled["nearest neighbour"] = episodes[nearest, 1:]
        hashes = map(views.compute_perceptual_hashes, (images[:count, 0], cue_images))
        recalled["perceptual hash"] = episodes[views.find_nearest(*hashes)[0], 1:]
        recalled["repeat the cue"] = cues[:, None].repeat(STEPS, axis=1)
        expected = episodes[tested, 1:]
        scores = {name: compute_f1(frames, expected) for name, frames in recalled.items()}
        yield {"sequences": count} | scores, [expected[0], recalled["lateral"][0]]


if __name__ == "__main__":
    args = study.parse_options(__doc__, views.DATA_HELP, seeds=2)
    clips = views.read_clips(args.data)
    results = [result for seed in range(args.seeds) for result in run_seed(clips, seed)]
    rows, examples = zip(*results, strict=True)
    table = pd.DataFrame(rows)
    axes = study.create_axes(1)
    axes[0].figure.set_size_inches(8, 2.4)
    picture = np.block([list(draw_edges(frames)) for frames in examples[1]])
    axes[0].imshow(picture, cmap="gray")
    axes[0].set(xticks=[], yticks=[16, 48], yticklabels=["shown", "recalled"])
    summary = table.groupby("sequences").agg(["mean", "min"]).round(3)
    study.write_results(args, "recall", table, axes, summary)
