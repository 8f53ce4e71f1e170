"""Discover moving line drawings without labels; recognise, attend to and predict them.

In training, no drawing has its corner inside sixteen 3x3 blocks of positions, 36% of all. Those
are the unseen positions. A group is labelled with its most frequent drawing in training.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from cortex import belief

FRAME_SIDE = 32
FIGURE_SIDE = 13
FIGURE_COUNT = 10
POSITIONS_PER_AXIS = FRAME_SIDE - FIGURE_SIDE + 1
IS_IN_BLOCK = np.isin(np.arange(POSITIONS_PER_AXIS) % 5, (1, 2, 3))
UNSEEN_MASK = np.outer(IS_IN_BLOCK, IS_IN_BLOCK)


def label_groups(observer, movie):
    """Return the top-level group of each frame, and each group's most frequent drawing or -1."""
    groups = observer.recognize(movie.frames)
    group_count = observer.sim.network.get_level(observer.top).model.groups
    counts = np.zeros((group_count + 1, FIGURE_COUNT), int)  # the last row is for group -1
    np.add.at(counts, (groups, movie.objects), 1)
    return groups, np.where(counts.any(axis=1), counts.argmax(axis=1), -1)


def make_test_images(figures):
    """Return every figure at every unseen position, and the figure's index in each image."""
    positions = np.argwhere(UNSEEN_MASK)
    objects = np.arange(len(figures)).repeat(len(positions))
    return belief.place(figures[objects], np.tile(positions, (len(figures), 1))), objects


def compute_scores(observer, movie, figures):
    groups, object_by_group = label_groups(observer, movie)
    images, objects = make_test_images(figures)
    return {
        "purity": (object_by_group[groups] == movie.objects).mean(),
        "adjusted Rand": adjusted_rand_score(movie.objects, groups),
        "groups": len(set(groups)),
        "unseen positions": (object_by_group[observer.recognize(images)] == objects).mean(),
    }


def make_feedforward_observer():
    return belief.Observer(top_down=False)


def score_nearest_neighbour(movie, figures):
    flat_frames = movie.frames.reshape(len(movie.frames), -1)
    unique_frames, indices = np.unique(flat_frames, axis=0, return_index=True)
    classifier = KNeighborsClassifier(1)
    classifier.fit(unique_frames.astype(np.float32), movie.objects[indices])
    images, objects = make_test_images(figures)
    return classifier.score(images.reshape(len(images), -1).astype(np.float32), objects)


def evaluate_discovery(observer, movie, figures, seed):
    frames, starts = movie.frames, movie.starts
    shuffled_frames = frames[np.random.default_rng(seed).permutation(len(frames))]
    observers = {
        "level by level": observer,
        "no episode marks": make_feedforward_observer().discover(frames),
        "all at once": make_feedforward_observer().discover(frames, starts, together=True),
        "time shuffled": make_feedforward_observer().discover(shuffled_frames, starts),
    }
    rows = {name: compute_scores(trained, movie, figures) for name, trained in observers.items()}
    baseline_accuracy = score_nearest_neighbour(movie, figures)
    rows["nearest pixels, with labels"] = {"unseen positions": baseline_accuracy}
    return rows


def evaluate_transfer(observer, figures, seed):
    """Return the accuracy on new drawings at unseen positions, by the number of learning steps."""
    rows = {}
    for step_count in (300, 900, 2700, 8100):
        options = {"seed": seed, "episode": 10, "avoid": UNSEEN_MASK}
        movie = belief.movie(figures, step_count, **options)
        short_movie = belief.movie(figures, step_count // 3, **options)  # for three passes
        frozen = make_feedforward_observer()
        for level in ("L1", "L2"):
            frozen.sim.set_state(level, observer.sim.state(level))
        frozen.discover(movie.frames, movie.starts, levels=["L3"])
        sequential = make_feedforward_observer().discover(short_movie.frames, short_movie.starts)
        joint = make_feedforward_observer().discover(movie.frames, movie.starts, together=True)
        for name, trained, train_movie in (
            ("lower levels frozen", frozen, movie),
            ("from scratch, level by level", sequential, short_movie),
            ("from scratch, all at once", joint, movie),
        ):
            scores = compute_scores(trained, train_movie, figures)
            rows.setdefault(name, {})[step_count] = scores["unseen positions"]
    return rows


def evaluate_attention(observer, movie, figures, seed, scene_count=500):
    """Return the accuracy on scenes of two different drawings whose boxes do not overlap."""
    rng = np.random.default_rng(seed)
    _, object_by_group = label_groups(observer, movie)
    positions = rng.integers(POSITIONS_PER_AXIS, size=(20 * scene_count, 2, 2))
    is_disjoint = (np.ptp(positions, axis=1) >= FIGURE_SIDE).any(axis=1)
    positions = positions[is_disjoint][:scene_count]
    objects = np.array([rng.choice(FIGURE_COUNT, 2, replace=False) for _ in positions])
    images = sum(belief.place(figures[objects[:, slot]], positions[:, slot]) for slot in (0, 1))
    boxes = np.ones((scene_count, FIGURE_SIDE, FIGURE_SIDE), bool)
    box_masks = [belief.place(boxes, positions[:, slot]) for slot in (0, 1)]
    rows = {}
    for name, masks in (("attending to its box", box_masks), ("no attention", (None, None))):
        groups = np.stack([observer.recognize(images, mask) for mask in masks], axis=1)
        rows[name] = {"accuracy": (object_by_group[groups] == objects).mean()}
    return rows


def evaluate_prediction(observer, movie, figures, seed):
    """Return the errors in predicting the next frame of a new movie, in pixels per frame."""
    test_movie = belief.movie(figures, 2000, seed=seed + 1000, avoid=UNSEEN_MASK)
    steps = np.setdiff1d(np.arange(len(test_movie.frames)), test_movie.starts)
    targets = test_movie.frames[steps]
    previous_frames = test_movie.frames[steps - 1].astype(np.float32)
    shifted = [np.roll(previous_frames, shift, axis) for shift in (-1, 1) for axis in (1, 2)]
    predictions = {
        "predicted": observer.expect(test_movie.frames, test_movie.starts)[steps],
        "the last frame": previous_frames,
        "the last frame, shifted all four ways": np.mean(shifted, axis=0),
        "the mean frame": movie.frames.mean(axis=0),
    }
    return {
        name: {
            "squared": ((prediction - targets) ** 2).sum() / len(steps),
            "wrong": ((prediction > 0.5) != targets).sum() / len(steps),
        }
        for name, prediction in predictions.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--steps", type=int, default=20_000, help="length of the training movie")
    args = parser.parse_args()
    tables = {}
    for seed in args.seeds:
        figures, new_figures = np.split(belief.drawings(2 * FIGURE_COUNT, FIGURE_SIDE, seed), 2)
        movie = belief.movie(figures, args.steps, seed=seed, avoid=UNSEEN_MASK)
        observer = belief.Observer((FRAME_SIDE, FRAME_SIDE)).discover(movie.frames, movie.starts)
        for title, rows in (
            ("Discovery", evaluate_discovery(observer, movie, figures, seed)),
            ("New drawings, by steps of learning", evaluate_transfer(observer, new_figures, seed)),
            ("Two drawings in view", evaluate_attention(observer, movie, figures, seed)),
            ("The next frame", evaluate_prediction(observer, movie, figures, seed)),
        ):
            tables.setdefault(title, []).append(pd.DataFrame(rows).T)
    for title, seed_tables in tables.items():
        by_row = pd.concat(seed_tables).groupby(level=0, sort=False)
        print(f"\n{title}\n{by_row.agg(['mean', 'min', 'max']).round(3).to_string()}")


if __name__ == "__main__":
    main()
