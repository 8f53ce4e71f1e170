"""Steps without learning change nothing learned, and lose nothing that was seen while learning."""

import numpy as np
import pytest
from evidence_cases import survey_shape, train_recognizer, walk_shape

from cortex import Simulator, evidence
from cortex.evidence import Observations, Status


def get_learned_bytes(sim):
    state = sim.state("modules")
    keys = ("models", "points", "links", "link_frames")
    return [array.tobytes() for key in keys for array in state[key]]


def start_visit(label):
    """Return a simulator that knows the can as label 0, and is in a visit of `label`."""
    sim = train_recognizer(2, ["can"]).sim
    observations = walk_shape("can" if label == 0 else "bracket", 0, 2, 400)[1]
    sim.run(evidence.inputs(observations.rows, label), starts=[0])
    return sim


def end_visit(sim):
    sim.run(evidence.inputs(np.full((1, 2, 17), np.nan, np.float32)), starts=[0])


@pytest.mark.parametrize("label", [0, 1, -1], ids=["known", "new", "unlabelled"])
@pytest.mark.parametrize("starts", [[0], [70], []], ids=["at once", "later", "object change"])
def test_inference_changes_nothing_learned_and_loses_no_sample(label, starts, tmp_path):
    sim, reference = start_visit(label), start_visit(label)
    before = get_learned_bytes(sim)
    walks = [walk_shape(name, 1, 2, 60)[1] for name in ("snowman", "can")]
    frames = evidence.inputs(Observations.chain(walks).rows)
    sim.run(frames, learn=False, starts=starts)
    assert get_learned_bytes(sim) == before
    sim.save(tmp_path)
    loaded = Simulator.load(tmp_path)
    traces = [each.run(frames, learn=False, starts=[0])["modules"] for each in (sim, loaded)]
    np.testing.assert_array_equal(traces[0].evidence, traces[1].evidence)
    assert get_learned_bytes(loaded) == before
    for each in (sim, loaded, reference):
        end_visit(each)
    assert get_learned_bytes(sim) == get_learned_bytes(loaded) == get_learned_bytes(reference)
    assert get_learned_bytes(sim) != before


def test_last_learned_object_is_recognised_without_a_further_learning_step():
    sim = Simulator(evidence.network(2))
    sim.run(evidence.inputs(survey_shape("bracket", 2).rows, 7))
    frames = evidence.inputs(walk_shape("bracket", 0, 2)[1].rows)
    trace = sim.run(frames, learn=False, starts=[0])["modules"]
    assert trace.label[-1].tolist() == [7, 7]
    assert (trace.status[-1] == Status.MATCHED).all()


def test_visit_continues_after_steps_without_learning():
    rows = survey_shape("mug", 2).rows
    interrupted, reference = Simulator(evidence.network(2)), Simulator(evidence.network(2))
    for part in np.split(rows, 3):
        interrupted.run(evidence.inputs(part, 0))
        interrupted.run(evidence.inputs(rows[:5]), learn=False)
    reference.run(evidence.inputs(rows, 0))
    for sim in (interrupted, reference):
        end_visit(sim)
    assert get_learned_bytes(interrupted) == get_learned_bytes(reference)
