import numpy as np
from numpy.typing import NDArray

def scatter_indices(active: NDArray[np.int64], flags: NDArray[np.uint8]) -> bool: ...
