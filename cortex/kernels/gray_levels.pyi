import numpy as np
from numpy.typing import NDArray

def quantize_levels(
    levels: NDArray[np.uint16] | NDArray[np.float32],
    unit: float,
    origin: float,
    gain: float,
    offset: float,
    out: NDArray[np.uint8],
) -> None: ...
