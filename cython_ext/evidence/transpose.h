/* Loads of scattered records into one array per field. Compilers emit a scalar load and an insert
   for each value; this needs one load for four values. */
#ifndef CORTEX_TRANSPOSE_H
#define CORTEX_TRANSPOSE_H
#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* out[f * stride + i] = records[offsets[i] + f] for f < field_count, a multiple of 4, and
   i < count, a multiple of 8. */
static inline __attribute__((always_inline)) void cx_transpose_records(
    const float *restrict records, const int *restrict offsets, int count, const int field_count,
    float *restrict out, const int stride
) {
#if defined(__AVX2__)
    for (int i = 0; i < count; i += 8) {
        for (int field = 0; field < field_count; field += 4) {
            const float *first = records + field;
            __m256 rows[4];  /* records j and j + 4 */
            for (int j = 0; j < 4; j++)
                rows[j] = _mm256_loadu2_m128(first + offsets[i + j + 4], first + offsets[i + j]);
            __m256 low_01 = _mm256_unpacklo_ps(rows[0], rows[1]);
            __m256 low_23 = _mm256_unpacklo_ps(rows[2], rows[3]);
            __m256 high_01 = _mm256_unpackhi_ps(rows[0], rows[1]);
            __m256 high_23 = _mm256_unpackhi_ps(rows[2], rows[3]);
            float *column = out + field * stride + i;
            _mm256_storeu_ps(column, _mm256_shuffle_ps(low_01, low_23, 0x44));
            _mm256_storeu_ps(column + stride, _mm256_shuffle_ps(low_01, low_23, 0xEE));
            _mm256_storeu_ps(column + 2 * stride, _mm256_shuffle_ps(high_01, high_23, 0x44));
            _mm256_storeu_ps(column + 3 * stride, _mm256_shuffle_ps(high_01, high_23, 0xEE));
        }
    }
#else
    for (int i = 0; i < count; i++)
        for (int field = 0; field < field_count; field++)
            out[field * stride + i] = records[offsets[i] + field];
#endif
}

#endif
