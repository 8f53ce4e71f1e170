"""A model that selects actions by value iteration over the points of one belief node."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.protocol import Array, PlainModel, Port, Source, View
from cortex.protocol.plain import ModuleMemory, PortRows

_OUTCOME_SLOTS = 8  # successor points stored per point and action
_UNTRIED_VALUE = -1e9  # the reward value of an action that was never tried
_REWARD, _EXPLORATION = 0, 1  # the two objectives, along the last axis of value arrays


class Motor(PlainModel):
    """Learns the outcomes and rewards of actions at each point of a belief node, and acts.

    Its sources are, in order, a level of one belief node, a reward (one float) and a terminal flag
    (one bit). While learning, it selects actions that lead to the least-tried transitions.
    Otherwise it maximises the expected discounted reward. Its ports are `action`, and `worth`,
    the value of the current point.

    Parameters
    ----------
    actions : int
        The number of discrete actions.
    discount : float, default 0.99
        The discount factor per step, in (0, 1).
    """

    model_name: ClassVar[str] = "belief-motor"

    actions: Annotated[int, Meta(ge=1, le=4096)]
    discount: Annotated[float, Meta(gt=0, lt=1)] = 0.99

    def reads(self, source: Source) -> Sequence[str]:
        is_belief_node = "point" in source.ports and "new" in source.ports
        return ["point", "new"] if is_belief_node else [source.port_name]

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        layout = [(source.port.kind, source.fan_in * source.port.width) for source in up]
        if layout != [("indices", 1), ("dense", 1), ("bits", 1)] or len(up[0].ports) < 2:
            raise ConfigError(
                "a motor's sources must be one belief node, one reward and one terminal flag; "
                f"got the port kinds and value counts {layout}"
            )
        return {"action": Port("codes", 1, self.actions), "worth": Port("dense")}

    def initial(self, sources: Sequence[Source], rng: np.random.Generator) -> PortRows:
        max_points = sources[0].port.size
        table_shape = (max_points, self.actions)
        return {
            "last": np.full(2, -1),  # the previous point and action
            "used": 0,  # the number of points observed
            "tries": np.zeros(table_shape),
            "rewards": np.zeros(table_shape),  # the mean immediate reward
            "outcomes": np.zeros((_OUTCOME_SLOTS, *table_shape), np.intp),  # successor points
            "counts": np.zeros((_OUTCOME_SLOTS, *table_shape)),  # of non-terminal outcomes
            "worth": np.zeros((max_points, 2)),  # each point's value, by objective
        }

    def clear(self, memory: ModuleMemory) -> None:
        memory["last"][:] = -1

    def commit(self, memory: ModuleMemory, view: View) -> PortRows:
        node_ports, *signals = view.read()
        point = node_ports["point"].item()
        reward, is_terminal = (next(iter(ports.values())).item() for ports in signals)
        if view.learn and point >= 0:
            memory["used"] = np.maximum(memory["used"], point + 1)
            if node_ports["new"].item():
                _erase_point(memory, point)
            _record_transition(memory, point, reward if np.isfinite(reward) else 0.0, is_terminal)
            self._update_point_values(memory)

        action_values = np.zeros(self.actions)
        point_value = 0.0
        if point >= 0:
            objective = _EXPLORATION if view.learn else _REWARD
            values = self._compute_action_values(memory, slice(point, point + 1))
            action_values = values[0, :, objective]
            point_value = memory["worth"][point, _REWARD]
        best_actions = np.flatnonzero(action_values == action_values.max())
        action = best_actions[0] if len(best_actions) == 1 else view.rng.choice(best_actions)
        memory["last"][:] = (point if view.learn and not is_terminal else -1), action
        return {"action": action, "worth": point_value}

    def _update_point_values(self, memory: ModuleMemory) -> None:
        """Run one sweep of value iteration."""
        observed_points = slice(int(memory["used"]))
        values = self._compute_action_values(memory, observed_points).max(axis=1)
        memory["worth"][observed_points] = np.where(values == _UNTRIED_VALUE, 0, values)

    def _compute_action_values(self, memory: ModuleMemory, points: slice) -> Array:
        """Return the values of all actions at `points`, of shape (points, actions, objectives)."""
        try_counts = memory["tries"][points]
        divisors = np.maximum(try_counts, 1)
        outcome_values = np.take(memory["worth"], memory["outcomes"][:, points], axis=0)
        outcome_values *= memory["counts"][:, points, :, None]
        values = outcome_values.sum(axis=0) * (self.discount / divisors)[..., None]
        values[..., _REWARD] += np.where(try_counts, memory["rewards"][points], _UNTRIED_VALUE)
        values[..., _EXPLORATION] += np.where(try_counts, 1 / divisors, 1 / (1 - self.discount))
        return values


def _erase_point(memory: ModuleMemory, point: int) -> None:
    """Remove the transitions from and to `point`, which now represents a different input."""
    memory["tries"][point] = memory["rewards"][point] = memory["counts"][:, point] = 0
    stale_counts = np.where(memory["outcomes"] == point, memory["counts"], 0)
    memory["counts"] -= stale_counts
    memory["tries"] -= stale_counts.sum(axis=0)


def _record_transition(memory: ModuleMemory, point: int, reward: float, is_terminal: bool) -> None:
    """Count that the previous point and action, if there are any, led to `point` and `reward`."""
    previous_point, action = memory["last"]
    if previous_point < 0:
        return
    try_counts = memory["tries"][previous_point]
    mean_rewards = memory["rewards"][previous_point]
    try_counts[action] += 1
    mean_rewards[action] += (reward - mean_rewards[action]) / try_counts[action]
    if is_terminal:
        return
    outcomes = memory["outcomes"][:, previous_point, action]
    counts = memory["counts"][:, previous_point, action]
    slot = np.where(outcomes == point, -1, counts).argmin()  # that of `point`, or else the rarest
    if outcomes[slot] != point:
        try_counts[action] -= counts[slot]
        outcomes[slot] = point
        counts[slot] = 0
    counts[slot] += 1
