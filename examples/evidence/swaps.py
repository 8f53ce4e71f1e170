"""The latency of detecting that the object was replaced, with no reset.

    python examples/evidence/swaps.py --data YCB

A swap is noticed when most modules no longer match the old object, and settled when most match
the new one. One that is never noticed or settled counts all its steps.
"""

import numpy as np
from common import (
    NOISE,
    create_parser,
    generate_episodes,
    load_surfaces,
    report_results,
    train_recognizer,
)

from cortex import evidence, sensors

DWELL = 80


def run_study(recognizer, test_surfaces, episode_count, seed):
    posed, streams = zip(
        *generate_episodes(test_surfaces, episode_count, sensors.Rig(5, noise=NOISE), seed, DWELL),
        strict=True,
    )
    true_labels = np.array([recognizer.names.index(surface.name) for surface in posed])
    for vote in (True, False):
        trace = recognizer.trace(evidence.Observations.chain(streams), vote=vote)
        matched_labels = np.where(trace.status == evidence.Status.MATCHED, trace.label, -1)
        matched_labels = matched_labels.reshape(len(true_labels), DWELL, -1)[1:]
        matches_old = (matched_labels == true_labels[:-1, None, None]).mean(axis=2) > 0.5
        matches_new = (matched_labels == true_labels[1:, None, None]).mean(axis=2) > 0.5
        was_matched = matches_new[:-1, -1]  # latency is defined only if the old object was matched
        yield {
            "seed": seed,
            "votes": vote,
            "swaps": len(matches_new),
            "steps_to_notice": count_steps_until(~matches_old[1:][was_matched]).mean(),
            "steps_to_settle": count_steps_until(matches_new).mean(),
            "settled_%": 100 * matches_new.any(axis=1).mean(),
        }


def count_steps_until(flags):
    return np.where(flags.any(axis=1), flags.argmax(axis=1) + 1, DWELL)


def main():
    args = create_parser(__doc__, episodes=10).parse_args()
    train_surfaces, test_surfaces = load_surfaces(args)
    studies = (
        run_study(train_recognizer(train_surfaces, seed=seed), test_surfaces, args.episodes, seed)
        for seed in args.seeds
    )
    report_results([row for rows in studies for row in rows], args, "swaps")


if __name__ == "__main__":
    main()
