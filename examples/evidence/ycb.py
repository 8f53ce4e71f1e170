"""Five modules recognise objects in random rotations, with noise: votes against the controls.

python examples/evidence/ycb.py --data YCB --objects 10 --episodes 10
python examples/evidence/ycb.py --data YCB --objects 77 --episodes 3
"""

import numpy as np
from common import (
    NOISE,
    create_parser,
    generate_episodes,
    load_surfaces,
    report_results,
    score_matches,
    train_recognizer,
)

from cortex import evidence, sensors, voting

RIG = sensors.Rig(5, noise=NOISE)
CONTROLS = ["shared", "poses", "policy"]


def train_in_separate_poses(surfaces, seed):
    """Train each module on each object in its own pose, and then all modules together."""
    recognizer, rng = evidence.Recognizer(5, seed), np.random.default_rng([seed, 2])
    for surface in surfaces:
        for module in range(5):
            observations = sensors.Rig(5).survey(
                surface.tumbled(rng, rng.normal(0, 0.03, 3)), seed=rng
            )
            observations.rows[:, np.arange(5) != module] = np.nan
            recognizer.learn(surface.name, observations)
        recognizer.learn(surface.name, RIG.survey(surface.tumbled(rng), 200, rng))
    return recognizer


def classify_by_mean_features(train_surfaces, streams, steps):
    """Match each stream to the object with the nearest mean colour and curvature over `steps`."""

    def compute_mean_features(rows):
        curvatures = rows[:, 12:14] / (np.abs(rows[:, 12:14]) + 40)
        hue = 2 * np.pi * rows[:, 14:15]
        return np.nanmean(
            np.hstack([curvatures, np.cos(hue) / 3, np.sin(hue) / 3, rows[:, 15:]]), 0
        )

    centroids = np.array([compute_mean_features(surface.patches) for surface in train_surfaces])
    distances = [
        ((centroids - compute_mean_features(stream.rows[:steps].reshape(-1, 17))) ** 2).sum(axis=1)
        for stream in streams
    ]
    return [evidence.Match(train_surfaces[distance.argmin()].name, steps) for distance in distances]


def run_study(train_surfaces, test_surfaces, episode_count, seed, controls):
    posed, streams = zip(*generate_episodes(test_surfaces, episode_count, RIG, seed), strict=True)
    recognizer = train_recognizer(train_surfaces, seed=seed, goals="policy" in controls)
    runs = {"private ids": [recognizer.recognize(observations) for observations in streams]}
    runs["no voting"] = [recognizer.recognize(observations, vote=False) for observations in streams]
    if "policy" in controls:
        runs["testing hypotheses"] = [recognizer.explore(surface, RIG, 200) for surface in posed]
    if "shared" in controls:
        recognizer = train_recognizer(train_surfaces, seed=seed, voting=voting.Voting("shared"))
        runs["shared ids"] = [recognizer.recognize(observations) for observations in streams]
    rows = [
        {"run": run, **score_matches(posed, matches, run != "shared ids")}
        for run, matches in runs.items()
    ]
    # The rest have no rotation to score: each module has its own frame, or there is no pose.
    runs_without_pose = {"mean features": classify_by_mean_features(train_surfaces, streams, 30)}
    if "poses" in controls:
        recognizer = train_in_separate_poses(train_surfaces, seed)
        runs_without_pose["different poses"] = [
            recognizer.recognize(observations) for observations in streams
        ]
    rows += [
        {"run": name, **score_matches(posed, matches, False)}
        for name, matches in runs_without_pose.items()
    ]
    for row in rows:
        pairs = zip((runs | runs_without_pose)[row["run"]], runs["private ids"], strict=True)
        row["as_private"] = sum((a.name, a.steps) == (b.name, b.steps) for a, b in pairs)
    return [{"seed": seed, **row} for row in rows]


def main():
    parser = create_parser(__doc__, episodes=10)
    parser.add_argument("--controls", nargs="*", choices=CONTROLS, default=CONTROLS)
    args = parser.parse_args()
    surfaces = load_surfaces(args)
    rows = []
    for seed in args.seeds:
        rows += run_study(*surfaces, args.episodes, seed, args.controls)
        report_results(rows, args, f"ycb{args.objects}")


if __name__ == "__main__":
    main()
