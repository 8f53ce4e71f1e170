/* Branch-free conversion of flags to the indices of those that are set. */
#ifndef CORTEX_FLAGS_H
#define CORTEX_FLAGS_H
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

/* cx_bit_indices[mask]: the indices of the set bits of `mask`, one per byte, lowest first.
   cx_bit_counts[mask]: their number. */
#define CX_PUSH(mask, bit, rest) \
    ((rest) << 8 * ((mask) >> (bit) & 1) | ((mask) >> (bit) & 1) * (bit))
#define CX_PUSH_4(mask, bit, rest) CX_PUSH(mask, bit, CX_PUSH(mask, bit + 1, \
    CX_PUSH(mask, bit + 2, CX_PUSH(mask, bit + 3, rest))))
#define CX_BIT_INDICES(mask) CX_PUSH_4(mask, 0, CX_PUSH_4(mask, 4, 0ull))
#define CX_TABLE_4(f, i) f(i), f(i + 1), f(i + 2), f(i + 3)
#define CX_TABLE_16(f, i) \
    CX_TABLE_4(f, i), CX_TABLE_4(f, i + 4), CX_TABLE_4(f, i + 8), CX_TABLE_4(f, i + 12)
#define CX_TABLE_64(f, i) \
    CX_TABLE_16(f, i), CX_TABLE_16(f, i + 16), CX_TABLE_16(f, i + 32), CX_TABLE_16(f, i + 48)
#define CX_TABLE_256(f) \
    CX_TABLE_64(f, 0), CX_TABLE_64(f, 64), CX_TABLE_64(f, 128), CX_TABLE_64(f, 192)
static const uint64_t cx_bit_indices[256] = {CX_TABLE_256(CX_BIT_INDICES)};
static const uint8_t cx_bit_counts[256] = {CX_TABLE_256(__builtin_popcount)};

/* Whether each half of 8 values is consecutive and not negative. */
static inline int cx_is_two_runs_of_four(const int32_t *values) {
#if defined(__AVX2__)
    __m256i starts = _mm256_sub_epi32(
        _mm256_loadu_si256((const __m256i *)values), _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
    __m256i is_equal = _mm256_cmpeq_epi32(starts, _mm256_shuffle_epi32(starts, 0));
    return _mm256_movemask_ps((__m256)_mm256_andnot_si256(starts, is_equal)) == 255;
#else
    uint32_t difference = (values[0] | values[4]) < 0;
    for (uint32_t i = 1; i < 4; i++)
        difference |= ((values[i] - i) ^ values[0]) | ((values[4 + i] - i) ^ values[4]);
    return !difference;
#endif
}

/* Write base + i for each of 8 flags that is not zero, and return their number. The flags are 4 at
   `low_flags` and 4 at `high_flags`. All 8 entries of `indices` are overwritten. */
static inline int cx_list_eight_flags(
    const uint8_t *low_flags, const uint8_t *high_flags, int32_t base, int32_t *indices
) {
#if defined(__SSE2__)
    int32_t low, high;
    memcpy(&low, low_flags, 4);
    memcpy(&high, high_flags, 4);
    __m128i flags = _mm_unpacklo_epi32(_mm_cvtsi32_si128(low), _mm_cvtsi32_si128(high));
    int mask = ~_mm_movemask_epi8(_mm_cmpeq_epi8(flags, _mm_setzero_si128())) & 255;
#else
    int mask = 0;
    for (int i = 0; i < 4; i++) mask |= (low_flags[i] != 0) << i | (high_flags[i] != 0) << (4 + i);
#endif
#if defined(__AVX2__)
    __m256i offsets = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)&cx_bit_indices[mask]));
    _mm256_storeu_si256((__m256i *)indices, _mm256_add_epi32(offsets, _mm256_set1_epi32(base)));
#else
    uint8_t offsets[8];
    memcpy(offsets, &cx_bit_indices[mask], 8);
    for (int i = 0; i < 8; i++) indices[i] = base + offsets[i];
#endif
    return cx_bit_counts[mask];
}

/* Write base + i for each set bit i of `mask`, and return their number. Entries after those may be
   overwritten, up to the 64th. */
static inline int cx_list_set_bits(uint64_t mask, int32_t base, int32_t *indices) {
    int count = __builtin_popcountll(mask);
    do { /* 4 at a time, so that a sparse mask causes no misprediction */
        for (int i = 0; i < 4; i++) {
#if defined(__BMI__)
            *indices++ = base + _tzcnt_u64(mask);
#else
            *indices++ = base + __builtin_ctzll(mask | 1ull << 63); /* undefined for 0 */
#endif
            mask &= mask - 1;
        }
    } while (mask);
    return count;
}

/* A bit for each of 64 bytes that is at least `minimum`. */
static inline uint64_t cx_find_bytes_at_least(const uint8_t *bytes, uint8_t minimum) {
    uint64_t mask = 0;
#if defined(__AVX2__)
    for (int half = 0; half < 2; half++) {
        __m256i v = _mm256_loadu_si256((const __m256i *)bytes + half);
        v = _mm256_cmpeq_epi8(_mm256_max_epu8(v, _mm256_set1_epi8(minimum)), v);
        mask |= (uint64_t)(uint32_t)_mm256_movemask_epi8(v) << 32 * half;
    }
#elif defined(__SSE2__)
    for (int quarter = 0; quarter < 4; quarter++) {
        __m128i v = _mm_loadu_si128((const __m128i *)bytes + quarter);
        v = _mm_cmpeq_epi8(_mm_max_epu8(v, _mm_set1_epi8(minimum)), v);
        mask |= (uint64_t)_mm_movemask_epi8(v) << 16 * quarter;
    }
#else
    for (int i = 0; i < 64; i++) mask |= (uint64_t)(bytes[i] >= minimum) << i;
#endif
    return mask;
}
#endif
