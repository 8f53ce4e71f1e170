"""Shared code of the studies: objects, observation streams, scoring and reports."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cortex import evidence, sensors

TEN_OBJECTS = [
    "mug", "bowl", "potted_meat_can", "spoon", "strawberry",
    "mustard_bottle", "dice", "golf_ball", "c_lego_duplo", "banana",
]  # fmt: skip
NOISE = sensors.Noise()


def create_parser(description, episodes, object_count=10):
    """Return the common options. `episodes` is the default episode count per object."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the YCB meshes (default: built-in shapes)")
    parser.add_argument(
        "--objects", type=int, default=object_count, help="10 is Monty's distinct ten"
    )
    parser.add_argument("--episodes", type=int, default=episodes, help="for each object")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/evidence"))
    return parser


def load_surfaces(args, seeds=(0, 1)):
    """Return training and test surfaces, sampled with different seeds to share no point."""
    if args.data is None:
        return [
            [sensors.shape(name, seed) for name in sensors.SHAPES[: args.objects]] for seed in seeds
        ]
    names = TEN_OBJECTS[: args.objects] if args.objects <= len(TEN_OBJECTS) else None
    return [sensors.load_folder(args.data, names, seed=seed)[: args.objects] for seed in seeds]


def train_recognizer(surfaces, modules=5, seed=0, gap=0.01, **params):
    recognizer = evidence.Recognizer(modules, seed, **params)
    rng = np.random.default_rng([seed, 0])
    for surface in surfaces:
        recognizer.learn(surface.name, sensors.Rig(modules, gap).survey(surface, seed=rng))
    return recognizer


def generate_episodes(surfaces, episode_count, rig, seed, steps=200):
    """Yield each surface `episode_count` times in a random rotation, with a random walk on it."""
    for repetition in range(episode_count):
        for index, surface in enumerate(surfaces):
            rng = np.random.default_rng([seed, 1, repetition, index])
            posed = surface.tumbled(rng)
            yield posed, rig.walk(posed, steps, rng)


def compute_rotation_errors(surface, rotation):
    """Return the raw error and the error to the nearest symmetry of the shape, in degrees.

    Starting from the estimate, point-to-plane ICP aligns the object with itself. The result is a
    symmetry if 99% of the aligned points are within 4 mm of the surface's points.
    """
    error = Rotation.from_matrix(surface.rotation.T @ rotation)
    points = surface.points - surface.points.mean(axis=0)
    tree = KDTree(points, balanced_tree=False)
    subset = points[:: max(len(points) // 300, 1)]
    alignment = error
    for _ in range(12):
        aligned = alignment.apply(subset)
        distances, nearest_indices = tree.query(aligned, eps=0.2)
        normals = surface.normals[nearest_indices]
        jacobian = np.cross(aligned, normals)
        depths = ((points[nearest_indices] - aligned) * normals).sum(axis=1)
        damping = 0.02 * (subset**2).sum() * np.eye(3)  # do not drift along a symmetry
        alignment = (
            Rotation.from_rotvec(
                np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T @ depths)
            )
            * alignment
        )
    raw, reduced = np.degrees([error.magnitude(), (alignment * error.inv()).magnitude()])
    return raw, min(raw, reduced) if np.quantile(distances, 0.99) < 0.004 else raw


def score_matches(surfaces, matches, rotations=True):
    """Return summary metrics. An unmatched episode counts as incorrect, with all its steps."""
    correct = [
        (surface, match)
        for surface, match in zip(surfaces, matches, strict=True)
        if match.name == surface.name
    ]
    errors = np.array(
        [
            compute_rotation_errors(surface, match.rotation)
            for surface, match in correct
            if rotations
        ]
        or [[np.nan] * 2]
    )
    return {
        "episodes": len(matches),
        "correct_%": 100 * len(correct) / len(matches),
        "unmatched": sum(match.name is None for match in matches),
        "mean_steps": np.mean([match.steps for match in matches]),
        "median_steps": np.median([match.steps for match in matches]),
        "raw_deg": np.median(errors[:, 0]),
        "symmetric_deg": np.median(errors[:, 1]),
    }


def report_results(rows, args, name):
    import pandas as pd

    print(pd.DataFrame(rows).round(2).to_string(index=False))
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{name}.json").write_text(json.dumps(rows, indent=1, default=float))


def report_calibration(confidences, is_right):
    """Print the accuracy in each bin of confidence, and the expected calibration error."""
    bins, error = np.digitize(confidences, [0.1, 0.3, 0.5, 0.7, 0.9]), 0
    for index in np.unique(bins):
        selected = bins == index
        mean, accuracy = confidences[selected].mean(), is_right[selected].mean()
        error += abs(mean - accuracy) * selected.mean()
        print(f"{selected.sum():5} guesses: confidence {mean:.2f}, right {accuracy:.2f}")
    print(f"expected calibration error {error:.3f}")
