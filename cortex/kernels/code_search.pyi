from typing import Any

from numpy.typing import NDArray

class CodeSearch:
    def __init__(
        self, model: object, weights: NDArray[Any], penalty: NDArray[Any], codes: NDArray[Any]
    ) -> None: ...
    def find_codes(self, frames: NDArray[Any]) -> NDArray[Any]: ...

def insert_codes(state: dict[str, Any], mac: int, codes: NDArray[Any]) -> None: ...
