"""The build id. It must be equal on all nodes, and does not depend on the instruction set."""

from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from cortex.kernels.cpu import SOURCE_HASH


@cache
def compute_build_id() -> str:
    """Hash the kernel sources (`SOURCE_HASH`, from setup.py) and every Python file of cortex."""
    python_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxh3_64_hexdigest(SOURCE_HASH + b"".join(map(Path.read_bytes, python_paths)))
