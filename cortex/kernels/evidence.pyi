import numpy as np

class _Constants:
    BALLOT_SIZE: int
    GOAL_WIDTH: int
    HISTORY_LENGTH: int
    ID_COUNT: int
    MAX_HYPOTHESES: int
    MAX_POINTS: int
    OBSERVATION_WIDTH: int
    ORIENTATION_COUNT: int
    POSE_WIDTH: int
    NO_DRAFT: int
    MODEL_LIMIT_REACHED: int
    SEARCHING: int
    MATCHED: int
    UNKNOWN: int
    LEARNING: int
    STATUS_COUNT: int
    MAX_EXPECTED_PARTS: int
    LOCATION: int
    NORMAL: int
    DIRECTION: int
    COLOUR: int
    CURVATURE: int
    PART: int
    WEIGHT: int
    COLOUR_VARIANCE: int
    FIELD_COUNT: int

CONSTANTS: _Constants
CANDIDATE_DTYPE: np.dtype[np.void]
HYPOTHESIS_DTYPE: np.dtype[np.void]
REGISTERS_DTYPE: np.dtype[np.void]

class EvidenceKernel:
    def __init__(self, group: object, window: object) -> None: ...
    def set_learning(self, learn: bool) -> None: ...
    def end_episode(self) -> None: ...
    def process_inputs(self, row: int, learn: bool) -> None: ...
    def send_votes(self, learn: bool) -> None: ...
    def apply_votes(self, row: int) -> None: ...
    def commit_step(self, row: int, learn: bool) -> None: ...
