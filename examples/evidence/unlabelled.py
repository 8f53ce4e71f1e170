"""Learning without labels: five modules walk over each object, in a new rotation every epoch.

    python examples/evidence/unlabelled.py --data YCB

A model is named afterwards for the object that created it. From the second epoch on, an episode is
correct if that is the name of the first model that most modules match.
"""

import numpy as np
from common import NOISE, create_parser, generate_episodes, load_surfaces, report_results

from cortex import evidence, sensors


def get_points_by_id(recognizer):
    """Return the bytes of each model's points, by module and private id."""
    state = recognizer.sim.state("modules")
    points_by_module = []
    for models, points in zip(state["models"], state["points"], strict=True):
        model_points = np.split(points, np.cumsum(models[:, 2]))
        points_by_module.append(
            {unit: model_points[i].tobytes() for i, unit in enumerate(models[:, 0])}
        )
    return points_by_module


def find_first_match(trace, names):
    """Return the first name that a majority of modules matches, and the step count."""
    for step, (ids, status) in enumerate(zip(trace.guess, trace.status, strict=True), 1):
        matched = np.flatnonzero(status == evidence.Status.MATCHED)
        matched_names = [names[module].get(ids[module]) for module in matched]
        for name in matched_names:
            if 2 * matched_names.count(name) > len(ids):
                return name, step
    return None, len(trace.guess)


def run_study(surfaces, epochs, modules, vote, seed, steps):
    recognizer, rig = evidence.Recognizer(modules, seed), sensors.Rig(modules, noise=NOISE)
    names = [{} for _ in range(modules)]
    model_object_pairs = set()
    results = []
    before = get_points_by_id(recognizer)
    for index, (surface, observations) in enumerate(
        generate_episodes(surfaces, epochs, rig, seed, steps)
    ):
        name, step = find_first_match(recognizer.trace(observations, learn=True, vote=vote), names)
        if index >= len(surfaces):
            results.append((name == surface.name, step))
        after = get_points_by_id(recognizer)
        for module, models in enumerate(after):
            for unit, points in models.items():
                if points != before[module].get(unit):
                    names[module].setdefault(unit, surface.name)
                    model_object_pairs.add((module, unit, surface.name))
        before = after
    is_correct, step_counts = np.transpose(results)
    return {
        "modules": modules,
        "votes": vote,
        "seed": seed,
        "correct_%": 100 * is_correct.mean(),
        "mean_steps": step_counts.mean(),
        "models_per_object": len(model_object_pairs) / (modules * len(surfaces)),
        "objects_per_model": len(model_object_pairs) / sum(map(len, names)),
    }


def main():
    parser = create_parser(__doc__, episodes=6)
    parser.add_argument("--steps", type=int, default=1500, help="of each walk")
    args = parser.parse_args()
    surfaces = load_surfaces(args)[0]
    rows = [
        run_study(surfaces, args.episodes, modules, vote, seed, args.steps)
        for modules, vote in ((5, True), (1, False))
        for seed in args.seeds
    ]
    report_results(rows, args, "unlabelled")


if __name__ == "__main__":
    main()
