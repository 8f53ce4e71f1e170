"""Hierarchies of feature macs under an episodic top, on views of the built-in photographs."""

from itertools import islice

import numpy as np
import pytest
from sparsey_inputs import make_random_frames

import cortex
from cortex import sparsey
from cortex.encoders.oriented_edges import OrientedEdges
from cortex.errors import ConfigError, InputError

VIEW_COUNT = 150
GRIDS = [(8, 8), (4, 4), (1, 1)]


def encode_images(images):
    return np.array([OrientedEdges()(image) for image in images])


def create_simulator(sample_frames, actors=0, **options):
    network = sparsey.hierarchy((32, 32), grids=GRIDS, capacity=1024, width=8, **options)
    sim = cortex.Simulator(network, actors)
    sparsey.run_critical_period(sim, sample_frames)
    return sim


def learn_frames(sim, frames):
    index = sparsey.MomentIndex()
    index.add(sim.run(frames)["L3"].codes, "views")
    return index


@pytest.fixture(scope="module")
def sample_frames():
    return encode_images(islice(sparsey.sample_photographs((64, 64), seed=1), 512))


@pytest.fixture(scope="module")
def images():
    views = sparsey.sample_photographs((65, 65))
    return np.array(list(islice((view for view in views if view.std() > 15), VIEW_COUNT)))


@pytest.fixture(scope="module")
def frames(images):
    return encode_images(images[:, :64, :64])


@pytest.mark.parametrize("has_feedback", [False, True])
def test_the_top_finds_changed_views_and_rejects_others(
    sample_frames, images, frames, has_feedback
):
    sim = create_simulator(sample_frames, lateral=has_feedback, top_down=has_feedback)
    index = learn_frames(sim, frames)
    views = images[:, :64, :64]
    noisy = (views + np.random.default_rng(0).normal(0, 4, views.shape)).clip(0, 255)
    for changed in (noisy, views * 0.7, images[:, 1:, :64]):
        matches = index.query(sim, encode_images(changed.astype(np.uint8)))
        assert ((matches.frame == np.arange(VIEW_COUNT)) & matches.is_known).mean() > 0.97
    assert index.query(sim, encode_images(views[:, ::-1])).is_known.mean() < 0.05


@pytest.mark.parametrize("options", [{"lateral": True}, {"top_down": True}])
def test_the_following_frames_are_recalled(sample_frames, frames, options):
    sim = create_simulator(sample_frames, **options)
    index = learn_frames(sim, frames)
    recaller = sparsey.Recaller(sim)
    np.testing.assert_array_equal(recaller.recall(frames[20], 9), frames[20:29])
    moment = index.query(sim, frames[[20]]).moment[0]
    np.testing.assert_array_equal(
        recaller.decode("L3", index.get_following_codes(moment)), frames[21:29]
    )
    assert not len(recaller.decode("L3", index.get_following_codes(VIEW_COUNT - 1)))


def test_recall_continues_past_a_repeated_frame():
    frames = make_random_frames(5, 16, 16)
    sim = cortex.Simulator(sparsey.hierarchy((16, 16), 2, lateral=True, capacity=64))
    sim.run(frames[[0, 1, 1, 1, 2, 3, 4]])
    np.testing.assert_array_equal(sparsey.Recaller(sim).recall(frames[0], 5), frames)


def test_similar_consecutive_frames_do_not_leak_into_other_frames():
    scenes = make_random_frames(20, 32, 32, density=0.05).repeat(25, axis=0)
    frames = scenes | make_random_frames(500, 32, 32, density=0.01, seed=1)
    sim = cortex.Simulator(sparsey.hierarchy((32, 32), 1, grids=[(1, 1)], capacity=2048))
    codes = sim.run(frames)["L1"].codes
    decoded = sparsey.Recaller(sim).decode("L1", codes)
    assert (decoded & ~frames).sum() < 0.02 * frames.sum()


def test_a_top_without_a_second_source_decodes_through_its_bottom_up_weights():
    frames = make_random_frames(10, 16, 16)
    sim = cortex.Simulator(sparsey.hierarchy((16, 16), 1, grids=[(1, 1)], capacity=64))
    codes = sim.run(frames)["L1"].codes
    np.testing.assert_array_equal(sparsey.Recaller(sim).decode("L1", codes), frames)


def test_a_critical_period_stores_inputs_and_nothing_changes_them_later(sample_frames, frames):
    sim = create_simulator(sample_frames)
    assert sim.steps == 0
    assert sim.summary()["L3"]["new_codes"] == 0
    trained = {level: sim.state(level) for level in ("L1", "L2")}
    assert (trained["L1"]["stored"] == 256).all()
    first_cell = trained["L1"]["up"][0, :, 0] & 1
    fields = sample_frames[:, :4, :4].reshape(len(sample_frames), -1)
    np.testing.assert_array_equal(first_cell, fields[fields.any(axis=1)][0])

    codes = sim.run(frames)["L1"].codes
    for level, state in trained.items():
        np.testing.assert_array_equal(sim.state(level)["up"], state["up"])
    decoded = sparsey.Recaller(sim).decode("L1", codes[:20])
    assert 2 * (decoded & frames[:20]).sum() / (decoded.sum() + frames[:20].sum()) > 0.6


def test_a_critical_period_needs_frames_and_step_0(frames):
    with pytest.raises(InputError, match="at least one frame"):
        create_simulator([])
    sim = create_simulator(frames[:1])
    sim.run(frames[:1])
    with pytest.raises(ConfigError, match="must precede step 0"):
        sparsey.run_critical_period(sim, frames)


@pytest.mark.usefixtures("ray_instance")
def test_actors_give_the_same_results_and_report_a_full_top(sample_frames):
    frames = make_random_frames(1030, 32, 32, 8, density=0.02)
    digests = []
    for actors in (0, 2):
        with create_simulator(sample_frames[:64], actors) as sim:
            with pytest.warns(sparsey.FullLevelWarning, match="capacity=1,024"):
                sim.run(frames, record=[])
            with pytest.warns(sparsey.FullLevelWarning):
                assert sim.summary()["L3"]["dropped"] == 6
            digests.append(sim.digest)
    assert digests[0] == digests[1]


def test_the_monitor_projects_the_time_to_capacity():
    monitor = sparsey.Monitor(cortex.Simulator(sparsey.hierarchy((16, 16), 2, capacity=100)))
    monitor.run(make_random_frames(30, 16, 16))
    table = monitor.table()
    assert table.loc["L2", ["codes", "steps_to_capacity", "fidelity_chosen"]].tolist() == [
        30,
        70,
        1,
    ]
    assert table.frozen.tolist() == [1, 0]


def test_capacity_cannot_be_combined_with_parameters_of_sparsey():
    with pytest.raises(ConfigError, match="k selects Sparsey macs"):
        sparsey.hierarchy(capacity=100, k=32)


def count_state_bytes(network):
    return sum(
        level.modules * level.model.state_bytes(network.get_sources(level))
        for level in network.levels
    )


@pytest.mark.parametrize("levels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("options", [{}, {"overlap": 1}, {"lateral": True}, {"top_down": True}])
def test_the_default_capacity_limits_the_state_of_a_large_hierarchy(levels, options):
    default = sparsey.hierarchy((2048, 2048), levels, **options)
    explicit = sparsey.hierarchy((2048, 2048), levels, q=16, k=16, **options)
    assert isinstance(default.levels[-1].model, sparsey.EpisodicSparsey)
    assert {type(level.model) for level in explicit.levels} == {sparsey.Sparsey}
    assert count_state_bytes(default) < 4 * count_state_bytes(explicit)


def test_the_default_hierarchy_finds_noisy_frames_without_a_critical_period():
    frames = make_random_frames(300, 32, 32)
    sim = cortex.Simulator(sparsey.hierarchy((32, 32)))
    index = learn_frames(sim, frames)
    matches = index.query(sim, frames ^ make_random_frames(300, 32, 32, density=0.01, seed=1))
    assert (matches.frame == np.arange(300)).all()
    assert matches.is_known.mean() > 0.95
    assert not index.query(sim, make_random_frames(100, 32, 32, seed=2)).is_known.any()
