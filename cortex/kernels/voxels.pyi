import numpy as np
from numpy.typing import NDArray

def fill_voxel_table(
    points: NDArray[np.float32],
    origin: NDArray[np.float32],
    voxel_size: float,
    table: NDArray[np.uint16],
) -> None: ...
