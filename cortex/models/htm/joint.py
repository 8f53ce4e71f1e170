"""The model that scores several columns together, above a `Detector` for each."""

from collections.abc import Sequence
from math import sqrt
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import Layout
from cortex.models.htm.scoring import ScoringConstants, ScoringModel, Surprise
from cortex.protocol import Port, Source

# In the kernel's order. docs/anomaly.md defines each.
_SURPRISES = {
    "relation": Surprise(0.08, 0.045, 0, 0.6),
    "mean relation": Surprise(0.2, 0.08, 0.075, 0.15),
    "state": Surprise(0.17, 0.12, 0, 0.02, forgetting=4),
    "volatility": Surprise(0, 0, 0.5, 0.05),
    "worst column": Surprise(0.22, 0.045, 0, 0.12),
    "all columns": Surprise(0, 0.05, 0.05, 0.1),
}


class JointConstants(NamedTuple):
    """The constants of the joint model. The kernel has a struct with the same fields."""

    horizon: float  # the maximum number of rows over which moments and correlations are averaged
    ridge: float  # added to the diagonal of the correlation matrix
    max_scored_deviations: float  # the z-score at which a value is clipped for its distances
    max_learned_deviations: float  # the same for the moments and correlations
    change_deviations: float  # the z-score from which a change counts only logarithmically


class Joint(ScoringModel):
    """Scores several columns together, so that a fault in their relation raises an alarm.

    It reads each column's value, and then the `surprise` port of each column's `Detector`. Its
    ports are `anomaly`, `surprise` and `parts`, which divides the surprise among the columns.

    Parameters
    ----------
    threshold, fatigue, recovery, rest, warm_up
        As for `Detector`, but alarms raise the rare threshold by up to 4 times `fatigue`, whatever
        the peak evidence, and the refractory period after a rare alarm is `rest[0]` rows.
    window : int, default 4096
        The number of past rows with which a row is compared.
    """

    model_name: ClassVar[str] = "htm.joint"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.JointKernel
    joint_constants: ClassVar[JointConstants] = JointConstants(
        horizon=30_000,
        ridge=0.02,
        max_scored_deviations=1000,
        max_learned_deviations=3,
        change_deviations=5,
    )
    scoring_constants: ClassVar[ScoringConstants] = ScoringConstants(
        early_rows=120,
        rare_fatigue=0.2,
        min_fatigue=4,
        max_fatigue=4,
        rare_rest=0,
        grade_gain=0,
        time_weights=(0.3, 0.6, 0.15, 0.12),
    )

    window: Annotated[int, Meta(ge=64, le=2**24)] = 4096

    def list_surprises(self, layout: Layout) -> Sequence[Surprise]:
        # The more columns there are, the more often one of them is surprising by chance.
        worst = _SURPRISES["worst column"]
        scaled = worst._replace(min_deviation=worst.min_deviation * sqrt(layout.values // 2))
        return list((_SURPRISES | {"worst column": scaled}).values())

    def reads(self, source: Source) -> Sequence[str]:
        return ["surprise"] if "surprise" in source.ports else super().reads(source)

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if layout.values < 2 or layout.values % 2:
            raise ConfigError(
                "a joint detector reads a value and a surprise for each column, "
                f"but its sources provide {layout.values} numbers"
            )
        parts = Port("dense", layout.values // 2)
        return {"anomaly": Port("dense"), "surprise": Port("dense"), "parts": parts}

    def estimate_module_bytes(self, layout: Layout) -> int:
        column_count = layout.values // 2
        return 8 * (column_count + 1) * (self.window + 2 * column_count)
