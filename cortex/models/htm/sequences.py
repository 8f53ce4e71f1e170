"""The sequence predictor model."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.kernels import htm as kernels
from cortex.models.htm.attention import PatternCount, Similarity
from cortex.models.htm.base import (
    HtmModel,
    Layout,
    read_counter,
)
from cortex.models.htm.temporal_memory import Memory
from cortex.protocol import Array, Port


class Sequences(HtmModel):
    """Predicts each column's probability in the next step, also through repeated input.

    A fast layer matches every input to a stored pattern. A change-driven layer counts how long
    each pattern lasted and what followed it, by context. The ports are `columns` (the denoised
    input), `expected` and `anomaly`.

    Parameters
    ----------
    similarity : float, default 0.55
        The minimum fraction of shared active bits for an input to match a pattern.
    patterns : int, default 4096
        The maximum number of stored patterns. Beyond it, rarely matched ones are evicted.
    contexts : int, default 131072
        The maximum number of stored contexts. Beyond it, rarely used ones are evicted.
    horizon : float, default 4096.0
        The total count above which a context's counts are halved.
    fast : Memory, default Memory(cells=8, initial_permanence=0.41, max_segments=65536)
        The temporal memory that predicts when no context has data.
    """

    model_name: ClassVar[str] = "htm.sequences"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.SequencesKernel

    similarity: Similarity = 0.55
    patterns: PatternCount = 4096
    contexts: Annotated[int, Meta(ge=64, le=2**26)] = 2**17
    horizon: Annotated[float, Meta(ge=4, le=1e6)] = 4096.0
    fast: Memory = Memory(cells=8, initial_permanence=0.41, max_segments=2**16)

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        self.fast.check_cell_count(layout)
        return {
            "columns": Port("bits", layout.inputs),
            "expected": Port("dense", layout.inputs),
            "anomaly": Port("dense"),
        }

    def estimate_module_bytes(self, layout: Layout) -> int:
        return (
            self.fast.estimate_module_bytes(layout)
            + 24 * self.contexts
            + self.patterns * layout.inputs // 4
        )

    def count_totals(self, state: dict[str, Array]) -> dict[str, int]:
        patterns, contexts = state["patterns_roll"], state["contexts_stock"]
        return {
            "patterns": read_counter(patterns, kernels.PATTERN_COUNTERS_DTYPE, "pattern_count"),
            "contexts": read_counter(contexts, kernels.CONTEXT_COUNTERS_DTYPE, "context_count"),
        }

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        return dict(totals)
