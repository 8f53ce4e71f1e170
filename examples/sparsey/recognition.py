"""Which levels recognise a learned view again, under noise and shifts, and reject unseen clips?

Views are learned in one pass, each as an episode, and some are shown again with learning off. A
view is found if the nearest learned code is its own; at the top, if the index returns its moment.
"new view" and "unseen" are areas under the ROC curve, between noisy learned views and either other
views of the same clips or views of the clips in --unseen.
"""

import numpy as np
import pandas as pd
import study
import views
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import cortex
from cortex import sparsey
from cortex.encoders.edges import Edges

SHIFTS = (0.5, 1, 2)
CHANGES = ("noise", *(f"shift {shift}" for shift in SHIFTS))
NEGATIVES = ("new view", "unseen")  # of the learned clips, and of the others


def score_method(found, familiarity, expected):
    """Summarise results for the queries, which are ordered by CHANGES, then NEGATIVES."""
    found, familiarity = (values.reshape(-1, len(expected)) for values in (found, familiarity))
    scores = dict(zip(CHANGES, (found == expected).mean(axis=1), strict=False))
    labels = np.repeat([True, False], len(expected))
    for row, name in enumerate(NEGATIVES, len(CHANGES)):
        scores[name] = roc_auc_score(labels, familiarity[[0, row]].ravel())
    return scores


def score_nearest(stored, queries, expected):
    found, distances = views.find_nearest(stored, queries)
    return score_method(found, -distances, expected)


def measure_levels(sim, frames, queries, expected, lower_levels=()):
    """Return scores by level, and the top's matches."""
    top = sim.network.levels[-1].name
    learned = views.run_as_episodes(sim, frames, True)
    shown = views.run_as_episodes(sim, queries, False)
    scores = {}
    for name in lower_levels:
        k = sim.network.get_level(name).model.k
        packed = (views.pack_codes(result[name].codes, k) for result in (learned, shown))
        scores[name] = score_nearest(*packed, expected)
    index = sparsey.MomentIndex()
    index.add(learned[top].codes)
    matches = index.find(shown[top].codes, shown[top].familiarity)
    return scores | {"top": score_method(matches.moment, matches.familiarity, expected)}, matches


def run_seed(args, clips, unseen_clips, seed):
    rng = np.random.default_rng(seed)
    learned = views.sample_views(clips, args.views, seed)
    expected = rng.choice(args.views, args.queries, replace=False)
    images = views.crop_views(learned)
    changed = [views.add_noise(images[expected], rng)]
    changed += [views.crop_views(learned[expected], shift) for shift in SHIFTS]
    for source_clips in (clips, unseen_clips):
        negatives = views.sample_views(source_clips, args.queries, (seed, 1))
        changed.append(views.add_noise(views.crop_views(negatives), rng))
    query_images = np.concatenate(changed)
    frames, queries = map(views.encode_images, (images, query_images))

    sim = views.create_simulator(seed)
    scores, matches = measure_levels(sim, frames, queries, expected, ("L1", "L2"))
    sim = views.create_simulator(seed, critical_period=False)
    scores["top, no critical period"] = measure_levels(sim, frames, queries, expected)[0]["top"]
    scores["nearest neighbour"] = score_nearest(*map(views.pack_bits, (frames, queries)), expected)
    hashes = map(views.compute_perceptual_hashes, (images, query_images))
    scores["perceptual hash"] = score_nearest(*hashes, expected)
    canny = [views.encode_images(group, Edges()) for group in (images, query_images)]
    sim = cortex.Simulator(sparsey.hierarchy(views.SHAPE, 3, seed, q=16, k=16))
    scores["Sparsey L3, Canny"] = measure_levels(sim, *canny, expected, ["L3"])[0]["L3"]

    kinds = np.repeat([*CHANGES, *NEGATIVES], args.queries)
    is_correct = (matches.moment == np.resize(expected, len(kinds))) & np.isin(kinds, CHANGES)
    outcomes = pd.DataFrame({"kind": kinds, "is_correct": is_correct})
    outcomes = outcomes.assign(familiarity=matches.familiarity, confidence=matches.confidence)
    return pd.DataFrame(scores).T.rename_axis("method").reset_index(), outcomes


def report_calibration(outcomes):
    """Print how well confidence predicts a correct match, and the curve that would fit best."""
    weights = np.where(outcomes.kind.isin(NEGATIVES), 2, 1)  # as many negatives as positives
    balanced = outcomes.loc[outcomes.index.repeat(weights)]
    is_known = (outcomes.confidence >= 0.5).rename("is_known")
    print(is_known.groupby(outcomes.kind, sort=False).mean().round(3).to_string())
    bins = balanced.groupby(pd.cut(balanced.confidence, [0, 0.1, 0.5, 0.9, 1]), observed=True)
    print(
        bins.agg(
            count=("kind", "size"),
            confidence=("confidence", "mean"),
            correct=("is_correct", "mean"),
        ).round(3)
    )
    fit = LogisticRegression(alpha=1e-6).fit(balanced[["familiarity"]], balanced.is_correct)
    slope = fit.coef_[0, 0]
    print(f"Best fit: Calibration(midpoint={-fit.intercept_[0] / slope:.3f}, slope={slope:.1f})")


if __name__ == "__main__":
    args = study.parse_options(
        __doc__, views.DATA_HELP, unseen=None, views=4000, queries=300, seeds=3
    )
    if not args.unseen:
        raise SystemExit("--unseen must be a directory of videos that are not in --data")
    clips, unseen_clips = views.read_clips(args.data), views.read_clips(args.unseen)
    results = [run_seed(args, clips, unseen_clips, seed) for seed in range(args.seeds)]
    table, outcomes = (pd.concat(parts, ignore_index=True) for parts in zip(*results, strict=True))
    report_calibration(outcomes)
    by_method = table.groupby("method", sort=False)
    axes = study.create_axes(1)
    by_method.mean()[list(CHANGES)].T.plot(ax=axes[0], style="o-", ylabel="views found")
    axes[0].legend(fontsize=7)
    study.write_results(args, "recognition", table, axes, by_method.agg(["mean", "min"]).round(3))
