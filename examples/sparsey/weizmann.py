"""Weizmann actions, leaving one actor out.

Silhouettes are centred and averaged over short windows. Training windows are also mirrored, since
actors cross the scene both ways. A clip gets the action with the highest score over its windows.
"""

import re

import cv2
import numpy as np
import pandas as pd
import readouts
import study
from scipy.io import loadmat
from scipy.ndimage import center_of_mass

WINDOW, STRIDE, CROP = 8, 4, (80, 96)


def extract_windows(masks):
    """Return uint8 (windows, 48, 40) from a clip's masks, (height, width, frames)."""
    frames = [frame for frame in np.moveaxis(masks > 0, 2, 0).astype(np.float32) if frame.any()]
    crops = np.array(
        [cv2.getRectSubPix(image, CROP, center_of_mass(image)[::-1]) for image in frames]
    )
    means = (
        crops[start : start + WINDOW].mean(axis=0)
        for start in range(0, len(crops) - WINDOW + 1, STRIDE)
    )
    halves = [
        cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in means
    ]
    return np.rint(255 * np.array(halves)).astype(np.uint8)


if __name__ == "__main__":
    args = study.parse_options(__doc__, "the directory of original_masks.mat", seeds=3)
    clips = loadmat(args.data / "original_masks.mat", simplify_cells=True)["original_masks"]
    parts = {name: extract_windows(masks) for name, masks in clips.items()}
    images = np.concatenate(list(parts.values()))
    clip = np.repeat(list(parts), [len(part) for part in parts.values()])
    actor, action = np.array(
        [re.match(r"(\w+?)_(wave\d|[a-z]+)", name).groups() for name in clip]
    ).T
    rows = []
    for seed in range(args.seeds):
        for left_out in np.unique(actor):
            is_test = actor == left_out
            train_images = np.concatenate([images[~is_test], images[~is_test, :, ::-1]])
            labels = np.tile(action[~is_test], 2)
            groups = np.tile(actor[~is_test], 2)
            _, scores = readouts.compare_readouts(
                train_images, labels, images[is_test], seed, groups
            )
            for method, values in scores.items():
                for name in np.unique(clip[is_test]):
                    prediction = np.unique(action)[
                        values[clip[is_test] == name].sum(axis=0).argmax()
                    ]
                    accuracy = 100 * (prediction == action[clip == name][0])
                    rows.append({"method": method, "seed": seed, "clip": name, "right": accuracy})
    table = pd.DataFrame(rows)
    axes = study.create_axes(1)
    by_seed = table.groupby(["method", "seed"], sort=False).right.mean()
    summary = by_seed.groupby("method", sort=False).agg(["mean", "min", "max"])
    readouts.plot_accuracies(axes[0], f"{len(clips)} clips", summary["mean"])
    study.write_results(args, "weizmann", table, axes, summary.round(1))
