"""Voting macs: the kernel against a NumPy oracle, and identical results on every placement."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex import Input, Level, Network, Simulator, Subscription, voting
from cortex.sparsey import Sparsey, VotingSparsey


def make_scene(steps, seed=0, macs=3, noise=0.08):
    """Return frames and labels. Each 8x8 patch is a noisy view of one of six objects, or empty."""
    views = np.random.default_rng(0).random((6, 8, 8 * macs)) < 0.25
    rng = np.random.default_rng(seed)
    labels = rng.integers(6, size=steps)
    frames = views[labels] ^ (rng.random((steps, 8, 8 * macs)) < noise)
    return frames & np.repeat(rng.random((steps, 1, macs)) > 0.1, 8, axis=2), labels


def build_network(macs=3, has_upper_level=False, **params):
    model = VotingSparsey(**{"k": 64, "stored_codes": 32, "familiar": 0.7, **params})
    levels = [Level("L1", model, (1, macs), votes=macs), Level("L2", Sparsey())]
    return Network(Input("pixels", (8, 8 * macs)), levels if has_upper_level else levels[:1])


def compute_expected_evidence(model, state, mac, patch):
    weights = np.unpackbits(state["up"][mac].view(np.uint8), axis=1, bitorder="little")
    cells = state["stored_codes"][mac, : state["stored"][mac]] * model.q + np.arange(model.q)
    fits = weights[patch.ravel()].mean(axis=0)[cells].mean(axis=1)
    best_fit = fits.max()
    odds = np.maximum(1 - (best_fit - fits) / (8 * model.spread * (1.02 - best_fit)), 0) ** 8
    return odds / odds.sum() * min(best_fit / model.trust, 1) ** 6


def compute_expected_scores(model, state, links, mac):
    evidence, (agreement, chance) = state["evidence"], state["records"][mac].T
    sender_weights = np.clip(((agreement + 0.04) / (chance + 0.02) - 1.1) / 0.3, 0, 1)
    ballots = evidence / np.maximum(evidence.sum(axis=1, keepdims=True), 1)
    votes = np.zeros_like(ballots)
    for link in links[links.passes & (links.module == mac)].itertuples():
        votes[link.sender, link.unit] += ballots[link.sender, link.sender_unit] * link.strength
    votes[mac] = ballots[mac]
    mantissa, exponent = np.frexp(1 + np.minimum(votes, 1) / model.doubt)
    return sender_weights @ (exponent + 2 * mantissa - 2)


@given(st.integers(1, 2**32), st.sampled_from([0.2, 1.0]))
def test_kernel_equals_oracle(seed, spread):
    network = build_network(candidates=32, discount_load=False, spread=spread, trust=0.8)
    sim = Simulator(network)
    model = network.levels[0].model
    sim.run(make_scene(80, seed)[0])
    [frame], _ = make_scene(1, seed + 1, noise=0.2)
    result = sim.step(frame, learn=False)["L1"]
    state = sim.state("L1")
    for mac, patch in enumerate(np.split(frame, 3, axis=1)):
        evidence = state["evidence"][mac]
        if patch.any():
            expected = compute_expected_evidence(model, state, mac, patch)
            np.testing.assert_allclose(evidence[: len(expected)], expected, atol=0.01)
        assert result.own_id[mac] == (evidence.argmax() if patch.any() else -1)
        scores = compute_expected_scores(model, state, voting.links(sim, "L1"), mac)
        if scores.any():
            assert scores[result.code_id[mac]] > scores.max() - 1e-3
            assert (result.codes[mac] == state["stored_codes"][mac, result.code_id[mac]]).all()


def measure_accuracy(sim, port, noise):
    (clean, clean_labels) = make_scene(200, 2)
    (noisy, noisy_labels) = make_scene(300, 3, noise=noise)
    names = sim.run(clean, learn=False)["L1"].own_id
    ids = sim.run(noisy, learn=False)["L1"].ports[port]
    pairs = zip(names.T, ids.T, strict=True)
    return np.mean(
        [voting.accuracy(voting.majority_names(a, clean_labels), b, noisy_labels) for a, b in pairs]
    )


def test_votes_correct_noisy_and_inactive_macs():
    sim = Simulator(build_network())
    unlinked = Simulator(build_network(voting={"mode": "none"}))
    for simulator in (sim, unlinked):
        simulator.run(make_scene(400, 1)[0])
    assert measure_accuracy(sim, "code_id", 0.25) > measure_accuracy(sim, "own_id", 0.25) + 0.1
    assert measure_accuracy(unlinked, "code_id", 0.25) == measure_accuracy(sim, "own_id", 0.25)


def test_inactive_mac_stays_inactive_without_fill_in():
    frames, _ = make_scene(200)
    is_inactive = ~frames.reshape(200, 8, 3, 8).any(axis=(1, 3))
    assert (
        (Simulator(build_network(fill_in=False)).run(frames)["L1"].code_id < 0) == is_inactive
    ).all()


def test_evidence_is_retained_but_not_added_again():
    sim = Simulator(build_network(retain=1))
    frames, _ = make_scene(100)
    sim.run(frames, starts=range(100))
    sim.reset()
    first = sim.step(frames[0], learn=False)["L1"].code_id
    first_evidence = sim.state("L1")["evidence"]
    later = sim.run(np.zeros_like(frames[:5]), learn=False)["L1"].code_id
    assert (
        first_evidence.any()
        and (sim.state("L1")["evidence"] == first_evidence).all()
        and (later == first).all()
    )


def test_levels_with_different_ballot_widths_exchange_votes():
    frames, _ = make_scene(200, macs=2)
    inputs = [Input(name, (8, 8)) for name in ("left", "right")]
    left_level = Level(
        "a",
        VotingSparsey(candidates=4, stored_codes=20),
        source="left",
        also=Subscription("b", "vote"),
    )
    right_level = Level("b", VotingSparsey(q=4, k=99, stored_codes=20), source="right")
    sim = Simulator(Network(inputs, [left_level, right_level]))
    sim.run({"left": frames[..., :8], "right": frames[..., 8:]})
    result = sim.run({"left": frames[..., :8] & False, "right": frames[..., 8:]}, learn=False)
    is_active = result["a"].code_id[:, 0] >= 0
    has_input = frames[..., 8:].any(axis=(1, 2))
    assert is_active[has_input].mean() > 0.95 and not is_active[~has_input].any()


@pytest.mark.usefixtures("ray_instance")
def test_links_are_identical_across_placements_and_after_load(tmp_path):
    network = build_network(has_upper_level=True, retain=0.5)
    (frames, _) = make_scene(160)
    local = Simulator(network)
    local.run(frames, starts=range(0, 160, 7))
    assert local.summary()["L1"]["outvoted"] > 0.05
    with Simulator(network, actors="per-module") as distributed:
        distributed.run(frames[:30], starts=range(0, 30, 7))
        distributed.save(tmp_path)
    with Simulator.load(tmp_path, actors=2) as resumed:
        resumed.run(frames[30:], starts=range(5, 130, 7))
        assert resumed.digest == local.digest
        assert voting.links(resumed, "L1").equals(voting.links(local, "L1"))


@pytest.mark.usefixtures("ray_instance")
def test_ensemble_predictions_are_identical_on_actors():
    frames, _ = make_scene(90)
    views = dict(enumerate(frames.reshape(90, 8, 3, 8).transpose(2, 0, 1, 3).reshape(3, 90, 64)))
    local, remote = (
        voting.Ensemble(actors=actor_count).fit(views).predict(views) for actor_count in (0, 2)
    )
    assert all((local[name] == remote[name]).all() for name in views)
