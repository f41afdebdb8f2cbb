/* Loops over 8-bit RGB rows, in AVX2. Call them only if `has_avx2()`. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "avx2.h"

/* An output position is a weighted sum of two source positions. The weights add up to 2048. */
typedef struct {
    int32_t first, second;
    int16_t weights[2];
} Tap;

/* The loops may read and write this many bytes past the end of a row of sums. */
#define SUMS_SLACK 64

#ifdef AVX2

AVX2 static inline __m256i eight_bytes_everywhere(const uint8_t *source) {
    int64_t bytes;
    memcpy(&bytes, source, 8);
    return _mm256_set1_epi64x(bytes);
}

/* Resize one row into `sums`: four numbers for each pixel, of which three are 128 times its samples.
   `weights` has each tap's pair four times, with the middle two of every four taps swapped. */
AVX2 static void blend_columns(
    const uint8_t *row, size_t row_width, const Tap *taps, const int16_t *weights, size_t width, int16_t *sums
) {
    const __m256i pair_up = BOTH_LANES(0, ZERO, 3, ZERO, 1, ZERO, 4, ZERO, 2, ZERO, 5, ZERO, ZERO, ZERO, ZERO, ZERO);
    size_t x = 0;
    /* Eight bytes reach into a third pixel. Taps ascend, so the last of the four decides. */
    for (; x + 4 <= width && (size_t)taps[x + 3].first + 3 <= row_width; x += 4) {
        __m256i halves[2];
        for (int i = 0; i < 2; i++) {
            __m256i low = eight_bytes_everywhere(row + 3 * (size_t)taps[x + i].first);
            __m256i high = eight_bytes_everywhere(row + 3 * (size_t)taps[x + i + 2].first);
            __m256i pairs = _mm256_shuffle_epi8(_mm256_blend_epi32(low, high, 0xF0), pair_up);
            __m256i factors = _mm256_loadu_si256((const __m256i *)(weights + 8 * (x + 2 * i)));
            halves[i] = _mm256_srai_epi32(_mm256_madd_epi16(pairs, factors), 4);
        }
        _mm256_storeu_si256((__m256i *)(sums + 4 * x), _mm256_packs_epi32(halves[0], halves[1]));
    }
    for (; x < width; x++) {
        const uint8_t *first = row + 3 * (size_t)taps[x].first, *second = row + 3 * (size_t)taps[x].second;
        for (int c = 0; c < 3; c++)
            sums[4 * x + c] = (first[c] * taps[x].weights[0] + second[c] * taps[x].weights[1]) >> 4;
    }
}

/* Write one row of pixels from two rows of sums. */
AVX2 static void blend_rows(const int16_t *upper, const int16_t *lower, Tap tap, size_t width, uint8_t *out) {
    const __m256i upper_weight = _mm256_set1_epi16(tap.weights[0]), lower_weight = _mm256_set1_epi16(tap.weights[1]);
    const __m256i drop_fourth = BOTH_LANES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, ZERO, ZERO, ZERO, ZERO);
    const __m256i close_up = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7);
    for (size_t x = 0; x < width; x += 8) {
        __m256i halves[2];
        for (int i = 0; i < 2; i++) {
            __m256i above = _mm256_loadu_si256((const __m256i *)(upper + 4 * x) + i);
            __m256i below = _mm256_loadu_si256((const __m256i *)(lower + 4 * x) + i);
            __m256i sum = _mm256_add_epi16(_mm256_mulhi_epi16(above, upper_weight), _mm256_mulhi_epi16(below, lower_weight));
            halves[i] = _mm256_srai_epi16(_mm256_add_epi16(sum, _mm256_set1_epi16(2)), 2);
        }
        __m256i bytes = _mm256_permute4x64_epi64(_mm256_packus_epi16(halves[0], halves[1]), 0xD8);
        bytes = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(bytes, drop_fourth), close_up);
        if (x + 8 <= width)
            memcpy(out + 3 * x, &bytes, 24);
        else
            memcpy(out + 3 * x, &bytes, 3 * (width - x));
    }
}

/* Write one row to three planes, as `sample * half_gain + (sample * half_gain + offset)`.
   `weights` has that pair for each channel. With `bypass_cache`, the planes must be aligned to 16 bytes. */
AVX2 static void scale_row(
    const uint8_t *row, size_t width, const float *weights, int mirrored, float *const *planes, int bypass_cache
) {
    /* The first 16 of eight pixels' 24 bytes go into one lane, and the last 16 into the other. */
    const __m256i forwards = _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13);
    const __m256i backwards = _mm256_setr_epi32(13, 10, 7, 4, 9, 6, 3, 0);
    const __m256i red = _mm256_or_si256(mirrored ? backwards : forwards, _mm256_set1_epi32(~0xFF));
    for (int c = 0; c < 3; c++) {
        const __m256i widen = _mm256_add_epi32(red, _mm256_set1_epi32(c));
        const float half_gain = weights[2 * c], offset = weights[2 * c + 1];
        const __m256 half_gains = _mm256_set1_ps(half_gain), offsets = _mm256_set1_ps(offset);
        float *out = planes[c];
        size_t x = 0;
        for (; x + 8 <= width; x += 8) {
            const uint8_t *low = mirrored ? row + 3 * (width - 8 - x) + 8 : row + 3 * x;
            const uint8_t *high = mirrored ? low - 8 : low + 8;
            __m256 samples = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(two_lanes(low, high), widen));
            __m256 values = _mm256_fmadd_ps(samples, half_gains, _mm256_fmadd_ps(samples, half_gains, offsets));
            if (bypass_cache) {
                _mm_stream_ps(out + x, _mm256_castps256_ps128(values));
                _mm_stream_ps(out + x + 4, _mm256_extractf128_ps(values, 1));
            } else {
                _mm256_storeu_ps(out + x, values);
            }
        }
        for (; x < width; x++) {
            float sample = row[3 * (mirrored ? width - 1 - x : x) + c];
            out[x] = fmaf(sample, half_gain, fmaf(sample, half_gain, offset));
        }
    }
}

/* Write one row to three planes of bytes. */
AVX2 static void split_row(const uint8_t *row, size_t width, int mirrored, uint8_t *const *planes) {
    /* Each lane takes four pixels, and sorts them into one 32-bit number for each channel. */
    const __m256i forwards = _mm256_setr_epi8(
        0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11, 0, 0, 0, 0, 4, 7, 10, 13, 5, 8, 11, 14, 6, 9, 12, 15, 0, 0, 0, 0
    );
    const __m256i backwards = _mm256_setr_epi8(
        13, 10, 7, 4, 14, 11, 8, 5, 15, 12, 9, 6, 0, 0, 0, 0, 9, 6, 3, 0, 10, 7, 4, 1, 11, 8, 5, 2, 0, 0, 0, 0
    );
    const __m256i sort = mirrored ? backwards : forwards, join = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    size_t x = 0;
    for (; x + 8 <= width; x += 8) {
        const uint8_t *low = mirrored ? row + 3 * (width - 8 - x) + 8 : row + 3 * x;
        __m256i bytes = _mm256_shuffle_epi8(two_lanes(low, mirrored ? low - 8 : low + 8), sort);
        bytes = _mm256_permutevar8x32_epi32(bytes, join);
        _mm_storeu_si64(red + x, _mm256_castsi256_si128(bytes));
        _mm_storeu_si64(green + x, _mm_srli_si128(_mm256_castsi256_si128(bytes), 8));
        _mm_storeu_si64(blue + x, _mm256_extracti128_si256(bytes, 1));
    }
    for (; x < width; x++)
        for (int c = 0; c < 3; c++) planes[c][x] = row[3 * (mirrored ? width - 1 - x : x) + c];
}

/* Write the mean of each sample and its eight neighbours, in which it counts five times. The ends are left out. */
AVX2 static void smooth_row(const uint8_t *row, ptrdiff_t stride, size_t width, uint8_t *restrict out) {
    const uint8_t *above = row - stride, *below = row + stride;
    for (size_t x = 3; x + 3 < 3 * width; x++) {
        uint16_t sum = 6 + 4 * row[x];
        for (size_t at = x - 3, n = 0; n < 3; at += 3, n++) sum += above[at] + row[at] + below[at];
        out[x] = sum / 13;
    }
}

/* Stores that bypass the cache may otherwise be seen after those that announce the batch. */
static void finish_stores(void) { _mm_sfence(); }

#else
#define blend_columns(...)
#define blend_rows(...)
#define scale_row(...)
#define split_row(...)
#define smooth_row(...)
#define finish_stores()
#endif
