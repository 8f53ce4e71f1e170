"""What a match requires: light, exploration, hue and the quorum of live sensors."""

import numpy as np
import pytest
from evidence_cases import NAMES, NOISE, get_shape, train_recognizer, walk_shape

import cortex
from cortex import evidence, sensors
from cortex.kernels.evidence import HYPOTHESIS_DTYPE
from cortex.models.evidence.params import VERSION_1_VALUES
from cortex.models.evidence.state import view_records


@pytest.fixture(scope="module")
def recognizer():
    return train_recognizer()


def test_estimating_the_light_restores_the_evidence(recognizer):
    fixed_light = train_recognizer(brightness_noise=0, cast_noise=0)
    observations = sensors.Rig().walk(get_shape("snowman", 1), 60)
    expected = recognizer.trace(observations, vote=False).evidence[-1].mean()
    observations.hsv[..., 2] *= 0.5
    assert recognizer.trace(observations, vote=False).evidence[-1].mean() > 0.9 * expected
    assert fixed_light.trace(observations, vote=False).evidence[-1].mean() < 0.5 * expected


def test_handle_alone_does_not_match_the_hammer():
    hammer = get_shape("hammer", 1)
    is_handle = hammer.points[:, 2] < -0.07
    handle = sensors.Surface(
        hammer.points[is_handle], hammer.normals[is_handle], [(0.55, 0.4, 0.2)] * is_handle.sum()
    )
    rig, careful = sensors.Rig(noise=NOISE), train_recognizer(names=["hammer"])
    observations = rig.walk(handle, 100)
    assert train_recognizer(names=["hammer"], exploration=0).recognize(observations).name
    assert careful.recognize(observations).name is None
    assert careful.recognize(rig.survey(hammer, 100)).name == "hammer"


def test_same_shape_in_another_hue_gets_no_name(recognizer):
    observations = walk_shape("block", 0)[1]
    observations.hsv[..., 0] += 0.11
    assert train_recognizer(hue_tolerance=0.5).recognize(observations).name == "block"
    assert recognizer.recognize(observations).name is None


@pytest.mark.parametrize("failure", ["missing", "zero", "frozen after three steps"])
def test_dead_sensors_do_not_count_towards_the_quorum(recognizer, failure):
    observations = walk_shape("snowman", 0)[1]
    if failure.startswith("frozen"):
        observations.rows[3:, 2:] = observations.rows[2, 2:]
    else:
        observations.rows[:, 2:] = np.nan if failure == "missing" else 0
    assert recognizer.recognize(observations).name == "snowman"


def test_quorum_can_be_set_and_is_saved(tmp_path):
    observations = walk_shape("snowman", 0)[1]
    observations.rows[:, 2:] = np.nan
    train_recognizer(quorum=3).save(tmp_path)
    loaded = evidence.Recognizer.load(tmp_path)
    match = loaded.recognize(observations)
    assert (loaded.quorum, match.name, match.guess) == (3, None, "snowman")
    loaded.quorum = 0.9
    assert loaded.recognize(observations).name == "snowman"
    for quorum in (6, 0, 1.5):
        with pytest.raises(cortex.CortexError, match="quorum"):
            evidence.Recognizer(5, quorum=quorum)


def test_confidence_separates_known_from_unknown_objects(recognizer):
    known, unknown = (
        [recognizer.recognize(walk_shape(name, 0)[1]).confidence for name in names]
        for names in (NAMES, ["mug", "ring", "bowl"])
    )
    assert 0 <= min(unknown) <= max(unknown) < 0.5 < min(known) <= max(known) <= 1


def test_only_a_complete_version_1_table_gets_the_version_1_values():
    table = evidence.Evidence().to_table()
    stored = {key: value for key, value in table.items() if key not in VERSION_1_VALUES}
    assert evidence.Evidence.from_table(stored) == evidence.Evidence(**VERSION_1_VALUES)
    assert evidence.Evidence.from_table({"goals": False}) == evidence.Evidence()


def test_votes_do_not_replace_a_module_s_own_evidence():
    observations = sensors.Rig(noise=NOISE).survey(get_shape("snowman", 1), 8)
    for required in (0, 30):
        trace = train_recognizer(match_evidence=required).trace(observations)
        assert (trace.status == evidence.Status.MATCHED).any() == (required == 0)


@pytest.mark.parametrize("window", [17, 64])  # with 17, the last step is a window's first
def test_upper_level_supports_the_parts_that_it_expects(window):
    rig, block, ball = sensors.Rig(1), get_shape("block"), get_shape("ball")
    recognizer = evidence.Recognizer(1, levels=2)
    recognizer.sim = cortex.Simulator(recognizer.sim.network, window=window)
    for part in (block, ball, get_shape("can")):
        recognizer.learn_part(part.name, rig.survey(part, 900))
    views = [rig.survey(block, 500), rig.survey(ball.placed(position=(0.07, 0, 0)), 500)]
    recognizer.learn("toy", evidence.Observations.chain(views))

    def compute_support(name):
        """Return the lower level's support on `name`, which the sensor reaches from the block."""
        seen = evidence.Observations.chain([rig.survey(block, 40), rig.survey(get_shape(name), 12)])
        ports = recognizer.sim.run(evidence.inputs(seen.rows), False, starts=[0])["parts1"]
        assert recognizer.names[ports.label[-1, 0]] == name
        hypotheses = recognizer.sim.state("parts1")["hypotheses"][0]
        return view_records(hypotheses, HYPOTHESIS_DTYPE)[0]["support"]

    assert (compute_support("block"), compute_support("can")) == (10, 0)
    with pytest.raises(cortex.CortexError, match="levels=3"):
        recognizer.learn_part("ball", views[1], level=2)
