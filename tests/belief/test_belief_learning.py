"""What a node learns: points, transitions and groups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex import CortexError, Input, Level, Network, Simulator, Subscription, belief, voting
from cortex.belief import Belief
from cortex.errors import StateError
from cortex.models.belief.state import view_progress


def make_node_simulator(symbol_count, **params):
    symbols = Input("symbols", (), "codes", size=symbol_count)
    return Simulator(Network(symbols, Level("node", Belief(**params))))


def get_point_state(sim, key):
    """Return the rows of the state entry `key` that belong to stored points."""
    state = sim.state("node")
    return state[key][0, : view_progress(state)["point_count"][0]]


def get_transition_matrix(sim):
    counts = get_point_state(sim, "moves")
    matrix = np.zeros((len(counts), len(counts)))
    rows = np.arange(len(counts))[:, None]
    np.add.at(matrix, (rows, get_point_state(sim, "successors")), counts)
    return matrix


def cluster_greedily(transitions, visit_counts, cluster_count):
    """Merge the two clusters of highest affinity until `cluster_count` remain."""
    points = range(len(visit_counts))
    clusters = [[point] for point in points]
    while len(clusters) > cluster_count:
        membership = np.array([np.isin(points, cluster) for cluster in clusters], float)
        cluster_visits = membership @ visit_counts
        affinity = membership @ (transitions + transitions.T) @ membership.T
        affinity /= np.outer(cluster_visits, cluster_visits)
        kept, absorbed = np.unravel_index(np.triu(affinity, 1).argmax(), affinity.shape)
        clusters[kept] += clusters.pop(absorbed)
    return clusters


@given(st.integers(0, 2**32))
def test_points_and_transitions_equal_direct_counting(seed):
    max_points, radius, starts = 12, 0.25, [0, 70]
    values = np.random.default_rng(seed).random((150, 2)).astype(np.float32)
    model = Belief(points=max_points, radius=radius, recycle=False)
    sim = Simulator(Network(Input("values", (2,), "dense"), Level("node", model)))
    actual_points = sim.run(values, starts=starts)["node"].point.ravel()

    values_by_point, expected_points = [], []
    transitions = np.zeros((max_points, max_points))
    for step, value in enumerate(values):
        means = [np.mean(assigned, axis=0) for assigned in values_by_point]
        distances = [np.linalg.norm(mean - value) for mean in means]
        if min(distances, default=np.inf) > radius and len(values_by_point) < max_points:
            values_by_point.append([])
            distances.append(0)
        point = np.argmin(distances)
        values_by_point[point].append(value)
        if step not in starts:
            transitions[expected_points[-1], point] += 1
        expected_points.append(point)

    assert actual_points.tolist() == expected_points
    means = [np.mean(assigned, axis=0) for assigned in values_by_point]
    np.testing.assert_allclose(get_point_state(sim, "patterns"), means, atol=1e-5)
    assert (get_transition_matrix(sim) == transitions[: len(means), : len(means)]).all()


@given(st.integers(0, 2**32), st.integers(2, 9))
def test_groups_equal_greedy_agglomeration(seed, group_count):
    rng = np.random.default_rng(seed)
    point_count = 30
    sim = make_node_simulator(point_count, points=point_count, groups=group_count, successors=4)
    sim.run(np.arange(point_count))
    state = sim.state("node")
    state["successors"][0] = rng.integers(point_count, size=(point_count, 4))
    state["successors"][0, :, 0] = np.roll(np.arange(point_count), 1)
    state["moves"][0] = rng.uniform(1, 50, (point_count, 4))
    state["visits"][0, :point_count] = rng.integers(1, 200, point_count)
    state["group"][:] = 0
    view_progress(state)["learning_step_count"] = 1000  # so that the next step regroups
    sim.set_state("node", state)
    sim.run([0], starts=[0])

    groups = get_point_state(sim, "group")
    actual = {frozenset(np.flatnonzero(groups == group).tolist()) for group in set(groups)}
    transitions = get_transition_matrix(sim)
    expected = cluster_greedily(transitions, get_point_state(sim, "visits"), group_count)
    score = sum(transitions[rows][:, rows].sum() / transitions[rows].sum() for rows in expected)
    if score < 1.1:  # less than 10% above the score of the single group, which is then kept
        expected = [range(point_count)]
    assert actual == set(map(frozenset, expected))


def test_cohesion_finds_number_of_causes_without_episode_starts():
    rng = np.random.default_rng(0)
    causes = rng.integers(5, size=60).repeat(50)
    sim = make_node_simulator(30, groups=20, cohesion=0.2)
    groups = sim.run(causes * 6 + rng.integers(6, size=len(causes)))["node"].cause.ravel()
    assert sim.summary()["node"] == {"points": 30, "groups": 5}
    assert len(set(zip(causes[-1500:], groups[-1500:], strict=True))) == 5


def test_full_node_recycles_only_unused_points():
    sim = make_node_simulator(20, points=8)
    sim.run(np.tile(np.arange(8), 20))
    symbols = [0, 1, 2, 3, 10, 11, 12, 13]
    points = sim.run(np.tile(symbols, 100))["node"].point.ravel()
    assert sorted(get_point_state(sim, "patterns").argmax(axis=1)) == symbols
    assert points[-7:-4].tolist() == [1, 2, 3]
    assert len(set(points[-8:])) == 8


def test_routes_predict_direction_of_oscillation():
    symbols = np.tile([0, 1, 2, 3, 4, 3, 2, 1], 30)

    def compute_min_probability(routes):
        forecasts = make_node_simulator(5, routes=routes).run(symbols)["node"].expected[-8:, 0]
        return forecasts[np.arange(8), symbols[-8:]].min()

    assert compute_min_probability(routes=0) < 0.55
    assert compute_min_probability(routes=32) > 0.9


def test_node_without_input_infers_cause_from_votes():
    model = Belief(groups=3, attention="attention")
    level = Level("node", model, (1, 2), "symbols", votes=1, also=(Subscription("attention"),))
    inputs = [Input("symbols", (2,), "codes", size=6), Input("attention", (2,))]
    sim = Simulator(Network(inputs, level))
    rng = np.random.default_rng(0)
    causes = rng.integers(3, size=60).repeat(10)
    symbols = np.stack([causes, 2 - causes], axis=1) * 2 + rng.integers(2, size=(600, 2))
    train_inputs = {"symbols": symbols, "attention": np.ones((600, 2), bool)}
    sim.run(train_inputs, starts=np.arange(0, 600, 10))

    test_inputs = {"symbols": [[0, 4], [2, 2], [4, 0]], "attention": np.ones((3, 2), bool)}
    unmasked = sim.run(test_inputs, learn=False, starts=[0, 1, 2])["node"]
    test_inputs["attention"][:, 1] = False
    masked = sim.run(test_inputs, learn=False, starts=[0, 1, 2])["node"]
    assert (masked.favourite[:, 1] == -1).all()
    assert sorted(masked.cause[:, 1, 0]) == [0, 1, 2]
    assert (masked.cause == unmasked.cause).all()
    assert voting.links(sim, "node").passes.sum() == 6


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("group", 99),
        ("progress", 10**6),
        ("routes", 77),
        ("patterns", np.nan),
        ("visits", -5),
        ("moves", 7),
        ("ahead", 3),
    ],
)
def test_invalid_state_error_names_key_and_value(key, value):
    sim = make_node_simulator(4)
    sim.run([0, 1, 2])
    with pytest.raises(StateError, match=f'level "node": invalid belief state "{key}": .* {value}'):
        sim.set_state("node", {key: np.full_like(sim.state("node")[key], value)})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: belief.hierarchy(groups=[4, 4]), "lists 2 values"),
        (lambda: belief.hierarchy(sigma=0), "sigma cannot be 0"),
        (lambda: belief.hierarchy(grups=4), 'did you mean "groups"'),
        (lambda: belief.hierarchy(generative=False), "no top-down messages"),
        (lambda: make_node_simulator(4, attention="mask"), "does not subscribe"),
        (lambda: make_node_simulator(4, labels="symbols"), "no bottom-up source other than"),
        (lambda: Network(Input("bits", (2,)), Level("node", Belief(), lateral=1)), "no lateral"),
        (lambda: Simulator(belief.hierarchy((2048, 2048), points=2**22)), "memory"),
    ],
)
def test_invalid_network_is_rejected(build, message):
    with pytest.raises(CortexError, match=message):
        build()
