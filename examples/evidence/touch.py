"""A colourless finger on a path of its own, with and without the votes of four visual modules.

    python examples/evidence/touch.py --data YCB --objects 77 --episodes 2

The figures are the finger's own first match within `--steps`.
"""

import numpy as np
from common import NOISE, create_parser, load_surfaces, report_results

from cortex import evidence, sensors


def run_study(train_surfaces, test_surfaces, episode_count, seed, steps):
    rng = np.random.default_rng(seed)
    recognizer = evidence.Recognizer(5, seed)
    rigs = [sensors.Rig(1, colour=False), sensors.Rig(4)]
    for surface in train_surfaces:
        surveys = [rig.survey(surface, seed=rng) for rig in rigs]
        recognizer.learn(surface.name, evidence.Observations.beside(surveys))
    results = {True: [], False: []}
    for label, surface in [*enumerate(test_surfaces)] * episode_count:
        posed = surface.tumbled(rng)
        observations = evidence.Observations.beside([rig.walk(posed, steps, rng) for rig in rigs])
        observations = NOISE.apply_to(observations, rng)
        for vote, rows in results.items():
            trace = recognizer.trace(observations, vote=vote)
            match_steps = np.flatnonzero(trace.status[:, 0] == evidence.Status.MATCHED)
            rows.append(
                (trace.label[match_steps[0], 0] == label, match_steps[0] + 1)
                if len(match_steps)
                else (False, steps)
            )
    for vote, rows in results.items():
        accuracy, mean_steps = np.mean(rows, axis=0)
        yield {"seed": seed, "votes": vote, "correct_%": 100 * accuracy, "mean_steps": mean_steps}


def main():
    parser = create_parser(__doc__, episodes=5)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    surfaces = load_surfaces(args)
    rows = [
        row for seed in args.seeds for row in run_study(*surfaces, args.episodes, seed, args.steps)
    ]
    report_results(rows, args, "touch")


if __name__ == "__main__":
    main()
