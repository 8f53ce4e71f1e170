"""Links learned in a scene where sensors stray to other objects, with no labels and no resets.

    python examples/evidence/scenes.py --data YCB

Each module first learns the objects alone, so there are no links. Names serve for scoring only.
"""

import numpy as np
from common import (
    NOISE,
    create_parser,
    generate_episodes,
    load_surfaces,
    report_results,
    score_matches,
)

from cortex import evidence, sensors, voting

MODULES = 5
RIG = sensors.Rig(MODULES, noise=NOISE)


def train_without_links(train_surfaces, seed):
    """Train all modules together, and return their state with the links removed, and the names."""
    recognizer, rng = evidence.Recognizer(MODULES, seed), np.random.default_rng(seed)
    empty_links = {key: recognizer.sim.state("modules")[key] for key in ("links", "link_frames")}
    for surface in train_surfaces:
        recognizer.learn(surface.name, sensors.Rig(MODULES).survey(surface, seed=rng))
    return recognizer.sim.state("modules") | empty_links, recognizer.names


def restore_recognizer(state, names, seed):
    recognizer = evidence.Recognizer(MODULES, seed)
    recognizer.sim.set_state("modules", state)
    recognizer.names = list(names)
    return recognizer


def get_labelled_links(recognizer):
    """Return the links with the label at each end; -1 for a model created in the scene."""
    labels = [dict(models[:, :2].tolist()) for models in recognizer.sim.state("modules")["models"]]
    table = voting.links(recognizer.sim, "modules")
    for column, module_column, id_column in [
        ("receiver_label", "module", "unit"),
        ("sender_label", "sender", "sender_unit"),
    ]:
        pairs = zip(table[module_column], table[id_column], strict=True)
        table[column] = [labels[module].get(unit, -1) for module, unit in pairs]
    return table


def measure_links(recognizer, test_episodes):
    table = get_labelled_links(recognizer).query("passes")
    correct_links = table.query(
        "receiver_label == sender_label and receiver_label >= 0"
    ).drop_duplicates(["module", "sender", "receiver_label"])
    surfaces, streams = test_episodes
    metrics = score_matches(
        surfaces, [recognizer.recognize(observations) for observations in streams], rotations=False
    )
    return {
        "links": len(table),
        "precision": len(correct_links) / len(table) if len(table) else np.nan,
        "recall": len(correct_links) / (MODULES * (MODULES - 1) * len(recognizer.names)),
        **{key: metrics[key] for key in ("correct_%", "mean_steps")},
    }


def run_study(train_surfaces, test_surfaces, args, seed):
    rng = np.random.default_rng([seed, 3])
    state, names = train_without_links(train_surfaces, seed)
    test_episodes = [*zip(*generate_episodes(test_surfaces, 3, RIG, seed), strict=True)]
    scene = sensors.Scene.scattered(test_surfaces, rng)
    steps = args.episodes * len(test_surfaces) * args.dwell
    observations, true_labels = scene.explore(RIG, steps, args.dwell, args.stray, rng)
    separated_fraction = (
        np.mean(true_labels[:, :, None] != true_labels[:, None]) * MODULES / (MODULES - 1)
    )
    segments = observations.rows.reshape(-1, args.dwell, MODULES, 17)
    shuffled = np.stack(
        [rng.permutation(segments[:, :, module]) for module in range(MODULES)], axis=2
    )
    streams = {
        "no links": observations[:0],
        "scene": observations,
        "time shuffled": evidence.Observations.from_rows(shuffled.reshape(observations.rows.shape)),
    }
    for name, stream in streams.items():
        recognizer = restore_recognizer(state, names, seed)
        recognizer.trace(stream, learn=True)
        yield {
            "seed": seed,
            "run": name,
            "pairs_apart": separated_fraction,
            **measure_links(recognizer, test_episodes),
        }

    # Module 0 is held on the first object while all the others are on the second.
    recognizer = restore_recognizer(state, names, seed)
    first, second = (RIG.walk(surface, 60, rng) for surface in test_surfaces[:2])
    recognizer.trace(evidence.Observations.beside([first[:, :1], second[:, 1:]]), learn=True)
    false_link_query = "module == 0 and receiver_label == 0 and sender_label == 1"
    inserted_count = len(get_labelled_links(recognizer).query(f"{false_link_query} and passes"))
    recognizer.trace(observations, learn=True)
    passing_count = len(get_labelled_links(recognizer).query(f"{false_link_query} and passes"))
    for _ in range(args.rehearsals):
        recognizer.trace(RIG.walk(test_surfaces[1].tumbled(rng), 500, rng), learn=True)
    remaining_count = len(get_labelled_links(recognizer).query(false_link_query))
    print(
        f"seed {seed}: {inserted_count} false links inserted, "
        f"{passing_count} pass after the scene, {remaining_count} kept"
    )


def main():
    parser = create_parser(__doc__, episodes=20)
    parser.add_argument("--dwell", type=int, default=150, help="steps on one object")
    parser.add_argument(
        "--stray", type=float, default=0.17, help="0.17 separates a pair 30%% of the time"
    )
    parser.add_argument("--rehearsals", type=int, default=30, help="of the wrongly paired object")
    args = parser.parse_args()
    surfaces = load_surfaces(args)
    report_results(
        [row for seed in args.seeds for row in run_study(*surfaces, args, seed)], args, "scenes"
    )


if __name__ == "__main__":
    main()
