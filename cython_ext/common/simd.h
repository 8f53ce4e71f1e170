/* The primitives that compilers do not vectorise. Bit i of a row is bit i % 8 of its byte i / 8. */
#ifndef CORTEX_SIMD_H
#define CORTEX_SIMD_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif
/* AVX-512 adds a word of bits to byte counters in one instruction, so it needs no adder tree. */
#if defined(__SSE2__) && !defined(__AVX512BW__)
#include "carry_save.h"
#endif

/* GCC deletes calls of a function that only prefetches, unless it also has a volatile statement. */
static inline void cx_prefetch(const void *address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* cx_counters: 64 byte counters.  cx_add_bits: add one word's bits to them.
   cx_find_nonzero_bytes: a bit for each of 64 bytes that is not zero.
   CX_BLOCK: counter sets kept in registers. */
#if defined(__AVX512BW__)
#define CX_BLOCK 8
typedef __m512i cx_counters;
static inline void cx_add_bits(cx_counters *counters, const uint64_t *word) {
    *counters = _mm512_mask_sub_epi8(*counters, *word, *counters, _mm512_set1_epi8(-1));
}
static inline uint64_t cx_find_nonzero_bytes(const uint8_t *bytes) {
    __m512i v = _mm512_loadu_si512(bytes);
    return _mm512_test_epi8_mask(v, v);
}
#elif defined(__AVX2__)
#define CX_BLOCK 4
typedef struct { __m256i half[2]; } cx_counters;
static inline void cx_add_bits(cx_counters *counters, const uint64_t *word) {
    const int64_t each = 0x0101010101010101;
    const __m256i bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    const __m256i all = _mm256_set1_epi64x((int64_t)*word);
    for (int64_t h = 0; h < 2; h++) {
        __m256i byte = _mm256_setr_epi64x(
            each * (4 * h), each * (4 * h + 1), each * (4 * h + 2), each * (4 * h + 3));
        __m256i on = _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(all, byte), bit), bit);
        counters->half[h] = _mm256_sub_epi8(counters->half[h], on);
    }
}
static inline uint64_t cx_find_nonzero_bytes(const uint8_t *bytes) {
    uint64_t zero = 0;
    for (int h = 0; h < 2; h++) {
        __m256i v = _mm256_loadu_si256((const __m256i *)bytes + h);
        v = _mm256_cmpeq_epi8(v, _mm256_setzero_si256());
        zero |= (uint64_t)(uint32_t)_mm256_movemask_epi8(v) << 32 * h;
    }
    return ~zero;
}
#else
#define CX_BLOCK 1
#define CX_LOW7 0x7f7f7f7f7f7f7f7full
#define CX_FLAGS(x) (((((x) & CX_LOW7) + CX_LOW7) | (x)) >> 7 & 0x0101010101010101ull)
#define CX_1(b) CX_FLAGS((b) * 0x0101010101010101ull & 0x8040201008040201ull)
#define CX_4(b) CX_1(b), CX_1(b + 1), CX_1(b + 2), CX_1(b + 3)
#define CX_16(b) CX_4(b), CX_4(b + 4), CX_4(b + 8), CX_4(b + 12)
#define CX_64(b) CX_16(b), CX_16(b + 16), CX_16(b + 32), CX_16(b + 48)
static const uint64_t cx_spread[256] = {CX_64(0), CX_64(64), CX_64(128), CX_64(192)};
typedef struct { uint64_t eighth[8]; } cx_counters;
static inline void cx_add_bits(cx_counters *counters, const uint64_t *word) {
    for (int b = 0; b < 8; b++) counters->eighth[b] += cx_spread[((const uint8_t *)word)[b]];
}
static inline uint64_t cx_find_nonzero_bytes(const uint8_t *bytes) {
#if defined(__SSE2__)
    uint64_t zero = 0;
    for (int q = 0; q < 4; q++) {
        __m128i v = _mm_loadu_si128((const __m128i *)bytes + q);
        zero |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(v, _mm_setzero_si128())) << 16 * q;
    }
    return ~zero;
#else
    uint64_t found = 0, eight;
    for (int b = 0; b < 8; b++) {
        memcpy(&eight, bytes + 8 * b, 8);
        found |= (CX_FLAGS(eight) * 0x0102040810204080ull >> 56) << 8 * b;
    }
    return found;
#endif
}
#endif

#define CX_SET_WORDS (CX_BLOCK < 2 ? 2 : CX_BLOCK) /* the words in one vector register */

static inline __attribute__((always_inline)) void cx_count_block(
    const uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int n, uint8_t *counts,
    const int block
) {
    cx_counters counters[CX_BLOCK];
    for (int w = 0; w < block; w++) counters[w] = (cx_counters){0};
    for (int i = 0; i < n; i++) {
        const uint64_t *row = matrix + rows[i] * words;
        for (int w = 0; w < block; w++) cx_add_bits(counters + w, row + w);
    }
    for (int w = 0; w < block; w++) memcpy(counts + 64 * w, counters + w, 64);
}

/* A macro, because the size of a vector type must be a constant expression. */
#define CX_SET_BLOCK(matrix, words, rows, n, bits, block) { \
    typedef uint64_t vector __attribute__((vector_size(8 * block), aligned(8), may_alias)); \
    const vector mask = *(const vector *)(bits); \
    for (int i = 0; i < n; i++) *(vector *)(matrix + rows[i] * words) |= mask; \
}

/* Blocks of a constant width let the compiler keep them in registers. */
#define CX_BLOCKS_OF(block, max_block, visit, per_word) \
    for (; block <= max_block && w + block <= words; w += block) \
        visit(matrix + w, words, rows, n, per_word, block);
#define CX_EACH_BLOCK(...) \
    ptrdiff_t w = 0; \
    CX_BLOCKS_OF(8, __VA_ARGS__) CX_BLOCKS_OF(4, __VA_ARGS__) \
    CX_BLOCKS_OF(2, __VA_ARGS__) CX_BLOCKS_OF(1, __VA_ARGS__)

/* counts[c] = how many of the n <= 255 given rows of a bit matrix have bit c set. */
static inline void cx_count_rows(
    const uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int n, uint8_t *counts
) {
#if defined(CX_PLANE_WORDS)
    if (words >= CX_PLANE_WORDS) {
        cx_count_rows_carry_save(matrix, words, rows, n, counts);
        return;
    }
#endif
    CX_EACH_BLOCK(CX_BLOCK, cx_count_block, counts + 64 * w)
}

/* Set `bits` in each of the given rows. */
static inline void cx_set_rows(
    uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int n, const uint64_t *bits
) {
    CX_EACH_BLOCK(CX_SET_WORDS, CX_SET_BLOCK, bits + w)
}
#endif
