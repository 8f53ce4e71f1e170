"""Objects that differ only in a sticker, or in the arrangement of their parts: two levels and one.

python examples/evidence/hierarchy.py --episodes 4
"""

import numpy as np
from common import NOISE, create_parser, report_results, score_matches

from cortex import evidence, sensors
from cortex.evidence.networks import ARRANGEMENT_PARAMS

RIG = sensors.Rig(5, noise=NOISE)
WALK_COUNT, WALK_STEPS = 24, 15
STICKER_COLOURS = {"red": (0.9, 0.1, 0.1), "blue": (0.1, 0.2, 0.9), "yellow": (0.9, 0.8, 0.1)}


def get_colours(surface):
    from matplotlib.colors import hsv_to_rgb

    return hsv_to_rgb(surface.patches[:, 14:])


def create_sticker_set():
    """Return the parts by name, and each object as a list of its parts in its frame."""
    can = sensors.shape("can")
    is_sticker = (can.points[:, 0] > 0.024) & (np.abs(can.points[:, 2]) < 0.018)  # 6% of the can
    body = sensors.Surface(*(a[~is_sticker] for a in (can.points, can.normals, get_colours(can))))
    parts, objects = {"can": can}, {}
    for name, rgb in STICKER_COLOURS.items():
        colours = np.tile(rgb, (is_sticker.sum(), 1))
        parts[name] = sensors.Surface(can.points[is_sticker], can.normals[is_sticker], colours)
        objects[f"can with {name}"] = [body, parts[name]]
    return parts, objects


def create_arrangement_set():
    """A can and a ball each have two locations on a block, so a match needs all three parts."""
    parts = {name: sensors.shape(name) for name in ("block", "can", "ball")}
    can_offsets = {"top": (0, 0, 0.059), "end": (0.069, 0, 0)}
    ball_offsets = {"side": (0, 0.054, 0), "end": (-0.069, 0, 0)}
    return parts, {
        f"can at the {can}, ball at the {ball}": [
            parts["block"],
            parts["can"].placed(position=can_offsets[can]),
            parts["ball"].placed(position=ball_offsets[ball]),
        ]
        for can in can_offsets
        for ball in ball_offsets
    }


def join_parts(name, parts):
    arrays = [(part.points + part.position, part.normals, get_colours(part)) for part in parts]
    return sensors.Surface(*map(np.concatenate, zip(*arrays, strict=True)), name)


def scan_surface(surface, rng):
    """Return short walks from random points."""
    walks = [RIG.walk(surface, WALK_STEPS, rng) for _ in range(WALK_COUNT)]
    return evidence.Observations.chain(walks)


def run_study(parts, objects, variants, episode_count, seed):
    """Yield a row for each variant. All get the same observations of the objects."""
    rng, rig = np.random.default_rng(seed), sensors.Rig(5)
    part_surveys = {name: rig.survey(surface, 1500, rng) for name, surface in parts.items()}
    object_surveys = {
        name: evidence.Observations.chain(
            [rig.survey(part, len(part) // 5, rng) for part in placed]
        )
        for name, placed in objects.items()
    }
    surfaces = [join_parts(*item) for item in objects.items()] * episode_count
    posed = [surface.tumbled(rng) for surface in surfaces]
    scans = [scan_surface(surface, rng) for surface in posed]
    for run, params in variants.items():
        recognizer = evidence.Recognizer(5, seed, **params)
        if params["levels"] > 1:
            for name, observations in part_surveys.items():
                recognizer.learn_part(name, observations)
        for name, observations in object_surveys.items():
            recognizer.learn(name, observations)
        matches = [recognizer.recognize(scan) for scan in scans]
        yield {"run": run, "seed": seed, **score_matches(posed, matches, False)}


def main():
    parser = create_parser(__doc__, episodes=4)
    parser.add_argument("--no-top-down", action="store_true", help="add that control")
    args = parser.parse_args()
    variants = {
        "one level": {"levels": 1},
        "one level, min_margin": {"levels": 1, "min_margin": ARRANGEMENT_PARAMS["min_margin"]},
        "two levels": {"levels": 2},
    }
    if args.no_top_down:
        variants["two levels, no top-down"] = {"levels": 2, "top_down_weight": 0}
    object_sets = {"stickers": create_sticker_set(), "arrangements": create_arrangement_set()}
    rows = [
        {"set": name, **row}
        for name, object_set in object_sets.items()
        for seed in args.seeds
        for row in run_study(*object_set, variants, args.episodes, seed)
    ]
    report_results(rows, args, "hierarchy")


if __name__ == "__main__":
    main()
