"""Accuracy and time as modules are added, each receiving votes from its 20 nearest neighbours.

    python examples/evidence/scaling.py --data YCB                 # 1 to 64 modules
    python examples/evidence/scaling.py --load 25 100 400 2500     # time per module-step

With `--load`, every module learns three small built-in shapes from its own samples, and then takes
the same number of steps on walks of its own.
"""

import time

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

from cortex import evidence, sensors


def measure_accuracy(train_surfaces, test_surfaces, modules, episode_count, seed):
    """The patches are 5 mm apart, so that most of a large rig is on the object."""
    rig = sensors.Rig(modules, gap=0.005, noise=NOISE)
    recognizer = train_recognizer(train_surfaces, modules, seed, gap=rig.gap)
    posed, streams = zip(*generate_episodes(test_surfaces, episode_count, rig, seed), strict=True)
    start_time = time.perf_counter()
    matches = [recognizer.recognize(observations) for observations in streams]
    seconds = time.perf_counter() - start_time
    metrics = score_matches(posed, matches, rotations=False)
    return {
        "modules": modules,
        "seed": seed,
        **{key: metrics[key] for key in ("correct_%", "unmatched", "mean_steps")},
        "ms_an_episode": 1e3 * seconds / len(matches),
    }


def measure_step_time(modules, seed, steps=24):
    rng, recognizer = np.random.default_rng(seed), evidence.Recognizer(modules, seed)
    shapes = [sensors.shape(name) for name in ("block", "bracket", "snowman")]
    for shape in shapes:
        recognizer.learn(
            shape.name, shape.observe_points(rng.integers(len(shape), size=(500, modules)))
        )
    seconds = correct_fraction_sum = 0
    for label, shape in enumerate(shapes):
        posed = shape.tumbled(rng)
        walks = [sensors.Rig(1).walk(posed, steps, rng) for _ in range(min(modules, 100))]
        observations = evidence.Observations.beside(walks)[:, np.arange(modules) % len(walks)]
        observations = NOISE.apply_to(observations, rng)
        recognizer.trace(observations)  # the first run of a given length allocates its buffers
        start_time = time.perf_counter()
        trace = recognizer.trace(observations)
        seconds += time.perf_counter() - start_time
        correct_fraction_sum += np.mean(
            (trace.label[-1] == label) & (trace.status[-1] == evidence.Status.MATCHED)
        )
    return {
        "modules": modules,
        "matched_right_%": 100 * correct_fraction_sum / len(shapes),
        "us_a_module_step": 1e6 * seconds / (modules * steps * len(shapes)),
    }


def main():
    parser = create_parser(__doc__, episodes=5)
    parser.add_argument("--modules", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--load", type=int, nargs="+", help="numbers of modules")
    parser.set_defaults(seeds=[1])
    args = parser.parse_args()
    if args.load:
        return report_results(
            [measure_step_time(modules, args.seeds[0]) for modules in args.load], args, "load"
        )
    surfaces = load_surfaces(args)
    rows = [
        measure_accuracy(*surfaces, modules, args.episodes, seed)
        for modules in args.modules
        for seed in args.seeds
    ]
    report_results(rows, args, "scaling")


if __name__ == "__main__":
    main()
