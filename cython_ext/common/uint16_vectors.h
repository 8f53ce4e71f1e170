/* A vector of unsigned 16-bit integers, and the fixed-point operations that C lacks. */
#ifndef CORTEX_UINT16_VECTORS_H
#define CORTEX_UINT16_VECTORS_H
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if defined(__AVX512BW__)
#define CX_UINT16_LANES 32
#define CX_X86(op, a, b) (cx_uint16_vector)_mm512_##op((__m512i)(a), (__m512i)(b))
#elif defined(__AVX2__)
#define CX_UINT16_LANES 16
#define CX_X86(op, a, b) (cx_uint16_vector)_mm256_##op((__m256i)(a), (__m256i)(b))
#else
#define CX_UINT16_LANES 8
#define CX_X86(op, a, b) (cx_uint16_vector)_mm_##op((__m128i)(a), (__m128i)(b))
#endif

typedef uint16_t cx_uint16_vector
    __attribute__((vector_size(2 * CX_UINT16_LANES), aligned(2), may_alias));
typedef int16_t cx_int16_vector __attribute__((vector_size(2 * CX_UINT16_LANES)));

#define cx_compare_signed(a, b) ((cx_uint16_vector)((cx_int16_vector)(a) > (cx_int16_vector)(b)))

#if defined(__SSE2__)
#define cx_max_signed(a, b) CX_X86(max_epi16, a, b)
#define cx_multiply_high(a, b) CX_X86(mulhi_epu16, a, b)
#define cx_subtract_saturating(a, b) CX_X86(subs_epu16, a, b)
#else
typedef uint32_t cx_uint32_vector __attribute__((vector_size(4 * CX_UINT16_LANES)));
static inline cx_uint16_vector cx_multiply_high(cx_uint16_vector a, cx_uint16_vector b) {
    cx_uint32_vector product = __builtin_convertvector(a, cx_uint32_vector)
        * __builtin_convertvector(b, cx_uint32_vector);
    return __builtin_convertvector(product >> 16, cx_uint16_vector);
}
static inline cx_uint16_vector cx_subtract_saturating(cx_uint16_vector a, cx_uint16_vector b) {
    return (a - b) & (cx_uint16_vector)(a > b);
}
static inline cx_uint16_vector cx_max_signed(cx_uint16_vector a, cx_uint16_vector b) {
    return b ^ ((a ^ b) & cx_compare_signed(a, b));
}
#endif

#define cx_broadcast_lanes(x) ((cx_uint16_vector){0} + (uint16_t)(x))

static inline cx_uint16_vector cx_load_bytes(const uint8_t *bytes) {
#if defined(__AVX512BW__)
    return (cx_uint16_vector)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)bytes));
#elif defined(__AVX2__)
    return (cx_uint16_vector)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)bytes));
#elif defined(__SSE2__)
    return CX_X86(unpacklo_epi8, _mm_loadl_epi64((const __m128i *)bytes), _mm_setzero_si128());
#else
    cx_uint16_vector values;
    for (int i = 0; i < CX_UINT16_LANES; i++) values[i] = bytes[i];
    return values;
#endif
}

/* The sum of the first `count` lanes, or of all if there are fewer. Each must be less than 8192. */
static inline int cx_sum_first_lanes(cx_uint16_vector values, int count) {
    static const int16_t masks[64] = {[0 ... 31] = -1};
    uint64_t words[CX_UINT16_LANES / 4], sum = 0;
    values &= *(const cx_uint16_vector *)(masks + 32 - (count < 32 ? count : 32));
    memcpy(words, &values, sizeof(words));
    for (int i = 0; i < CX_UINT16_LANES / 4; i++) sum += words[i];
    sum = (sum & 0x0000ffff0000ffff) + (sum >> 16 & 0x0000ffff0000ffff);
    return (uint32_t)(sum + (sum >> 32));
}
#endif
