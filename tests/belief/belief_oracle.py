"""Inference in a hierarchy of belief nodes, in NumPy that is vectorised over each level.

It is also the baseline of examples/belief/speed.py, so it skips what the kernel skips: unused
points, and the negligible entries of distributions. Flat indices run over all nodes of a level.
"""

from typing import NamedTuple

import numpy as np

from cortex.kernels.belief import MAX_POINTS
from cortex.models.belief.state import view_progress

BOTTOM_UP_TRACK, TOP_DOWN_TRACK = 0, 1
TEMPORAL_CUTOFF, STATIC_CUTOFF = 1e-3, 1e-10
MIN_BIAS = 1e-12
MAX_COST = 40  # from here on, a likelihood is 0
PREDECESSOR_MODULUS = 512  # a route key holds the previous point modulo this


class SparseDistributions(NamedTuple):
    points: np.ndarray  # flat indices
    nodes: np.ndarray
    probabilities: np.ndarray
    masses: np.ndarray  # by node, before normalisation


class ChainState(NamedTuple):
    forecast: np.ndarray  # (nodes, points)
    mass: np.ndarray  # (nodes, 1)
    previous_best_points: np.ndarray  # (nodes,)


def sparsify(weights, cutoff):
    """Keep the weights above `cutoff` times their row's maximum, and normalise each row."""
    points = np.flatnonzero(weights > cutoff * weights.max(axis=1, keepdims=True))
    nodes = points // weights.shape[1]
    kept_weights = weights.ravel()[points]
    masses = np.bincount(nodes, kept_weights, len(weights))
    return SparseDistributions(points, nodes, kept_weights / masses[nodes], masses)


def scatter_add(flat_indices, weights, shape):
    sums = np.bincount(flat_indices.ravel(), weights.ravel(), np.prod(shape))
    return sums.astype(np.float32).reshape(shape)


class LevelOracle:
    """One level of a simulator, with learning disabled."""

    def __init__(self, sim, level):
        state = sim.state(level.name)
        link = sim.network.subscriptions[level.name][0]
        self.model = level.model
        self.has_parent = level.top_down
        self.fields = link.wiring.build_table(np.arange(level.modules))
        self.source_width = link.source.port.width
        self.cutoff = TEMPORAL_CUTOFF if self.model.temporal else STATIC_CUTOFF
        self.node_count = level.modules
        self.point_count = int(view_progress(state)["point_count"].max())
        self.point_shape = (self.node_count, self.point_count)
        self.group_shape = (self.node_count, self.model.groups)
        self.load_points(state)
        self.load_transitions(state)
        self.reset_episode()

    def load_points(self, state):
        used = np.s_[:, : self.point_count]
        self.patterns = np.ascontiguousarray(state["patterns"][used])
        visit_counts = state["visits"][used]
        squared_norms = (self.patterns**2).sum(axis=2)
        self.base_costs = np.where(visit_counts, squared_norms, np.inf).astype(np.float32)
        group_offsets = np.arange(self.node_count)[:, None] * self.model.groups
        self.point_groups = state["group"][used] + group_offsets
        group_visits = scatter_add(self.point_groups, visit_counts, self.group_shape)
        nonempty_counts = (group_visits > 0).sum(axis=1, keepdims=True)
        priors = visit_counts / np.maximum(group_visits.take(self.point_groups), 1)
        self.priors = (priors / nonempty_counts).astype(np.float32)
        self.has_children = state["names"].size > 0
        if self.has_children:
            table_indices = np.arange(self.fields.size).reshape(self.node_count, 1, -1)
            child_groups = state["names"][used] + table_indices * (self.source_width + 1)
            self.child_groups = child_groups.reshape(self.node_count * self.point_count, -1)
            self.child_group_columns = self.child_groups.T.copy()

    def load_transitions(self, state):
        def get_point_rows(key):
            return state[key][:, : self.point_count].reshape(self.node_count * self.point_count, -1)

        node_offsets = (np.arange(self.node_count) * self.point_count).repeat(self.point_count)
        counts = get_point_rows("moves")
        self.transition_probabilities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        self.has_transitions = counts.any(axis=1)
        self.successors = get_point_rows("successors").clip(0) + node_offsets[:, None]
        self.route_counts = get_point_rows("passes")
        self.route_predecessors, route_successors = np.divmod(get_point_rows("routes"), MAX_POINTS)
        self.route_successors = route_successors + node_offsets[:, None]

    def reset_episode(self):
        empty_chain = ChainState(
            np.zeros(self.point_shape, np.float32),
            np.zeros((self.node_count, 1), np.float32),
            np.full(self.node_count, -1),
        )
        self.chains = [empty_chain, empty_chain]
        self.child_messages = None

    def run_step(self, source_values, parent):
        """Return the ports. `source_values` is (units, width); `parent` is a level, or None."""
        self.compute_likelihoods(source_values[self.fields])
        posterior = sparsify(self.compute_forecast(BOTTOM_UP_TRACK) * self.likelihoods, self.cutoff)
        ports = {"evidence": self.sum_by_group(posterior), "posterior_mass": posterior.masses}
        ports["belief"] = ports["evidence"]
        track = TOP_DOWN_TRACK if self.has_parent else BOTTOM_UP_TRACK
        forecast = self.compute_forecast(track)
        if self.has_parent:
            self.advance_chain(BOTTOM_UP_TRACK, posterior)
            if parent.child_messages is not None:
                biases = self.compute_group_biases(parent.child_messages, parent.fields.ravel())
                forecast *= biases.take(self.point_groups)
            posterior = sparsify(forecast * self.likelihoods, self.cutoff)
            ports["belief"] = self.sum_by_group(posterior)
        if self.model.generative and not self.has_children:
            ports["expected"] = self.compute_mean_patterns(sparsify(forecast, TEMPORAL_CUTOFF))
            ports["imagined"] = self.compute_mean_patterns(posterior)
        self.advance_chain(track, posterior)
        if self.model.generative and self.has_children:
            self.child_messages = self.compute_child_messages(posterior, track)
        return ports

    def compute_likelihoods(self, inputs):
        if self.has_children:
            width, noise = self.source_width, self.model.noise
            self.child_likelihoods = np.full((*self.fields.shape, width + 1), 1 / width, np.float32)
            self.child_likelihoods[..., :-1] = noise / width + (1 - noise) * inputs
            logs = np.log(self.child_likelihoods).take(self.child_group_columns).sum(axis=0)
            costs = self.base_costs - logs.reshape(self.point_shape)
        else:
            dot_products = (self.patterns @ inputs.reshape(len(inputs), -1, 1))[..., 0]
            costs = (self.base_costs - 2 * dot_products) * np.float32(self.model.sigma**-2)
        costs -= costs.min(axis=1, keepdims=True)
        self.likelihoods = np.exp(-np.minimum(costs, MAX_COST)) * (costs < MAX_COST)

    def compute_forecast(self, track):
        chain = self.chains[track]
        chain_weight = 1 - self.model.floor
        return chain_weight * chain.forecast + (1 - chain_weight * chain.mass) * self.priors

    def compute_group_biases(self, messages, receivers):
        """`messages` is (count, groups), and `receivers` holds the node that gets each."""
        group_count = self.model.groups
        flat_groups = receivers[:, None] * group_count + np.arange(group_count)
        if not self.model.temporal:
            logs = scatter_add(flat_groups, np.log(messages), self.group_shape)
            return np.exp(logs - logs.max(axis=1, keepdims=True)).clip(MIN_BIAS)
        message_counts = np.bincount(receivers).astype(np.float32)[:, None]
        parent_forecast = scatter_add(flat_groups, messages, self.group_shape) / message_counts
        chain = self.chains[TOP_DOWN_TRACK]
        chain_weight = (1 - self.model.floor) * chain.mass
        chain_forecast = self.sum_by_group(sparsify(chain.forecast, self.cutoff))
        node_forecast = chain_weight * chain_forecast + (1 - chain_weight) / group_count
        return 1 - self.model.guidance + self.model.guidance * parent_forecast / node_forecast

    def sum_by_group(self, distributions):
        groups = self.point_groups.take(distributions.points)
        return scatter_add(groups, distributions.probabilities, self.group_shape)

    def compute_mean_patterns(self, distributions):
        weights = np.zeros(self.point_shape, np.float32)
        weights.put(distributions.points, distributions.probabilities)
        return (weights[:, None] @ self.patterns)[:, 0]

    def advance_chain(self, track, distributions):
        if not self.model.temporal:
            return
        points, nodes, probabilities, _ = distributions
        previous = self.chains[track].previous_best_points[nodes, None]
        predecessors = np.where(previous < 0, -1, previous % PREDECESSOR_MODULUS)
        route_counts = self.route_counts[points] * (self.route_predecessors[points] == predecessors)
        scales = (probabilities / (1 + route_counts.sum(axis=1)))[:, None]
        targets = np.hstack([self.route_successors[points], self.successors[points]])
        weights = scales * np.hstack([route_counts, self.transition_probabilities[points]])
        order = np.lexsort((-probabilities, nodes))
        best_entries = order[np.searchsorted(nodes, np.arange(self.node_count))]
        self.chains[track] = ChainState(
            scatter_add(targets, weights, self.point_shape),
            scatter_add(nodes, probabilities * self.has_transitions[points], (self.node_count, 1)),
            points[best_entries] % self.point_count,
        )

    def compute_child_messages(self, distributions, track):
        smoothing = np.full((self.node_count, 1, 1), self.model.noise, np.float32)
        if self.model.temporal:
            chain = self.chains[track]
            distributions = sparsify(chain.forecast, self.cutoff)
            missing_mass = 1 - chain.mass[..., None]
            smoothing = np.maximum(smoothing, np.maximum(self.model.floor, missing_mass))
        child_groups = self.child_groups[distributions.points]
        probabilities = distributions.probabilities.repeat(child_groups.shape[1])
        sums = scatter_add(child_groups, probabilities, self.child_likelihoods.shape)
        if not self.model.temporal:
            sums /= self.child_likelihoods
            sums /= sums.sum(axis=2, keepdims=True)
        sums *= 1 - smoothing
        messages = sums[..., :-1] + (smoothing + sums[..., -1:]) / self.source_width
        return messages.reshape(-1, self.source_width)


class HierarchyOracle:
    def __init__(self, sim):
        self.levels = {level.name: LevelOracle(sim, level) for level in sim.network.levels}

    def run_frames(self, frames, starts=()):
        """Yield each step's ports, by level name."""
        levels = list(self.levels.values())
        parents = [*levels[1:], None]
        starts = {0, *starts}
        for step, frame in enumerate(frames):
            if step in starts:
                for level in levels:
                    level.reset_episode()
            source_values = frame.reshape(-1, 1).astype(np.float32)
            outputs = {}
            for name, level, parent in zip(self.levels, levels, parents, strict=True):
                outputs[name] = level.run_step(source_values, parent)
                source_values = outputs[name]["evidence"]
            yield outputs
