"""Hashes of identities and of outputs."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from common.random_streams cimport mix_bits, derive_seed


def derive_keys(uint64_t key, const int64_t[::1] indices, uint64_t[::1] out):
    """Write an independent key for each of `indices` to `out`."""
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        out[i] = derive_seed(key, indices[i])


cdef inline uint64_t hash_row(
    const uint8_t* data, Py_ssize_t size, const uint64_t* keys, Py_ssize_t modules, uint64_t salt
) noexcept nogil:
    cdef uint64_t total = 0, state, word
    cdef Py_ssize_t module, i
    for module in range(modules):
        state = keys[module] + salt
        for i in range(size // 8):
            memcpy(&word, data + 8 * i, 8)
            state = (state ^ word) * 0x9E3779B97F4A7C15ULL
            state ^= state >> 32
        word = 0
        for i in range(size - size % 8, size):
            word = word << 8 | data[i]
        total += mix_bits(state ^ word)
        data += size
    return total


cdef class OutputHasher:
    """Hashes `outputs`, of shape (rows, units, bytes). It has at least one unit per key."""

    cdef const uint8_t[:, :, ::1] outputs
    cdef const uint64_t[::1] keys

    def __init__(self, outputs, keys):
        self.outputs, self.keys = outputs, keys

    def hash_steps(self, int64_t first_step, Py_ssize_t step_count):
        """Return the wrapping sum of hash(key, step, output). Row 1 holds `first_step`."""
        cdef uint64_t total = 0
        cdef Py_ssize_t index
        if step_count >= self.outputs.shape[0]:
            raise ValueError(f"{step_count} steps exceed the {self.outputs.shape[0]} rows")
        for index in range(step_count):
            total += hash_row(
                &self.outputs[1 + index, 0, 0], self.outputs.shape[2],
                &self.keys[0], self.keys.shape[0], derive_seed(0, first_step + index),
            )
        return total
