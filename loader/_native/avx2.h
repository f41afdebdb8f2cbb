/* What the loops in AVX2 share. `AVX2` marks such a function, and is defined only where it can be compiled. */

#pragma once

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,fma")))
#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
#define ZERO -1 /* in a byte shuffle */

static inline int has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

/* Load 16 bytes into each lane. */
AVX2 static inline __m256i two_lanes(const uint8_t *low, const uint8_t *high) {
    __m256i bytes = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)low));
    return _mm256_inserti128_si256(bytes, _mm_loadu_si128((const __m128i *)high), 1);
}

AVX2 static inline void store_up_to(uint8_t *out, __m256i bytes, size_t room) {
    if (room >= 32) {
        _mm256_storeu_si256((__m256i *)out, bytes);
    } else {
        __m256i spilled = bytes;
        memcpy(out, &spilled, room);
    }
}

#else
#define has_avx2() 0
#endif
