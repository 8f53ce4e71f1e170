"""Conversions between lists of active bits and rows of flags."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset


def scatter_indices(const int64_t[:] active, uint8_t[::1] flags):
    """Set exactly the given flags. Returns False, with nothing changed, if one is out of range."""
    cdef Py_ssize_t i
    for i in range(active.shape[0]):
        if not 0 <= active[i] < flags.shape[0]:
            return False
    memset(&flags[0], 0, flags.shape[0])
    for i in range(active.shape[0]):
        flags[active[i]] = 1
    return True
