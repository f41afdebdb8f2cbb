/* CRC-32C, by the processor's instructions if it has them, and otherwise by tables. */

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_HAS_INSTRUCTIONS __builtin_cpu_supports("sse4.2")
#define CRC_ADD_WORD _mm_crc32_u64
#define CRC_ADD_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32) /* Every target has them, as on macOS. */
#include <arm_acle.h>
#define CRC_TARGET
#define CRC_HAS_INSTRUCTIONS 1
#define CRC_ADD_WORD __crc32cd
#define CRC_ADD_BYTE __crc32cb
#elif defined(__aarch64__) && defined(__linux__) && defined(__GNUC__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_HAS_INSTRUCTIONS (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define CRC_ADD_WORD __crc32cd
#define CRC_ADD_BYTE __crc32cb
#endif

/* Little-endian, at any alignment. Compilers make one load of each. */
static inline uint32_t load32(const uint8_t *p) {
    return p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}

static inline uint64_t load64(const uint8_t *p) { return load32(p) | (uint64_t)load32(p + 4) << 32; }

/* [n][b] is the remainder of the byte b with n zero bytes after it. */
static uint32_t crc_tables[8][256];

static uint32_t crc32c_by_tables(const uint8_t *data, size_t size) {
    uint32_t crc = 0xFFFFFFFF;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load64(data) ^ crc;
        crc = 0;
        for (int n = 0; n < 8; n++) crc ^= crc_tables[7 - n][word >> 8 * n & 0xFF];
    }
    for (; size; data++, size--) crc = crc >> 8 ^ crc_tables[0][(crc ^ *data) & 0xFF];
    return ~crc;
}

#ifdef CRC_TARGET
CRC_TARGET static uint32_t crc32c_by_instructions(const uint8_t *data, size_t size) {
    uint64_t crc = 0xFFFFFFFF;
    for (; size >= 8; data += 8, size -= 8) crc = CRC_ADD_WORD(crc, load64(data));
    for (; size; data++, size--) crc = CRC_ADD_BYTE((uint32_t)crc, *data);
    return ~(uint32_t)crc;
}
#endif

static uint32_t (*crc32c)(const uint8_t *, size_t) = crc32c_by_tables;

static void crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int n = 0; n < 8; n++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
            crc_tables[n][byte] = crc;
        }
    }
#ifdef CRC_TARGET
    if (CRC_HAS_INSTRUCTIONS) crc32c = crc32c_by_instructions;
#endif
}
