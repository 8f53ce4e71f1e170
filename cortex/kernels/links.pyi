from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAME_SIZE: int
FRAME_SUPPORT: int
POSE_SIZE: int
RECEIVER: int
LINK_DTYPE: np.dtype[np.void]
ROW_HEADER_DTYPE: np.dtype[np.void]

class Links:
    @property
    def address(self) -> int: ...
    def __init__(
        self,
        params: object,
        feeds: Sequence[object],
        receiver_ballots: Mapping[str, NDArray[Any]],
        state: dict[str, Any],
        grow_table: Callable[[int, int], None],
    ) -> None: ...
    def raise_pending_error(self) -> None: ...
    def update_links(self) -> None: ...
    def sum_votes(self, support: NDArray[np.float32], sender_counts: NDArray[np.int32]) -> None: ...
    def receive_votes(self, module: int) -> dict[str, NDArray[Any]]: ...
