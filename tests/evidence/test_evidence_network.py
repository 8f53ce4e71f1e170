"""Evidence modules in networks: no labels, no resets, levels above, and any placement."""

import numpy as np
import pandas as pd
import pytest
from evidence_cases import NAMES, get_shape, run_unlabelled_half, train_recognizer, walk_shape
from support.samples import ROOT, run_cli

import cortex
from cortex import Input, Level, Network, Simulator, evidence, sensors, voting
from cortex.evidence import Observations, Status


def test_without_labels_each_object_gets_one_model():
    recognizer = evidence.Recognizer(3)
    ids_by_name = {name: set() for name in NAMES}
    for epoch in range(3):
        for name in NAMES:
            trace = recognizer.trace(walk_shape(name, epoch, 3, 500)[1], learn=True)
            assert trace.status[-1, 0] == (Status.MATCHED if epoch else Status.LEARNING)
            ids_by_name[name].add(int(trace.guess[-1, 0]))
    assert len(set.union(*ids_by_name.values())) == len(NAMES)
    assert recognizer.sim.summary()["modules"]["models"] == len(NAMES)
    assert voting.links(recognizer.sim, "modules").passes.sum() == 6 * len(NAMES)


def test_votes_reduce_the_latency_of_change_detection():
    recognizer = train_recognizer()
    observations = Observations.chain([walk_shape(name, 2)[1] for name in NAMES])
    latencies = {}
    for vote in (True, False):
        trace = recognizer.trace(observations, vote=vote)
        assert (np.median(trace.label[79::80], axis=1) == range(4)).all()
        latencies[vote] = trace.changed[80:, 0].reshape(3, 80).argmax(axis=1).sum()
    assert latencies[True] < latencies[False]


def test_module_on_another_object_is_not_overruled_by_votes():
    observations = Observations.beside([walk_shape("can", 0, 1)[1], walk_shape("snowman", 0, 4)[1]])
    trace = train_recognizer().trace(observations)
    assert trace.label[-1].tolist() == [2, 3, 3, 3, 3]
    assert (trace.label[trace.status[:, 0] == Status.MATCHED, 0] == 2).all()


def test_false_link_is_pruned():
    recognizer = train_recognizer(2, NAMES[:2], voting=voting.Voting(forgetting=0.01))
    recognizer.trace(
        Observations.beside([walk_shape(name, 0, 1, 400)[1] for name in NAMES[:2]]), learn=True
    )
    assert voting.links(recognizer.sim, "modules").query("angle > 0").passes.tolist() == [True] * 2
    assert len(voting.links(recognizer.sim, "modules")) == 6
    for name in NAMES[:2]:
        recognizer.trace(walk_shape(name, 1, 2, 1200)[1], learn=True)
    assert len(voting.links(recognizer.sim, "modules")) == 4


def test_upper_level_distinguishes_arrangements_of_the_same_parts():
    inputs = [Input("senses", (1,), "dense", 17), Input("part", (1,), "indices", size=9)]
    inputs.append(Input("assembly", (1,), "indices", size=9))
    part_level = Level(
        "parts", evidence.Evidence(), source="senses", also=[cortex.Subscription("part")]
    )
    assembly_level = Level(
        "assemblies", evidence.Evidence(), source="parts", also=[cortex.Subscription("assembly")]
    )
    sim = Simulator(Network(inputs, [part_level, assembly_level]))

    def run_episode(observations, learn, label=-1):
        labels = np.full((len(observations), 1), label)
        return sim.run(
            {"senses": observations.rows, "part": labels, "assembly": labels}, learn, starts=[0]
        )

    def survey_arrangement(offset, rotation, steps, seed):
        placed = [
            get_shape("snowman").placed(rotation),
            get_shape("can").placed(rotation, rotation @ offset),
        ]
        return Observations.chain([sensors.Rig(1).survey(part, steps, seed) for part in placed])

    offsets, test_rotation = [(0.12, 0, 0), (0, 0, 0.15)], np.eye(3)[[1, 2, 0]]
    assert (
        run_episode(survey_arrangement(offsets[0], test_rotation, 5, 0), False)["assemblies"].guess
        == -1
    ).all()
    for label, name in enumerate(["snowman", "can"]):
        run_episode(sensors.Rig(1).survey(get_shape(name), 1500), "parts", label)
    for label, offset in enumerate(offsets):
        run_episode(survey_arrangement(offset, np.eye(3), 700, 1), "assemblies", label)
    for label, offset in enumerate(offsets):
        recording = run_episode(survey_arrangement(offset, test_rotation, 80, 2), False)[
            "assemblies"
        ]
        assert (recording.label[-1, 0], recording.status[-1, 0]) == (label, Status.MATCHED)


def test_the_pose_can_be_passed_upward():
    observations = walk_shape("bracket", 0, 1)[1]
    trace = train_recognizer(1, upward="pose").trace(observations)
    assert np.isnan(trace.observation[0]).all()
    np.testing.assert_array_equal(trace.observation[-1, 0, :3], observations.location[-1, 0])
    axes, rotation = trace.observation[-1, 0, 3:12], trace.pose[-1, 0, :9]
    np.testing.assert_array_equal(axes.reshape(3, 3).T, rotation.reshape(3, 3))


def test_a_new_object_between_known_ones_is_learned_with_no_reset():
    recognizer = train_recognizer(1, ["can", "snowman"])
    walks = [walk_shape(name, 0, 1, 400)[1] for name in ("can", "ring", "snowman")]
    trace = recognizer.trace(Observations.chain(walks), learn=True)
    assert trace.label[399::400, 0].tolist() == [0, -1, 1]
    final_trace = recognizer.trace(walk_shape("ring", 1, 1)[1])
    assert (final_trace.object[-1, 0, 0], final_trace.status[-1, 0]) == (
        trace.guess[799, 0],
        Status.MATCHED,
    )
    assert recognizer.sim.summary()["modules"]["models"] == 3


def test_memory_is_bounded_under_noise():
    recognizer, rng = evidence.Recognizer(1, max_models=3), np.random.default_rng(0)
    sizes = []
    for _ in range(5):
        rows = rng.normal(0, 1, (100 if sizes else 40_000, 1, 17)).astype(np.float32)
        rows[..., :3] *= 0.05
        recognizer.trace(Observations.from_rows(rows), learn=True)
        sizes.append([len(recognizer.sim.state("modules")[key][0]) for key in ("models", "points")])
    assert sizes[-1][0] <= 3
    assert sizes[-1][1] <= 3 * 4096


@pytest.mark.parametrize(
    ("key", "corrupt", "message"),
    [
        ("points", lambda points: points[:5], "it has 5 rows"),
        ("points", lambda points: points * np.float32(1e30), r"coordinate \S+ is outside"),
        ("models", lambda rows: rows * [0, 1, 1, 1] + [5000, 0, 0, 0], "id 5000 is outside"),
        ("models", lambda rows: rows * [1, 1, 1, 0], "cell size 0 is outside"),
    ],
)
def test_invalid_state_error_names_the_key_and_the_value(key, corrupt, message):
    sim = train_recognizer(1, NAMES[:1]).sim
    with pytest.raises(cortex.CortexError, match=f'invalid evidence state "{key}": {message}'):
        sim.set_state("modules", {key: [corrupt(sim.state("modules")[key][0])]})
        sim.run(evidence.inputs(walk_shape("block", 0, 1)[1].rows))


def test_sources_of_the_wrong_type_are_refused():
    with pytest.raises(cortex.CortexError, match="neither observations"):
        Network(Input("pixels", (4, 4)), Level("L1", evidence.Evidence()))


@pytest.mark.parametrize(
    ("initial_options", "resumed_options"),
    [({"window": 1}, {"window": 7}), ({"actors": "per-module"}, {}), ({}, {"actors": 2})],
)
def test_links_are_learned_alike_on_any_placement_and_across_a_save(
    ray_instance, tmp_path, initial_options, resumed_options
):
    def collect_results(halves, sim):
        state = sim.state("modules")
        learned = [array.tobytes() for key in ("points", "link_frames") for array in state[key]]
        ports = [rows.tobytes() for half in halves for rows in half.values()]
        return ports, learned, sim.digest, voting.links(sim, "modules").to_csv()

    network = evidence.network(3, seed=4)
    reference = Simulator(network)
    expected = collect_results(
        [run_unlabelled_half(reference, 0), run_unlabelled_half(reference, 1)], reference
    )
    assert len(voting.links(reference, "modules")) >= 12
    with Simulator(network, **initial_options) as sim:
        first_half = run_unlabelled_half(sim, 0)
        sim.save(tmp_path)
    with Simulator.load(tmp_path, **resumed_options) as sim:
        assert collect_results([first_half, run_unlabelled_half(sim, 1)], sim) == expected


def test_an_experiment_file_learns_objects_and_ends_with_a_table(tmp_path):
    text = (ROOT / "examples/evidence/objects.toml").read_text()
    text = text.replace('"mug", "bracket", ', "").replace("1000", "200").replace("= 3", "= 2")
    (tmp_path / "objects.toml").write_text(text)
    assert not run_cli("run", tmp_path / "objects.toml", "--out", tmp_path / "run")
    table = pd.read_csv(tmp_path / "run/episodes.csv")
    assert table.matched_at.notna().tolist() == [False, False, True, True]
    assert table.ids[:2].tolist() == table.ids[2:].tolist()
