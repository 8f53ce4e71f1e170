import numpy as np
from numpy.typing import NDArray

BLOCK_WIDTH: int

_Block = NDArray[np.float32]

def multiply(
    row_offsets: NDArray[np.int64], column_indices: NDArray[np.int32], weights: _Block, out: _Block
) -> None: ...
def multiply_transposed(
    row_offsets: NDArray[np.int64], column_indices: NDArray[np.int32], values: _Block, out: _Block
) -> None: ...
