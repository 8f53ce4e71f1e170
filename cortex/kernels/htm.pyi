from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

CELL_BITS: int
DISTAL_PERMANENCE_SCALE: int
PROXIMAL_PERMANENCE_SCALE: int
RANK_BITS: int
ROW_ALIGNMENT: int
INHIBIT_NOTHING: int
INHIBIT_LEARNING: int
INHIBIT_STEP: int
USE_INPUT: int
USE_EXTERNAL: int
USE_VALUES: int
USE_INHIBITION: int
PHASE_SENSE: int
PHASE_COMMIT: int
FIELD_LINEAR: int
FIELD_PERIODIC: int
FIELD_WEEKEND: int
FIELD_RANDOM_SCALAR: int
FIELD_CATEGORY: int
FIELD_COORDINATE: int
FIELD_DISTINCT_SCALAR: int
DETECTOR_DAY_SLOTS: int
DETECTOR_WEEK_SLOTS: int
DETECTOR_CLOCK_BITS: int
DETECTOR_ACTIVE_BITS: int
DETECTOR_COLUMNS: int
POOLER_COLUMNS_OUTPUT: int
MEMORY_CELLS_OUTPUT: int
MEMORY_WINNERS_OUTPUT: int
MEMORY_PREDICTED_OUTPUT: int
MEMORY_ANOMALY_OUTPUT: int
SEQUENCES_COLUMNS_OUTPUT: int
SEQUENCES_EXPECTED_OUTPUT: int
SEQUENCES_ANOMALY_OUTPUT: int
DECODER_LABEL_OUTPUT: int
DECODER_CHANCE_OUTPUT: int
DECODER_MEDIAN_OUTPUT: int
DECODER_PROBABILITIES_OUTPUT: int
DETECTOR_ANOMALY_OUTPUT: int
DETECTOR_SURPRISE_OUTPUT: int
DETECTOR_PARTS_OUTPUT: int
DETECTOR_SIGNALS_OUTPUT: int
ENCODER_BITS_OUTPUT: int
ATTENTION_INHIBITION_OUTPUT: int

CONTEXT_COUNTERS_DTYPE: np.dtype[np.void]
DECODER_COUNTERS_DTYPE: np.dtype[np.void]
MEMORY_COUNTERS_DTYPE: np.dtype[np.void]
PATTERN_COUNTERS_DTYPE: np.dtype[np.void]
POOL_COUNTERS_DTYPE: np.dtype[np.void]
ENCODER_FIELD_DTYPE: np.dtype[np.void]
SEGMENT_DTYPE: np.dtype[np.void]
SURPRISE_WEIGHTING_DTYPE: np.dtype[np.void]

class Module:
    state: dict[str, NDArray[Any]]
    anomaly: float
    def __init__(
        self, model: object, layout: object, random_key: int, state: dict[str, NDArray[Any]]
    ) -> None: ...
    def step_bits(
        self,
        active: ArrayLike,
        learn: bool,
        external: ArrayLike | None = ...,
        inhibition: int = ...,
    ) -> None: ...
    def set_value(self, index: int, value: float) -> None: ...
    def step_values(self, learn: bool) -> None: ...
    def reset_episode(self) -> None: ...
    def get_output(self, output_index: int, dtype: DTypeLike) -> NDArray[Any]: ...

class LevelStepper:
    def __init__(
        self,
        modules: list[Any],
        feeds: list[Any],
        uses: Sequence[int],
        ports: Mapping[str, object],
        window: object,
    ) -> None: ...
    def run_rows(self, first: int, stop: int, learn: bool, phases: int = ...) -> None: ...

class EncoderKernel(Module): ...
class AttentionKernel(Module): ...
class SequencesKernel(Module): ...

class DetectorKernel(Module):
    evidence: float

class JointKernel(Module): ...

class PoolerKernel(Module):
    def step_columns(self, active: ArrayLike, learn: bool, inhibition: int) -> NDArray[Any]: ...
    def apply_votes(self, support: NDArray[Any], sender_count: int) -> None: ...
    def get_winners(self) -> NDArray[Any]: ...
    def get_overlaps(self) -> NDArray[Any]: ...
    def get_boosts(self) -> NDArray[Any]: ...

class MemoryKernel(Module):
    def predict_with_external(self, external: ArrayLike) -> None: ...
    def get_active_segments(self) -> NDArray[Any]: ...

class DecoderKernel(Module):
    def infer_label(self, active: ArrayLike) -> None: ...

class LikelihoodKernel(Module):
    likelihood: float
