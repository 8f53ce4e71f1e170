# Counter-based randomness: a draw depends on a module's key, the step and an index, never on order.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef inline uint64_t mix_bits(uint64_t x) noexcept nogil:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint64_t derive_seed(uint64_t key, int64_t counter) noexcept nogil:
    """The seed of one module's draws at one step."""
    return mix_bits(key + <uint64_t>(counter + 1) * 0x9E3779B97F4A7C15ULL)


cdef inline float draw_uniform(uint64_t seed, uint32_t index) noexcept nogil:
    """Draw number `index` of a stream, in [0, 1). It works in 32 bits so that it vectorises."""
    cdef uint32_t x = <uint32_t>seed + index * 0x9E3779B9U
    x = (x ^ (x >> 16)) * 0x85EBCA6BU
    x = (x ^ (x >> 13) ^ <uint32_t>(seed >> 32)) * 0xC2B2AE35U
    return <float><int32_t>((x ^ (x >> 16)) >> 8) * <float>(1.0 / 16777216.0)
