"""Rendered camera patches: accuracy, other light, dead sensors and unknown objects.

python examples/evidence/cameras.py --data YCB --objects 77 --seeds 1 2 3

The defaults were chosen on every second object, from the first. The others are reported apart.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from common import NOISE, create_parser, load_surfaces, report_results, score_matches

from cortex import evidence, sensors, voting

AGENT = sensors.DistantAgent(noise=NOISE)
MAX_STEPS = 60
EXTENDED_STEPS = 200


class PartlyDeadAgent(sensors.DistantAgent):
    """Only the first two cameras work."""

    def sense_patches(self, patches):
        rows = super().sense_patches(patches)
        rows[2:] = np.nan
        return rows


AGENTS = {
    "brightness 0.4": replace(AGENT, light=sensors.Light(0.4)),
    "brightness 1.6": replace(AGENT, light=sensors.Light(1.6)),
    "colour cast": replace(AGENT, light=sensors.Light(cast=(1.2, 1.0, 0.8))),
}


def run_study(train_surfaces, test_surfaces, agents, episode_count, seed):
    """Yield one row for each condition."""
    rng = np.random.default_rng(seed)
    surveys = {each.name: sensors.DistantAgent().survey(each, 2000, rng) for each in train_surfaces}
    posed = [surface.tumbled(rng) for surface in test_surfaces * episode_count]

    def train_recognizer(names, **params):
        recognizer = evidence.Recognizer(5, seed, goals=True, **params)
        for name in names:
            recognizer.learn(name, surveys[name])
        return recognizer

    def explore_objects(recognizer, agent=AGENT, steps=MAX_STEPS, **options):
        return [recognizer.explore(surface, agent, steps, **options) for surface in posed]

    held_out_names = [surface.name for surface in test_surfaces[1::2]]
    is_held_out = np.isin([surface.name for surface in posed], held_out_names)

    def score_run(run, matches, is_selected=True, rotations=False):
        is_selected = np.broadcast_to(is_selected, len(posed))
        surfaces = list(compress(posed, is_selected))
        is_correct = np.array(
            [match.name == surface.name for surface, match in zip(posed, matches, strict=True)]
        )
        return {
            "run": run,
            **score_matches(surfaces, list(compress(matches, is_selected)), rotations),
            "held_out": np.count_nonzero(is_selected & is_held_out),
            "held_out_correct": np.count_nonzero(is_selected & is_held_out & is_correct),
        }

    recognizer = train_recognizer(surveys)
    private = explore_objects(recognizer)
    yield score_run("distant agent", private, rotations=True)
    shared = explore_objects(train_recognizer(surveys, voting=voting.Voting("shared")))
    equal_count = sum(repr(a) == repr(b) for a, b in zip(private, shared, strict=True))
    yield score_run("shared ids", shared) | {"as_private": equal_count}
    for run, agent in agents.items():
        yield score_run(run, explore_objects(recognizer, agent))
    matches = explore_objects(recognizer, PartlyDeadAgent(noise=NOISE), EXTENDED_STEPS)
    timeout = evidence.Match(None, MAX_STEPS)
    yield score_run(
        "three dead", [each if each.steps <= MAX_STEPS else timeout for each in matches]
    )
    yield score_run(f"three dead, {EXTENDED_STEPS} steps", matches)

    known_names = rng.permutation(list(surveys))[: (len(surveys) + 1) // 2].tolist()
    recognizer = train_recognizer(known_names)
    is_known = np.isin([surface.name for surface in posed], known_names)
    for vote in (True, False):
        matches = explore_objects(recognizer, vote=vote)
        is_named = ~is_known & [match.name is not None for match in matches]
        for index in np.flatnonzero(is_named):
            print(f"vote={vote}: the unknown {posed[index].name} is named {matches[index].name}")
        yield score_run(f"half known, vote={vote}", matches, is_known) | {
            "unknown_named": np.count_nonzero(is_named),
            "held_out_named": np.count_nonzero(is_named & is_held_out),
        }


def main():
    parser = create_parser(__doc__, episodes=1)
    parser.add_argument("--surface-agent", action="store_true", help="add a run with that agent")
    args = parser.parse_args()
    agents = dict(AGENTS)
    if args.surface_agent:
        agents["surface agent"] = sensors.SurfaceAgent(noise=NOISE)
    surfaces = load_surfaces(args)
    rows = []
    for seed in args.seeds:
        for row in run_study(*surfaces, agents, args.episodes, seed):
            rows.append({"seed": seed, **row})
        report_results(rows, args, "cameras")


if __name__ == "__main__":
    main()
