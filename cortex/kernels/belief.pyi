import numpy as np

PROGRESS_DTYPE: np.dtype[np.void]
MAX_POINTS: int
POINT_BLOCK: int
TRACK_COUNT: int

class BeliefKernel:
    def __init__(self, group: object, window: object) -> None: ...
    def run_rows(self, start: int, stop: int, learn: bool) -> None: ...
    def preview_row(self, row: int) -> None: ...
