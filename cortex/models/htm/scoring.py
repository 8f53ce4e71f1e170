"""The parameters and constants with which the anomaly detectors turn surprises into a score."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from cortex.kernels import htm as kernels
from cortex.models.htm.base import HtmModel, Layout, SourceUse
from cortex.protocol import Array, PositiveInt

Weight = Annotated[float, Meta(ge=0, le=100)]
RowCount = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Surprise(NamedTuple):
    """How one surprise counts. With a z-score above 0, its evidence is log(1 + z**2)."""

    rare_weight: float  # in the evidence for a rare row
    novel_weight: float  # in the evidence for a novel row
    grade_weight: float  # of the surprise itself, in the score of a row without an alarm
    min_deviation: float  # added in quadrature to its standard deviation
    forgetting: float = 1.5  # its moments are averaged over the rows so far, divided by this

    def scale_weights(self, factor: float) -> Surprise:
        return self._replace(
            rare_weight=factor * self.rare_weight,
            novel_weight=factor * self.novel_weight,
            grade_weight=factor * self.grade_weight,
        )


class ScoringConstants(NamedTuple):
    """The constants of the scoring rule. The kernel has a struct with the same fields."""

    max_deviations: float = 20  # the z-score at which a surprise is clipped for its moments
    horizon: float = 5000  # the maximum number of rows over which those are averaged
    early_rows: float = 260  # the rare threshold is multiplied by 1 + early_rows / rows so far
    rare_fatigue: float = 1  # the fraction of `fatigue` that applies to the rare threshold
    min_fatigue: float = 0.1  # of `fatigue`: the increase of that threshold that no peak limits
    max_fatigue: float = 6  # of `fatigue`: the largest increase
    peak_fraction: float = 0.75  # of the recent peak evidence: the limit of the raised threshold
    peak_recovery: float = 0.05  # of `recovery`: the time constant with which that peak decays
    rare_rest: float = 0.25  # of `rest[1]`: the longest refractory period after a rare alarm
    novel_gate: float = 1.25  # of `threshold`: the rare evidence that a novel alarm needs too
    lasting_ratio: float = 0.5  # of `threshold`: the rare evidence at which a fault still lasts
    grade_gain: float = 0.12  # the weight of the rare evidence in the grade
    time_weights: tuple[float, ...] = (0.3, 0.3, 0.12, 0.65)  # of 1, 4, 32 and 256 rows in it


class ScoringModel(HtmModel):
    """The base class of the detectors. `Detector` documents the parameters."""

    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (SourceUse.VALUES,)
    scoring_constants: ClassVar[ScoringConstants] = ScoringConstants()

    threshold: Annotated[float, Meta(gt=0, le=1000)] = 0.52
    fatigue: Weight = 0.5
    recovery: Annotated[float, Meta(ge=1, le=1e12)] = 15_000.0
    rest: tuple[RowCount, RowCount] = (4, 400)
    warm_up: PositiveInt = 48

    @abstractmethod
    def list_surprises(self, layout: Layout) -> Sequence[Surprise]:
        """Return the surprises in the kernel's order."""

    def create_weighting_table(self, layout: Layout) -> Array:
        """Return the surprises as the kernel's structured array."""
        surprises = self.list_surprises(layout)
        table = np.zeros(len(surprises), kernels.SURPRISE_WEIGHTING_DTYPE)
        for field in Surprise._fields:
            table[field] = [getattr(surprise, field) for surprise in surprises]
        return table
