"""Recognition through the public API."""

import numpy as np
import pytest
from evidence_cases import (
    NAMES,
    NOISE,
    compute_angle_degrees,
    get_models,
    get_shape,
    survey_shape,
    train_recognizer,
    walk_shape,
)
from hypothesis import given, settings, strategies

import cortex
from cortex import evidence, sensors, voting
from cortex.evidence import Observations, Status

EPISODES = [(name, seed) for name in NAMES for seed in range(3)]


@pytest.fixture(scope="module")
def recognizer():
    return train_recognizer(goals=True)


@pytest.mark.parametrize(("params", "factor"), [({"exploration": 0}, 2), ({}, 1.5)])
def test_votes_reduce_the_steps(params, factor):
    """Votes do not shorten the walk that `exploration` requires."""
    recognizer = train_recognizer(**params)
    steps = {}
    for vote in (True, False):
        matches = [recognizer.recognize(walk_shape(*episode)[1], vote) for episode in EPISODES]
        assert [match.name for match in matches] == [name for name, _ in EPISODES]
        steps[vote] = sum(match.steps for match in matches)
    assert factor * steps[True] <= steps[False]


@pytest.mark.parametrize("gap", [0.01, 0.025])
def test_the_pose_maps_the_model_into_the_world(recognizer, gap):
    errors = []
    for seed in range(7):
        placed = get_shape("bracket", 1).tumbled(np.random.default_rng(seed), (0.2, 1.5, -0.4))
        match = recognizer.recognize(sensors.Rig(gap=gap, noise=NOISE).survey(placed, 200, seed))
        assert match.name == "bracket"
        shift = np.linalg.norm(match.position - placed.position)
        errors.append([compute_angle_degrees(match.rotation, placed.rotation), shift])
    assert (np.median(errors, axis=0) < [10, 0.005]).all()


def test_a_can_is_reported_as_symmetric(recognizer):
    assert recognizer.recognize(walk_shape("can", 0)[1], vote=False).symmetric


def test_private_ids_give_the_same_results_as_shared_ids(recognizer):
    shared = train_recognizer(voting=voting.Voting("shared"))
    ids = [models["unit"].tolist() for models in get_models(recognizer.sim.state("modules"))]
    assert len({unit for module_ids in ids for unit in module_ids}) > 3 * len(NAMES)
    for episode in EPISODES[::2]:
        private_trace, shared_trace = (
            variant.trace(walk_shape(*episode)[1]) for variant in (recognizer, shared)
        )
        for port in ("label", "status", "evidence", "pose"):
            np.testing.assert_array_equal(private_trace.ports[port], shared_trace.ports[port])


def test_links_learn_the_transform_between_models_with_different_frames():
    recognizer, rng = evidence.Recognizer(3), np.random.default_rng(0)
    poses = [get_shape("snowman").tumbled(rng) for _ in range(3)]
    for module, placed in enumerate(poses):
        observations = sensors.Rig(3).survey(placed, 1200, rng)
        observations.rows[:, np.arange(3) != module] = np.nan
        recognizer.learn("snowman", observations)
    assert voting.links(recognizer.sim, "modules").empty
    recognizer.learn("snowman", sensors.Rig(3).survey(get_shape("snowman").tumbled(rng), 300, rng))
    table = voting.links(recognizer.sim, "modules")
    expected_angles = [
        compute_angle_degrees(poses[link.module].rotation, poses[link.sender].rotation)
        for link in table.itertuples()
    ]
    assert len(expected_angles) == 6
    np.testing.assert_allclose(table.angle, expected_angles, atol=6)
    assert [len(models) for models in recognizer.sim.state("modules")["models"]] == [1, 1, 1]


def test_an_unknown_object_has_no_name(recognizer):
    observations = walk_shape("ring", 0)[1]
    match = recognizer.recognize(observations)
    assert (match.name, match.rotation, match.steps) == (None, None, len(observations))
    assert (recognizer.trace(observations).status[-1] == Status.UNKNOWN).all()
    assert evidence.Recognizer().recognize(observations).name is None
    assert recognizer.recognize(observations[:0]) == evidence.Match(None, 0)


@settings(max_examples=6)
@given(strategies.integers(0, 1000))
def test_the_signs_of_directions_and_steps_off_the_object_do_not_matter(recognizer, seed):
    observations, rng = walk_shape("bracket", seed, steps=40)[1], np.random.default_rng(seed)
    rows = np.repeat(observations.rows, 2, axis=0)
    rows[::2] = np.nan
    rows[..., 9:12] *= rng.choice([-1, 1], (*rows.shape[:2], 1))
    reference, with_gaps = (
        recognizer.recognize(observations, False),
        recognizer.recognize(Observations.from_rows(rows), False),
    )
    assert (with_gaps.name, with_gaps.steps) == (reference.name, 2 * reference.steps)
    rows[..., 6:9] *= rng.choice([-1, 1], (*rows.shape[:2], 1))
    assert recognizer.recognize(Observations.from_rows(rows)).name in ("bracket", None)


def test_repeated_sample_counts_once(recognizer):
    trace = recognizer.trace(walk_shape("can", 0)[1][np.zeros(50, int)], vote=False)
    np.testing.assert_array_equal(trace.evidence[0], trace.evidence[-1])


def test_recognition_learns_nothing_and_depends_on_no_earlier_episode(recognizer):
    before, observations = recognizer.sim.state("modules"), walk_shape("block", 1)[1]
    first = recognizer.trace(observations)
    recognizer.recognize(walk_shape("ring", 0)[1])
    np.testing.assert_array_equal(recognizer.trace(observations).evidence, first.evidence)
    after = recognizer.sim.state("modules")
    for key in ("models", "points", "links", "link_frames"):
        assert [array.tobytes() for array in before[key]] == [
            array.tobytes() for array in after[key]
        ]


def test_goal_directed_exploration_needs_fewer_steps_than_walking(recognizer):
    rig = sensors.Rig(noise=NOISE)
    objects = [
        walk_shape(name, seed, steps=0)[0] for name in ("block", "bracket") for seed in range(5)
    ]
    steps = {}
    for interval in (2, None):
        matches = [
            recognizer.explore(surface, rig, 100, jump_every=interval) for surface in objects
        ]
        assert [match.name for match in matches] == [surface.name for surface in objects]
        steps[interval] = sum(match.steps for match in matches)
    assert steps[2] < steps[None]


@pytest.mark.parametrize("sample_count", [250, 20_000])
def test_recognition_after_sparse_and_dense_training(sample_count):
    recognizer = evidence.Recognizer(1)
    for name in NAMES:
        recognizer.learn(name, sensors.Rig(1).survey(get_shape(name), sample_count))
    assert [recognizer.recognize(walk_shape(name, 0, 1, 150)[1]).name for name in NAMES] == list(
        NAMES
    )


def test_long_object_scanned_from_one_end_is_learned_completely():
    hammer, recognizer = get_shape("hammer"), evidence.Recognizer(1)
    recognizer.learn("hammer", hammer.observe_points(hammer.points[:, 2].argsort()[::3, None]))
    assert np.ptp(recognizer.sim.state("modules")["points"][0][:, 2]) > 0.325


def test_views_of_an_unmoved_object_are_merged():
    recognizer, observations = evidence.Recognizer(1), survey_shape("mug", 1)
    for view in (observations.location[:, 0, 0] < 0.02, observations.location[:, 0, 0] > -0.02):
        recognizer.learn("mug", observations[view])
    state = recognizer.sim.state("modules")
    assert len(state["models"][0]) == 1
    np.testing.assert_allclose(
        np.ptp(state["points"][0][:, :3], axis=0), [0.11, 0.08, 0.08], atol=0.004
    )


def test_names_round_trip_through_save_and_load(tmp_path):
    recognizer, labels = evidence.Recognizer(1), [-1, np.int64(10**9), "cat", np.str_("dog")]
    for label, name in zip(labels, NAMES, strict=True):
        recognizer.learn(label, survey_shape(name, 1))
    recognizer.save(tmp_path)
    with evidence.Recognizer.load(tmp_path) as loaded:
        assert [loaded.recognize(walk_shape(name, 0, 1)[1]).name for name in NAMES] == labels


def test_colourless_sensor_matches_sooner_with_votes_from_vision():
    recognizer, steps = evidence.Recognizer(4), {True: 0, False: 0}
    for name in NAMES:
        touch_survey = sensors.Rig(1, colour=False).survey(get_shape(name), 900)
        recognizer.learn(name, Observations.beside([touch_survey, survey_shape(name, 3)]))
    for label, name in enumerate(NAMES):
        placed, vision = walk_shape(name, 1, 3)
        touch = sensors.Rig(1, noise=NOISE, colour=False).walk(placed, 70, seed=5)
        for vote in steps:
            trace = recognizer.trace(Observations.beside([touch, vision]), vote=vote)
            match_step = np.flatnonzero(trace.status[:, 0] == Status.MATCHED)[0]
            steps[vote] += match_step
            assert trace.label[match_step, 0] == label
    assert steps[True] < 0.7 * steps[False]


def get_fields(observations, **changes):
    return {
        name: getattr(observations, name) for name in ("location", "frame", "curvature", "hsv")
    } | changes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda valid: {"location": 1000 * valid.location}, "millimetres"),
        (lambda valid: {"hsv": 255 * valid.hsv}, "from 0 to 1"),
        (lambda valid: {"frame": valid.frame[:-1]}, "frame: it has 899 steps"),
        (lambda valid: {"frame": 0 * valid.frame}, "unit normal"),
        (lambda valid: {"curvature": valid.hsv}, r"expected \(steps, modules, 2\)"),
        (lambda valid: {"location": "here"}, "array of numbers"),
        (lambda valid: {"location": np.nan * valid.location}, "no sensor is ever on"),
        (lambda valid: get_fields(valid[:, :2]), "of 2 modules, not 5"),
    ],
)
def test_bad_observations_are_refused_and_nothing_is_learned(recognizer, change, message):
    observations = survey_shape("die", 5)
    with pytest.raises(cortex.CortexError, match=message) as error_info:
        recognizer.learn("die", Observations(**get_fields(observations, **change(observations))))
    assert isinstance(error_info.value, ValueError)
    assert recognizer.names == list(NAMES)


def test_recognition_tolerates_missing_features_and_infinities(recognizer):
    observations = walk_shape("snowman", 2)[1]
    location = observations.location.copy()
    location[::5] = np.inf
    without_features = Observations(location, observations.frame, np.nan * observations.curvature)
    assert recognizer.recognize(without_features).name == "snowman"
