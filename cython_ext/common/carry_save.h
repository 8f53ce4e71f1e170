/* Column sums of a bit matrix's rows, by carry-save adders on whole vectors.

   The sums are kept as 8 bit planes: bit c of plane p is bit p of column c's sum. A row costs
   about 5 vector operations, and one transposition at the end turns the planes into bytes. */
#ifndef CORTEX_CARRY_SAVE_H
#define CORTEX_CARRY_SAVE_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CX_INLINE static inline __attribute__((always_inline))

/* CX_INTERLEAVE: interleave the low or high halves of each 16 bytes of two vectors. */
#if defined(__AVX2__)
#include <immintrin.h>
#define CX_PLANE_WORDS 4
#define CX_INTERLEAVE(op, a, b) (cx_plane)_mm256_unpack##op((__m256i)(a), (__m256i)(b))
#else
#include <emmintrin.h>
#define CX_PLANE_WORDS 2
#define CX_INTERLEAVE(op, a, b) (cx_plane)_mm_unpack##op((__m128i)(a), (__m128i)(b))
#endif

typedef uint64_t cx_plane __attribute__((vector_size(8 * CX_PLANE_WORDS), aligned(1), may_alias));

/* A full adder: add a and b to *sum, and return the carry. */
CX_INLINE cx_plane cx_add_pair(cx_plane *sum, cx_plane a, cx_plane b) {
    cx_plane odd = a ^ b, carry = (a & b) | (odd & *sum);
    *sum ^= odd;
    return carry;
}

/* Add 8 rows to planes 0 to 2, and return the carry into plane 3. */
CX_INLINE cx_plane cx_add_eight_rows(
    cx_plane *planes, const uint64_t *matrix, ptrdiff_t words, const int32_t *rows
) {
    cx_plane twos[2], fours[2];
    for (int half = 0; half < 2; half++) {
        for (int pair = 0; pair < 2; pair++, rows += 2)
            twos[pair] = cx_add_pair(
                planes, *(const cx_plane *)(matrix + rows[0] * words),
                *(const cx_plane *)(matrix + rows[1] * words));
        fours[half] = cx_add_pair(planes + 1, twos[0], twos[1]);
    }
    return cx_add_pair(planes + 2, fours[0], fours[1]);
}

/* Set planes 0 to 2 to the sum of 1 to 7 rows, with no branch on their number. */
CX_INLINE void cx_sum_first_rows(
    cx_plane *planes, const uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int row_count
) {
    static const int64_t masks[14] = {-1, -1, -1, -1, -1, -1, -1};
    cx_plane row[7];
    for (int i = 0; i < 7; i++) {
        int64_t mask = masks[7 - row_count + i]; /* 0 from i = row_count on */
        row[i] = *(const cx_plane *)(matrix + rows[i & mask] * words) & (uint64_t)mask;
    }
    planes[0] = row[0];
    planes[1] = cx_add_pair(planes, row[1], row[2]);
    cx_plane carry = cx_add_pair(planes, row[3], row[4]);
    planes[2] = cx_add_pair(planes + 1, carry, cx_add_pair(planes, row[5], row[6]));
}

/* Exchange the bits of *low that are outside `mask` with the bits of *high that are inside it. */
CX_INLINE void cx_swap_bits(cx_plane *low, cx_plane *high, int shift, uint64_t mask) {
    cx_plane difference = (*low >> shift ^ *high) & mask;
    *high ^= difference;
    *low ^= difference << shift;
}

/* Write each column's sum as a byte. Only the first `plane_count` planes, 4 or 8, are not zero. */
CX_INLINE void cx_store_sums(cx_plane *planes, const int plane_count, uint8_t *counts) {
    for (int p = 0; p < plane_count; p += 2)
        cx_swap_bits(planes + p, planes + p + 1, 1, 0x5555555555555555);
    for (int p = 0; p < plane_count; p += 4)
        for (int i = p; i < p + 2; i++)
            cx_swap_bits(planes + i, planes + i + 2, 2, 0x3333333333333333);
    for (int p = 0; p < 4; p++) cx_swap_bits(planes + p, planes + p + 4, 4, 0x0f0f0f0f0f0f0f0f);
    /* Byte b of planes[p] is now the sum of column 8 * b + p. Three perfect shuffles order them. */
    for (int round = 0; round < 3; round++) {
        cx_plane shuffled[8];
        for (int p = 0; p < 4; p++) {
            shuffled[2 * p] = CX_INTERLEAVE(lo_epi8, planes[p], planes[p + 4]);
            shuffled[2 * p + 1] = CX_INTERLEAVE(hi_epi8, planes[p], planes[p + 4]);
        }
        for (int p = 0; p < 8; p++) planes[p] = shuffled[p];
    }
#if defined(__AVX2__)
    for (int p = 0; p < 4; p++) { /* the upper 16 bytes of each vector hold columns 128 to 255 */
        __m256i first = (__m256i)planes[2 * p], second = (__m256i)planes[2 * p + 1];
        ((cx_plane *)counts)[p] = (cx_plane)_mm256_permute2x128_si256(first, second, 0x20);
        ((cx_plane *)counts)[p + 4] = (cx_plane)_mm256_permute2x128_si256(first, second, 0x31);
    }
#else
    for (int p = 0; p < 8; p++) ((cx_plane *)counts)[p] = planes[p];
#endif
}

/* Sum the first CX_PLANE_WORDS words of up to 255 rows. */
CX_INLINE void cx_sum_columns(
    const uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int row_count, uint8_t *counts
) {
    cx_plane planes[8] = {{0}};
    if (row_count & 7) cx_sum_first_rows(planes, matrix, words, rows, row_count & 7);
    int i = row_count & 7;
    if (row_count & 8) planes[3] = cx_add_eight_rows(planes, matrix, words, rows + i);
    if (row_count < 16) {
        cx_store_sums(planes, 4, counts);
        return;
    }
    for (i = row_count & 15; i < row_count; i += 16) {
        cx_plane eights = cx_add_eight_rows(planes, matrix, words, rows + i);
        cx_plane carry = cx_add_pair(
            planes + 3, eights, cx_add_eight_rows(planes, matrix, words, rows + i + 8));
        for (int p = 4; p < 8; p++) {
            cx_plane next_carry = planes[p] & carry;
            planes[p] ^= carry;
            carry = next_carry;
        }
    }
    cx_store_sums(planes, 8, counts);
}

/* As cx_count_rows, for rows of at least CX_PLANE_WORDS words. */
static inline void cx_count_rows_carry_save(
    const uint64_t *matrix, ptrdiff_t words, const int32_t *rows, int row_count, uint8_t *counts
) {
    if (words == CX_PLANE_WORDS) { /* a constant row length saves a multiplication for each row */
        cx_sum_columns(matrix, CX_PLANE_WORDS, rows, row_count, counts);
        return;
    }
    for (ptrdiff_t word = 0; word < words; word += CX_PLANE_WORDS) {
        if (word + CX_PLANE_WORDS > words) word = words - CX_PLANE_WORDS; /* overlap the last */
        cx_sum_columns(matrix + word, words, rows, row_count, counts + 64 * word);
    }
}
#endif
