/* The two passes of an antialiased resize of 8-bit RGB, in AVX2. Call them only if `has_avx2()`.

   Weights are int16, with `bits` binary places. Pillow's have 22, which would take twice the multiplications. So where
   the first pass comes close to a half level, Pillow may round it the other way, and the second pass could widen that to
   two levels. Such samples are therefore kept as the half: the rows between the passes count in half levels. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "avx2.h"

/* In 256ths of a level: more than the first pass can differ from Pillow's. */
#define CLOSE_TO_HALF 8

/* The loops may read and write this many bytes past the end of a source row or of a row pair. */
#define ROW_SLACK 128

/* The weights of two neighbouring source positions. */
typedef struct {
    int16_t weights[2];
} Pair;

/* How `count` new positions are made: each from `pairs` pairs of source positions, which begin at its first. */
typedef struct {
    const int32_t *firsts;
    const Pair *weights;
    size_t count, pairs;
    int bits;
} Taps;

#ifdef AVX2

AVX2 static inline __m256i add_weighted(__m256i sums, __m256i sample_pairs, const Pair *weights) {
    int32_t both;
    memcpy(&both, weights, 4);
    return _mm256_add_epi32(sums, _mm256_madd_epi16(sample_pairs, _mm256_set1_epi32(both)));
}

AVX2 static inline __attribute__((always_inline)) void across(
    const uint8_t *rows, size_t stride, Taps taps, size_t pairs, int16_t *upper, int16_t *lower
) {
    const __m256i front = BOTH_LANES(0, ZERO, 3, ZERO, 1, ZERO, 4, ZERO, 2, ZERO, 5, ZERO, ZERO, ZERO, ZERO, ZERO);
    const __m256i back = BOTH_LANES(6, ZERO, 9, ZERO, 7, ZERO, 10, ZERO, 8, ZERO, 11, ZERO, ZERO, ZERO, ZERO, ZERO);
    const __m256i pair_levels = BOTH_LANES(1, ZERO, 9, ZERO, 3, ZERO, 11, ZERO, 5, ZERO, 13, ZERO, ZERO, ZERO, ZERO, ZERO);
    const __m256i under_half = _mm256_set1_epi16(128 - CLOSE_TO_HALF), over_half = _mm256_set1_epi16(128 + CLOSE_TO_HALF);
    const __m128i shift = _mm_cvtsi32_si128(taps.bits - 8);
    const Pair *weights = taps.weights;
    for (size_t x = 0; x < taps.count; x++, weights += pairs) {
        const uint8_t *source = rows + 3 * (size_t)taps.firsts[x];
        __m256i even = _mm256_setzero_si256(), odd = even;
        for (size_t k = 0; k < pairs; k += 2, source += 12) {
            __m256i evens = two_lanes(source, source + 2 * stride), odds = two_lanes(source + stride, source + 3 * stride);
            even = add_weighted(even, _mm256_shuffle_epi8(evens, front), weights + k);
            odd = add_weighted(odd, _mm256_shuffle_epi8(odds, front), weights + k);
            if (k + 1 == pairs) break;
            even = add_weighted(even, _mm256_shuffle_epi8(evens, back), weights + k + 1);
            odd = add_weighted(odd, _mm256_shuffle_epi8(odds, back), weights + k + 1);
        }
        /* In 256ths of a level. Saturation clips them to the range of a byte. */
        __m256i fine = _mm256_packus_epi32(_mm256_sra_epi32(even, shift), _mm256_sra_epi32(odd, shift));
        __m256i halves = _mm256_add_epi16(
            _mm256_shuffle_epi8(_mm256_adds_epu16(fine, under_half), pair_levels),
            _mm256_shuffle_epi8(_mm256_adds_epu16(fine, over_half), pair_levels)
        );
        _mm_storeu_si128((__m128i *)(upper + 6 * x), _mm256_castsi256_si128(halves));
        _mm_storeu_si128((__m128i *)(lower + 6 * x), _mm256_extracti128_si256(halves, 1));
    }
}

/* Resize four rows into two row pairs. In a pair, each sample of one row is followed by the sample below it. */
AVX2 static void resample_across(const uint8_t *rows, size_t stride, Taps taps, int16_t *upper, int16_t *lower) {
    /* The usual lengths get unrolled loops. */
    switch (taps.pairs) {
    case 1: across(rows, stride, taps, 1, upper, lower); break;
    case 2: across(rows, stride, taps, 2, upper, lower); break;
    case 3: across(rows, stride, taps, 3, upper, lower); break;
    case 4: across(rows, stride, taps, 4, upper, lower); break;
    default: across(rows, stride, taps, taps.pairs, upper, lower);
    }
}

/* Write one row of `count` samples, as the weighted sum of some row pairs. */
AVX2 static void resample_down(
    int16_t *const *row_pairs, const Pair *weights, size_t pairs, int bits, size_t count, uint8_t *out
) {
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7), half = _mm256_set1_epi32(1 << bits);
    const __m128i shift = _mm_cvtsi32_si128(bits + 1);
    for (size_t x = 0; x < count; x += 32) {
        __m256i sums[4] = {half, half, half, half};
        for (size_t k = 0; k < pairs; k++)
            for (int i = 0; i < 4; i++)
                sums[i] = add_weighted(sums[i], _mm256_loadu_si256((const __m256i *)(row_pairs[k] + 2 * x) + i), weights + k);
        for (int i = 0; i < 4; i++) sums[i] = _mm256_sra_epi32(sums[i], shift);
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]), _mm256_packs_epi32(sums[2], sums[3]));
        store_up_to(out + x, _mm256_permutevar8x32_epi32(bytes, in_order), count - x);
    }
}

#else
#define resample_across(...)
#define resample_down(...)
#endif
