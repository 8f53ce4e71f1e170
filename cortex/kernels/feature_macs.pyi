import numpy as np
from numpy.typing import NDArray

def draw_random_weights(
    keys: NDArray[np.uint64], weights: NDArray[np.uint64], load: NDArray[np.int32]
) -> None: ...

class FeatureKernel:
    def __init__(self, group: object, window: object) -> None: ...
    def run_rows(self, first_row: int, stop_row: int, learn: bool) -> None: ...
