"""Novelty, saturation and fidelity of each level of macs, over intervals of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Record
from cortex.errors import ConfigError
from cortex.models.sparsey import FeatureSparsey
from cortex.models.sparsey.base import MacModel
from cortex.models.sparsey.group import COUNTER_NAMES, view_counters
from cortex.protocol import Array, NonNegativeInt, PositiveInt, UnitInterval
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator
from cortex.simulator.arguments import Frames, Learn, make_batch
from cortex.sparsey.levels import get_mac_model
from cortex.sparsey.probe import Probe, RecordedSteps

if TYPE_CHECKING:
    import pandas as pd

_WINDOW_STEPS = 4096  # steps recorded at once


class _LevelSnapshot(NamedTuple):
    step: int
    counters: Array  # structured, (macs,)
    usage: Array  # (resources, macs): set bottom-up weights, stored codes, or both
    limits: Array  # (resources, macs): the usage at which a mac freezes


class Monitor:
    """Steps a simulator and measures its levels of macs.

    To measure fidelity it keeps every input that the probed macs store, so all of the simulator's
    learning steps must go through `run`.

    Parameters
    ----------
    sim : Simulator
        A simulator with at least one level of macs.
    probes : int, default 4
        Macs in each level, chosen at random, whose fidelity is measured.
    samples : int, default 100
        Approximate number of steps that each `run` samples from each probed mac.
    tolerances : sequence of float, default (0.9,)
        An input is unmatched at a tolerance if its match with every earlier stored input is lower.
    """

    def __init__(
        self,
        sim: Simulator,
        probes: int = 4,
        samples: int = 100,
        tolerances: Sequence[float] = (0.9,),
    ) -> None:
        self.sim = sim
        self.samples = validate_argument("samples", samples, PositiveInt)
        self.tolerances = validate_argument("tolerances", tolerances, tuple[UnitInterval, ...])
        names = [level.name for level in sim.network.levels if isinstance(level.model, MacModel)]
        if not names:
            raise ConfigError("the network has no level of macs")
        self._rng = np.random.default_rng(sim.network.seed)
        self._probes: list[Probe] = []
        for name in names:
            if isinstance(sim.network.get_level(name).model, FeatureSparsey):
                continue  # their codes do not identify stored inputs
            mac_count = sim.network.get_level(name).modules
            count = min(validate_argument("probes", probes, NonNegativeInt), mac_count)
            chosen = self._rng.choice(mac_count, count, replace=False)
            self._probes += [Probe(sim.network, name, int(mac)) for mac in chosen]
        recorded_units: dict[str, set[int]] = {}
        for probe in self._probes:
            recorded_units.setdefault(probe.level, set()).add(probe.mac)
            for source, units in probe.fields:
                recorded_units.setdefault(source.name, set()).update(units)
        self._recorded_units = {
            name: sorted(recorded_units[name])
            for name in recorded_units
            if name in sim.network.index
        }
        self._snapshots = {name: self._take_snapshot(name) for name in names}

    def run(self, frames: Frames, learn: Learn = True, starts: ArrayLike = ()) -> None:
        """Step the simulator, as `Simulator.run` does, without returning outputs.

        Parameters
        ----------
        frames : array of shape (steps, *frame_shape), or a dict of them by input name
            The input.
        learn : bool or sequence of str, default True
            Whether to learn, or the names of the levels that learn.
        starts : int array, default ()
            Indices of the frames that begin an episode.
        """
        network = self.sim.network
        batch = make_batch(network, frames, starts)
        is_episode_start = np.zeros(len(batch), bool)
        is_episode_start[np.asarray(starts, np.int64)] = True
        records = [
            Record(name, tuple(units)) for name, units in self._recorded_units.items() if units
        ]
        frame_shapes = {source.name: source.frame_shape for source in network.inputs}
        for first in range(0, len(batch), _WINDOW_STEPS):
            rows = slice(first, first + _WINDOW_STEPS)
            is_episode_start[first] |= self.sim.age == 0
            inputs = {
                name: batch.frames[name][rows].reshape(-1, *shape)
                for name, shape in frame_shapes.items()
            }
            result = self.sim.run(inputs, learn, records, np.flatnonzero(is_episode_start[rows]))
            recorded_steps = RecordedSteps(network, inputs, result, self._recorded_units)
            for probe in self._probes:
                probe.observe_steps(
                    recorded_steps, is_episode_start[rows], self._rng, self.samples / len(batch)
                )

    def table(self) -> pd.DataFrame:
        """Return the measurements of the steps since the previous call.

        Returns
        -------
        pandas.DataFrame
            One row for each level, with the columns step, active, novel_per_choice,
            novel_per_frame, new_per_frame, codes, saturation, frozen, steps_to_capacity,
            fidelity_nearest, fidelity_chosen, and unmatched_T for each tolerance T. docs/sparsey.md
            defines them.
        """
        import pandas as pd

        rows = {}
        for name, previous in self._snapshots.items():
            self._snapshots[name] = current = self._take_snapshot(name)
            probes = [probe for probe in self._probes if probe.level == name]
            rows[name] = self._compute_rates(name, previous, current) | self._collect_fidelity(
                probes, current
            )
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("level")

    def _take_snapshot(self, level: str) -> _LevelSnapshot:
        state: dict[str, Any] = self.sim.state(level)
        usage, limits = get_mac_model(self.sim.network, level).get_usage(state)
        return _LevelSnapshot(self.sim.steps, view_counters(state["counts"]), usage, limits)

    def _compute_rates(
        self, level: str, previous: _LevelSnapshot, current: _LevelSnapshot
    ) -> dict[str, float]:
        step_count = current.step - previous.step
        mac_count = len(current.counters)
        mac_steps = step_count * mac_count
        counts = {
            name: int((current.counters[name] - previous.counters[name]).sum())
            for name in COUNTER_NAMES
        }
        free, growth = current.limits - current.usage, current.usage - previous.usage
        remaining_steps = np.full(free.shape, np.inf)
        np.divide(free * max(step_count, 1), growth, remaining_steps, where=growth > 0)
        steps_to_freeze = np.where(free > 0, remaining_steps, 0).min(axis=0)
        summary = self.sim.summary()[level]
        return {
            "step": current.step,
            "active": _divide_or_nan(counts["active"], mac_steps),
            "novel_per_choice": _divide_or_nan(counts["novel"], counts["choices"]),
            "novel_per_frame": _divide_or_nan(counts["novel"], mac_steps),
            "new_per_frame": _divide_or_nan(counts["new"], mac_steps),
            "codes": float(current.counters["new"].mean()),
            "saturation": summary["saturation"],
            "frozen": summary["frozen"],
            "steps_to_capacity": float(np.sort(steps_to_freeze)[mac_count // 2]),
        }

    def _collect_fidelity(self, probes: list[Probe], current: _LevelSnapshot) -> dict[str, float]:
        """Average the probes' samples, and clear them."""
        samples = []
        for probe in probes:
            has_complete_basis = probe.basis.size == current.counters["new"][probe.mac]
            if has_complete_basis:
                samples += probe.samples
            probe.samples.clear()
        nearest, chosen, nearest_earlier = np.array(samples).reshape(-1, 3).T
        sums = {"fidelity_nearest": nearest.sum(), "fidelity_chosen": chosen.sum()}
        for tolerance in self.tolerances:
            sums[f"unmatched_{tolerance:g}"] = (nearest_earlier < tolerance).sum()
        return {name: _divide_or_nan(total, len(samples)) for name, total in sums.items()}

    def __repr__(self) -> str:
        return f"<Monitor of {self.sim!r}>"


def _divide_or_nan(numerator: float, denominator: int) -> float:
    return numerator / denominator if denominator else np.nan
