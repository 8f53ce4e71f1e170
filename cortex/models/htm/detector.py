"""The anomaly detector model."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import Layout
from cortex.models.htm.scoring import ScoringModel, Surprise, Weight
from cortex.models.htm.temporal_memory import Memory
from cortex.protocol import Array, Port, Source
from cortex.protocol.state import check_state_layout, check_state_range

PART_NAMES = ("level", "trend", "order", "clock")
_FORMAT_1_WATCH_LENGTH = 31

# By part and name, in the kernel's order. docs/anomaly.md defines each.
_SURPRISES = {
    ("level", "novelty"): Surprise(0.04, 0.65, 0, 0.01),
    ("level", "rarity"): Surprise(1.1, 0, 0.7, 0.25),
    ("level", "change"): Surprise(0.12, 0, 0.7, 0.04),
    ("level", "excess"): Surprise(0, 0, 0.35, 1),
    ("trend", "trend"): Surprise(0.05, 0.9, 0, 0.006),
    ("trend", "drift"): Surprise(0.04, 0.24, 0.45, 0.03),
    ("trend", "hold"): Surprise(1.6, 0, 0.8, 0.25),
    ("order", "short shape"): Surprise(0.06, 0, 0.06, 0.025, forgetting=4),
    ("order", "long shape"): Surprise(0.2, 0, 0.07, 0.014, forgetting=4),
    ("order", "transition"): Surprise(0.02, 0.17, 0.015, 0.06),
    ("clock", "day"): Surprise(0.06, 0.17, 0.07, 0.05),
    ("clock", "week"): Surprise(0.25, 0.45, 0.05, 0.15),
}


class StoredRows(NamedTuple):
    """The window of a detector that was stored in format 1, oldest row first."""

    values: Array
    time_slots: Array
    row_count: int  # all the rows that it had learned


class Detector(ScoringModel):
    """Scores one series: a value and, optionally, a time in seconds.

    Its ports are `anomaly` (from 0 to 1; an alarm from 0.5), `surprise` (the total evidence) and
    `parts` (the evidence of the level, trend, order and clock surprises).

    Parameters
    ----------
    threshold : float, default 0.52
        The evidence that raises an alarm. Increase it for fewer alarms.
    fatigue : float, default 0.5
        The fraction by which each alarm raises the threshold for the next of its kind. The rare
        threshold rises by at most 6 times this fraction, and to 75% of the recent peak evidence.
    recovery : float, default 15000.0
        The time constant, in rows, with which those increases decay. The peak evidence decays 20
        times as fast.
    rest : (int, int), default (4, 400)
        The bounds of the refractory period after an alarm, which is 3% of the rows so far. For
        rare alarms, the upper bound is a quarter of `rest[1]`. The period lasts until the evidence
        has been low for `rest[0]` rows. During it, an alarm needs twice the peak evidence.
    warm_up : int, default 48
        The number of initial rows that score 0.
    window : int, default 4096
        The number of past rows with which a value is compared.
    smoothing : int, default 16
        The time constant of the smoothed value, in rows.
    buckets : int, default 32
        The number of encoder steps across the robust range of the window.
    weights : tuple of 4 floats, default (1.0, 0.5, 1.0, 1.0)
        The weights of the level, trend, order and clock parts.
    htm : bool, default True
        Whether the two temporal memories are used.
    """

    model_name: ClassVar[str] = "htm.detector"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.DetectorKernel

    window: Annotated[int, Meta(ge=64, le=2**24)] = 4096
    smoothing: Annotated[int, Meta(ge=1, le=2**20)] = 16
    buckets: Annotated[int, Meta(ge=4, le=34)] = 32
    weights: tuple[Weight, Weight, Weight, Weight] = (1.0, 0.5, 1.0, 1.0)
    htm: bool = True

    def list_surprises(self, layout: Layout) -> list[Surprise]:
        return [
            surprise.scale_weights(self.weights[PART_NAMES.index(part)])
            for (part, _), surprise in _SURPRISES.items()
        ]

    def list_part_indices(self) -> Array:
        """Return the index in `PART_NAMES` of each surprise."""
        return np.array([PART_NAMES.index(part) for part, _ in _SURPRISES], np.int32)

    def extract_format_1_rows(self, state: dict[str, Array]) -> StoredRows | None:
        """If `state` is in format 1, empty it and return its rows, which the kernel relearns."""
        if "past" not in state or state["past"].shape != (self.window,):
            return None
        check_state_layout("HTM", "watch", state["watch"], np.int64, (_FORMAT_1_WATCH_LENGTH,))
        check_state_layout("HTM", "slots", state["slots"], np.int16, (self.window,))
        row_count = int(state["watch"][0])
        check_state_range("HTM", "watch", "row count", row_count, 0, 2**62)
        check_state_range("HTM", "past", "value", state["past"], -1e151, 1e151)
        check_state_range("HTM", "slots", "slot", state["slots"], -1, kernels.DETECTOR_DAY_SLOTS)
        indices = np.arange(max(row_count - self.window, 0), row_count) % self.window
        values, day_slots = state["past"][indices], state["slots"][indices]
        state.clear()
        time_slots = np.where(day_slots < 0, -1, kernels.DETECTOR_WEEK_SLOTS + day_slots)
        return StoredRows(values, time_slots, row_count)

    def create_order_memory(self) -> tuple[Memory, Layout]:
        """Return the model and layout of the memory of value transitions."""
        # Few segments per cell: noise fills them all, and step time is proportional to them.
        memory = _create_one_shot_memory(
            cells=2,
            segments_per_cell=4,
            decrement=0.1,
            synapse_limit=4 * kernels.DETECTOR_ACTIVE_BITS,
        )
        return memory, Layout(kernels.DETECTOR_COLUMNS)

    def create_clock_memory(self) -> tuple[Memory, Layout]:
        """Return the model and layout of the memory of values by time of day and of week."""
        memory = _create_one_shot_memory(
            cells=1, segments_per_cell=64, decrement=0.0, synapse_limit=255
        )
        return memory, Layout(kernels.DETECTOR_COLUMNS, external=kernels.DETECTOR_CLOCK_BITS)

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if layout.values not in (1, 2):
            raise ConfigError(
                "a detector reads a value, or a value and a time, "
                f"but its sources provide {layout.values}"
            )
        parts = Port("dense", len(PART_NAMES))
        return {"anomaly": Port("dense"), "surprise": Port("dense"), "parts": parts}

    def estimate_module_bytes(self, layout: Layout) -> int:
        return 82 * self.window + 300_000

    def step_seconds(self, sources: Sequence[Source]) -> float:
        return 1.5e-5


def _create_one_shot_memory(
    cells: int, segments_per_cell: int, decrement: float, synapse_limit: int
) -> Memory:
    """Return a memory whose new synapses are already connected."""
    active_bits = kernels.DETECTOR_ACTIVE_BITS
    return Memory(
        cells,
        activation_threshold=active_bits * 3 // 4,
        min_threshold=active_bits // 2,
        initial_permanence=0.5,
        decrement=decrement,
        new_synapses=active_bits,
        segments_per_cell=segments_per_cell,
        synapses_per_segment=synapse_limit,
    )
