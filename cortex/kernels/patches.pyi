import numpy as np
from numpy.typing import NDArray

def sense_patches(
    depths: NDArray[np.float32],
    colours: NDArray[np.uint8] | None,
    intrinsics: NDArray[np.float64],
    centres: NDArray[np.int32],
    radius: float,
    observations: NDArray[np.float32],
) -> None: ...
