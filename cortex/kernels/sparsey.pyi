import numpy as np
from numpy.typing import NDArray

BUNDLE_ROLES: tuple[str, ...]
COUNTERS_DTYPE: np.dtype[np.void]
FAMILIARITY_SCALE: int
MAX_HYPOTHESES: int
PENALTY_SCALE: int

class MacKernel:
    def __init__(self, group: object, window: object) -> None: ...
    def run_rows(self, first_row: int, stop_row: int, learn: bool) -> None: ...
    def run_ranges(self, ranges: NDArray[np.int64], row: int, learn: bool) -> None: ...
