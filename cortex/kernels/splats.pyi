import numpy as np
from numpy.typing import NDArray

def draw_surface(
    patches: NDArray[np.float64],
    points: NDArray[np.float64],
    radius: float,
    transform: NDArray[np.float32],
    intrinsics: NDArray[np.float64],
    light_direction: NDArray[np.float32],
    ambient: float,
    surface_index: int,
    keys: NDArray[np.float32],
    depth: NDArray[np.float32],
    rgb: NDArray[np.float32],
    surface_indices: NDArray[np.int32],
) -> None: ...
