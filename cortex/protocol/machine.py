"""This machine's cores and memory, so that what cannot fit is refused before it is allocated."""

import os
import resource
from contextlib import suppress

import psutil

from cortex.errors import InsufficientMemoryError
from cortex.protocol import cgroups


def count_usable_cores() -> int:
    """Return the number of cores that this process's affinity and cgroup quota allow."""
    return max(1, int(min([os.process_cpu_count() or 1, *cgroups.list_core_quotas()])))


def get_free_memory() -> int:
    """Return the number of bytes that this process can still allocate."""
    return min([psutil.virtual_memory().available, *cgroups.list_available_bytes()])


def raise_open_file_limit() -> None:
    """Raise the soft limit, often 1,024, to the hard one. Ray needs several files per actor."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses an unlimited value
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def require_memory(
    subject: str, required_bytes: int, remedy: str, free_bytes: int | None = None
) -> None:
    """Raise `InsufficientMemoryError` if `subject` needs more than `free_bytes`."""
    if free_bytes is None:
        free_bytes = get_free_memory()
    if required_bytes > free_bytes:
        raise InsufficientMemoryError(
            f"{subject} would need {format_bytes(required_bytes)} of memory, "
            f"and {format_bytes(free_bytes)} is free; {remedy}"
        )


def format_bytes(byte_count: float) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if byte_count >= 1000**power:
            return f"{byte_count / 1000**power:,.1f} {unit}"
    return f"{byte_count:.0f} B"
