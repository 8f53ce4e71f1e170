/* Table look-ups and searches on 32-bit numbers, which compilers do not vectorise. */
#ifndef CORTEX_FLOATS_H
#define CORTEX_FLOATS_H
#include <stdint.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* Rewrite a table, whose size is a multiple of 16, for cx_accumulate_table_64. AVX2 gathers slowly,
   so there each 16 entries of a small table become four planes of bytes, which it can shuffle. */
static inline void cx_prepare_table(float *table, int size) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    const __m128i by_byte = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (int start = 0; start < size && size <= 64; start += 16) {
        __m128 rows[4];
        for (int i = 0; i < 4; i++)
            rows[i] = (__m128)_mm_shuffle_epi8(
                (__m128i)_mm_loadu_ps(table + start + 4 * i), by_byte);
        _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
        for (int i = 0; i < 4; i++) _mm_storeu_ps(table + start + 4 * i, rows[i]);
    }
#endif
}

#if defined(__AVX2__) && !defined(__AVX512F__)
static inline __attribute__((always_inline)) void cx_shuffle_32(
    float *restrict sums, const float *table, const int size, const uint16_t *keys
) {
    __m256i planes[4] = {0}, key = _mm256_packus_epi16(  /* in the order that unpacking undoes */
        _mm256_permute4x64_epi64(_mm256_loadu_si256((const __m256i *)keys), 0xD8),
        _mm256_permute4x64_epi64(_mm256_loadu_si256((const __m256i *)keys + 1), 0xD8));
    for (int start = 0; start < size; start += 16) {
        /* A key outside these 16 gets its top bit set, and so finds 0. */
        __m256i local_key = size <= 16 ? key
            : _mm256_adds_epu8(key ^ _mm256_set1_epi8(start), _mm256_set1_epi8(0x70));
        for (int i = 0; i < 4; i++) {
            __m128i plane = _mm_loadu_si128((const __m128i *)(table + start) + i);
            planes[i] |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(plane), local_key);
        }
    }
    __m256i low[2], high[2];
    for (int i = 0; i < 2; i++) {
        low[i] = _mm256_unpacklo_epi8(planes[2 * i], planes[2 * i + 1]);
        high[i] = _mm256_unpackhi_epi8(planes[2 * i], planes[2 * i + 1]);
    }
    __m256i result[4] = {
        _mm256_unpacklo_epi16(low[0], low[1]), _mm256_unpackhi_epi16(low[0], low[1]),
        _mm256_unpacklo_epi16(high[0], high[1]), _mm256_unpackhi_epi16(high[0], high[1]),
    };
    for (int i = 0; i < 4; i++)
        _mm256_storeu_ps(sums + 8 * i, _mm256_loadu_ps(sums + 8 * i) + (__m256)result[i]);
}
#endif

/* sums[i] += table[keys[i]] for i < 64, after cx_prepare_table. Keys are below `size`. At least 64
   entries of the table must be readable, because a small table is loaded into registers. */
static inline __attribute__((always_inline)) void cx_accumulate_table_64(
    float *restrict sums, const float *table, int size, const uint16_t *keys
) {
#if defined(__AVX512F__)
#define CX_LOOK_UP(result) \
    for (int i = 0; i < 64; i += 16) { \
        __m512i key = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(keys + i))); \
        _mm512_storeu_ps(sums + i, _mm512_loadu_ps(sums + i) + result); \
    }
#define CX_PAIR(start) \
    _mm512_permutex2var_ps(_mm512_loadu_ps(table + start), key, _mm512_loadu_ps(table + start + 16))
    if (size <= 32) {
        CX_LOOK_UP(CX_PAIR(0))
    } else if (size <= 64) {
        CX_LOOK_UP(_mm512_mask_blend_ps(
            _mm512_test_epi32_mask(key, _mm512_set1_epi32(32)), CX_PAIR(0), CX_PAIR(32)))
    } else {
        CX_LOOK_UP(_mm512_i32gather_ps(key, table, 4))
    }
#elif defined(__AVX2__)
    if (size <= 64) {
        for (int i = 0; i < 64; i += 32) {
            if (size <= 16) cx_shuffle_32(sums + i, table, 16, keys + i);
            else if (size <= 32) cx_shuffle_32(sums + i, table, 32, keys + i);
            else cx_shuffle_32(sums + i, table, size, keys + i);
        }
        return;
    }
    for (int i = 0; i < 64; i += 8) {
        __m256i key = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(keys + i)));
        _mm256_storeu_ps(sums + i, _mm256_loadu_ps(sums + i) + _mm256_i32gather_ps(table, key, 4));
    }
#else
    for (int i = 0; i < 64; i++) sums[i] += table[keys[i]];
#endif
}

/* out[i] = offset + scale * source[i] for i < n. If `is_padded`, the last vector is written in
   full, which lets a following load use store forwarding. */
static inline void cx_rescale_floats(
    float *out, const float *source, int n, float scale, float offset, const int is_padded
) {
#if defined(__AVX512F__)
    for (int i = 0; i < n; i += 16) {  /* a compiler would finish a short row one by one */
        __mmask16 used = _bzhi_u32(0xffff, n - i < 16 ? n - i : 16);
        __m512 values = _mm512_maskz_loadu_ps(used, source + i);
        if (is_padded) _mm512_storeu_ps(out + i, offset + scale * values);
        else _mm512_mask_storeu_ps(out + i, used, offset + scale * values);
    }
#elif defined(__AVX2__)
    if (n < 8) {
        for (int i = 0; i < n; i++) out[i] = offset + scale * source[i];
        return;
    }
    int i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, offset + scale * _mm256_loadu_ps(source + i));
    if (is_padded && i < n) {
        __m256i used = _mm256_cmpgt_epi32(
            _mm256_set1_epi32(n - i), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        _mm256_storeu_ps(out + i, offset + scale * _mm256_maskload_ps(source + i, used));
    } else if (i < n) {
        _mm256_storeu_ps(out + n - 8, offset + scale * _mm256_loadu_ps(source + n - 8));
    }
#else
    for (int i = 0; i < n; i++) out[i] = offset + scale * source[i];
#endif
}

/* Bit i is set if words[i] & mask lies in low..high, for i < 16. Nothing is negative. */
static inline uint64_t cx_match_range(const void *words, int32_t mask, int32_t low, int32_t high) {
#if defined(__AVX512F__)
    __m512i v = _mm512_and_si512(_mm512_loadu_si512(words), _mm512_set1_epi32(mask));
    v = _mm512_sub_epi32(v, _mm512_set1_epi32(low));
    return _mm512_cmple_epu32_mask(v, _mm512_set1_epi32(high - low));
#elif defined(__AVX2__)
    uint64_t outside = 0;
    for (int half = 0; half < 2; half++) {
        __m256i v = _mm256_loadu_si256((const __m256i *)words + half) & _mm256_set1_epi32(mask);
        v = _mm256_sub_epi32(v, _mm256_set1_epi32(low))
            | _mm256_sub_epi32(_mm256_set1_epi32(high), v);
        outside |= _mm256_movemask_ps(_mm256_castsi256_ps(v)) << 8 * half;
    }
    return outside ^ 0xffff;
#else
    uint64_t result = 0;
    for (int i = 0; i < 16; i++) {
        int32_t word;
        memcpy(&word, (const char *)words + 4 * i, 4);
        result |= (uint64_t)((word & mask) >= low && (word & mask) <= high) << i;
    }
    return result;
#endif
}

/* The same for 64 words. */
static inline uint64_t cx_match_range_64(
    const void *words, int32_t mask, int32_t low, int32_t high
) {
    uint64_t result = 0;
    for (int part = 0; part < 4; part++)
        result |= cx_match_range((const char *)words + 64 * part, mask, low, high) << 16 * part;
    return result;
}
#endif
