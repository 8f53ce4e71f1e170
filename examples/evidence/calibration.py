"""Fit the weights of `Match.confidence`, or measure the calibration of the built-in ones.

    python examples/evidence/calibration.py --data YCB --objects 77 --seeds 100 --fit
    python examples/evidence/calibration.py --data YCB --objects 77 --seeds 1

A random half of the objects is known. Walks have a random light, and are cut at several lengths.
"""

import numpy as np
from common import (
    NOISE,
    create_parser,
    generate_episodes,
    load_surfaces,
    report_calibration,
    train_recognizer,
)
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from cortex import sensors
from cortex.evidence import matches

LENGTHS = (2, 4, 7, 12, 20, 30, 40)


def collect_guesses(train_surfaces, test_surfaces, episode_count, seed):
    """Yield the features of each guess, and whether it is right."""
    rng = np.random.default_rng(seed)
    known_indices = rng.permutation(len(train_surfaces))[::2]
    recognizer = train_recognizer([train_surfaces[index] for index in known_indices], seed=seed)
    rig, is_live = sensors.Rig(noise=NOISE), np.ones(5, bool)
    for surface, seen in generate_episodes(test_surfaces, episode_count, rig, seed, max(LENGTHS)):
        seen.hsv[..., 2] = np.minimum(seen.hsv[..., 2] * rng.uniform(0.6, 1.3), 1)
        trace = recognizer.trace(seen, vote=bool(rng.random() < 0.75))
        for length in LENGTHS:
            if (label := matches.guess_label(trace, length - 1, is_live)) >= 0:
                features = matches.compute_confidence_features(trace, length - 1, is_live, label)
                yield features, recognizer.names[label] == surface.name


def main():
    parser = create_parser(__doc__, episodes=2)
    parser.add_argument("--fit", action="store_true", help="print new weights, and use them")
    args = parser.parse_args()
    surfaces = load_surfaces(args)
    guesses = [
        row for seed in args.seeds for row in collect_guesses(*surfaces, args.episodes, seed)
    ]
    features, is_right = map(np.array, zip(*guesses, strict=True))
    weights = matches.CONFIDENCE_WEIGHTS
    if args.fit:
        model = LogisticRegression(alpha=1e-4, fit_intercept=False, max_iter=2000)
        weights = model.fit(features, is_right).coef_[0]
        print("weights:", weights.round(2).tolist())
    report_calibration(expit(features @ weights), is_right)


if __name__ == "__main__":
    main()
