import numpy as np
from numpy.typing import NDArray

class SequenceKernel:
    def __init__(self, weights: NDArray[np.uint8], load: NDArray[np.int32]) -> None: ...
    def learn_sequence(
        self,
        frames: NDArray[np.uint8],
        key: int,
        first_step: int,
        uses_1996_rule: bool,
        cue: NDArray[np.int16],
    ) -> None: ...
    def recall_sequence(
        self, cue: NDArray[np.int16], uses_1996_rule: bool, frames: NDArray[np.uint8]
    ) -> None: ...
