from typing import Any

import numpy as np
from numpy.typing import NDArray

def convert_observations(observations: NDArray[np.float32]) -> NDArray[np.float32]: ...
def refine_pose(
    index: object,
    params: dict[str, Any],
    samples: NDArray[np.float32],
    warm_up_count: int,
    pose: NDArray[np.float32],
    scores: NDArray[np.float32],
    point_indices: NDArray[np.int32],
) -> None: ...
def compare_silhouette(
    index: object,
    pose: NDArray[np.float32],
    nearest_depth: NDArray[np.float32],
    region: NDArray[np.uint8],
    intrinsics: NDArray[np.float64],
    support: NDArray[np.float32],
    tolerance: float,
    point_count: int,
) -> tuple[float, float]: ...
def score_samples(
    index: object, params: dict[str, Any], pose: NDArray[np.float32], samples: NDArray[np.float32]
) -> NDArray[np.float32]: ...
