/* A copy that bypasses the processor's cache, for a batch too large to stay there until it is read. */

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

/* An ordinary store first reads the line that it overwrites. A streaming store of a whole line does not. */
static inline void copy_streaming(char *target, const char *source, size_t nbytes) {
    size_t done = -(uintptr_t)target % 64;
    if (done > nbytes) done = nbytes;
    memcpy(target, source, done);
    for (; done + 64 <= nbytes; done += 64)
        for (size_t part = done; part < done + 64; part += 16)
            _mm_stream_si128((__m128i *)(target + part), _mm_loadu_si128((const __m128i *)(source + part)));
    _mm_sfence();
    memcpy(target + done, source + done, nbytes - done);
}
#else
#define copy_streaming memcpy
#endif
