"""What a run is doing now."""

from dataclasses import dataclass
from typing import Literal

Phase = Literal["starting", "stepping", "saving", "rebalancing", "recovering", "finishing"]


@dataclass(frozen=True)
class RunStatus:
    """An immutable snapshot, which any thread may read from `Runner.status`."""

    phase: Phase = "starting"
    step: int = 0
    steps_per_second: float | None = None  # None until it has been measured
    checkpoint_step: int = 0
    actor_count: int = 0
    node_count: int = 0
