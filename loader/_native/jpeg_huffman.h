/* Decodes the Huffman codes of a sequential JPEG (ITU-T T.81, F.2.2) in libjpeg's place. Include jpeglib.h first.

   No code can be found without reading all before it, so this is most of the time of decoding a crop. libjpeg reads
   the blocks that nobody wants one code at a time. Here one look-up passes over several. */

#include <stdint.h>
#include <string.h>

#define WINDOW 11 /* the bits of one look-up */
#define LONGEST_CODE 16
#define LONGEST_VALUE 11 /* in an 8-bit JPEG. So the 56 bits of one refill hold any two codes with their values. */

#define LAST 63            /* the position of a block's last coefficient */
#define END_OF_BLOCK 128   /* as a step, which ends a block from any position */
#define LONGEST_RUN_UP 15  /* the most positions that a skip passes before its last code */

/* More than the bytes that one unit of blocks can read, so the end of the data is checked only after each. */
#define SCAN_SLACK (D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16)

/* A code with its value: their length in bits, how far they move along the block, and what to add to those bits to
   make the coefficient. They are packed, since a look-up is one load. 0 is no code. */
typedef uint32_t Symbol;
#define SYMBOL(length, step, offset) ((Symbol)(length) | (Symbol)(step) << 8 | (Symbol)(offset) << 16)
#define LENGTH(symbol) ((symbol) & 63)
#define STEP(symbol) ((symbol) >> 8 & 255)

typedef struct {
    uint8_t counts[LONGEST_CODE + 1], meanings[256]; /* as in the file */
    int is_ac;
    Symbol symbols[1 << WINDOW];
    uint16_t skips[1 << WINDOW]; /* the length and the step of all codes in the window together */
} Table;

typedef struct {
    const uint8_t *next;
    uint64_t bits; /* from the highest down */
    unsigned count;
} Bits;

static const uint8_t ZIGZAG[LAST + 1 + END_OF_BLOCK] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62,
    /* The end of a block writes its 0 to the last place. A run that is too long goes there too, as in libjpeg. */
    [LAST ... LAST + END_OF_BLOCK] = LAST,
};

static Symbol symbol_of(const Table *table, unsigned number, unsigned code, unsigned length, int is_positive) {
    unsigned size = table->meanings[number] & 15, run = table->meanings[number] >> 4;
    unsigned step = !table->is_ac ? 0 : size || run == 15 ? run + 1 : END_OF_BLOCK;
    return SYMBOL(length + size, step, (is_positive ? 0 : 1 - (1u << size)) - (code << size));
}

/* Returns 0 if there is no such code. */
__attribute__((noinline)) static Symbol long_symbol(const Table *table, uint64_t bits) {
    for (unsigned length = 1, first = 0, number = 0; length <= LONGEST_CODE; length++) {
        unsigned code = bits >> (64 - length), count = table->counts[length];
        if (code - first < count) return symbol_of(table, number + code - first, code, length, bits >> (63 - length) & 1);
        number += count;
        first = (first + count) << 1;
    }
    return 0;
}

static uint16_t skip_of(const Table *table, const uint8_t *code_lengths, unsigned window) {
    unsigned length = 0, step = 0;
    while (length < WINDOW && step <= LONGEST_RUN_UP) {
        unsigned rest = window << length & ((1 << WINDOW) - 1);
        Symbol symbol = table->symbols[rest];
        if (!symbol || length + code_lengths[rest] > WINDOW) break;
        length += LENGTH(symbol);
        step += STEP(symbol);
    }
    return SYMBOL(length, step, 0);
}

/* Fill `table` from one that libjpeg has checked, unless it holds that one already. Returns 0 for an unusual one. */
static int prepare_table(Table *table, const JHUFF_TBL *source, int is_ac) {
    unsigned total = 0;
    for (unsigned length = 1; length <= LONGEST_CODE; length++) total += source->bits[length];
    if (total == 0 || total > 256) return 0;
    if (!memcmp(table->counts + 1, source->bits + 1, LONGEST_CODE) && !memcmp(table->meanings, source->huffval, total))
        return 1;
    for (unsigned number = 0; number < total; number++)
        if ((source->huffval[number] & 15) > LONGEST_VALUE) return 0;
    memcpy(table->counts, source->bits, sizeof table->counts);
    memcpy(table->meanings, source->huffval, total);
    table->is_ac = is_ac;

    /* The window must hold the code, and the value's first bit, which is its sign. */
    uint8_t code_lengths[1 << WINDOW];
    unsigned window = 0;
    for (unsigned length = 1, code = 0, number = 0; length < WINDOW; length++, code <<= 1)
        for (unsigned i = 0; i < table->counts[length]; i++, code++, number++)
            for (int is_positive = 0; is_positive < 2; is_positive++) {
                Symbol symbol = symbol_of(table, number, code, length, is_positive);
                for (unsigned n = 1 << (WINDOW - 1 - length); n && window < 1 << WINDOW; n--, window++) {
                    table->symbols[window] = symbol;
                    code_lengths[window] = length;
                }
            }
    memset(table->symbols + window, 0, ((1 << WINDOW) - window) * sizeof(Symbol));
    for (window = 0; is_ac && window < 1 << WINDOW; window++) table->skips[window] = skip_of(table, code_lengths, window);
    return 1;
}

static inline void refill(Bits *reader) {
    uint64_t word;
    memcpy(&word, reader->next, 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    reader->bits |= word >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= 56;
}

/* Pass the next code and its value, and return it. `symbol` is what the look-up gave. */
static inline Symbol take(Bits *reader, const Table *table, Symbol symbol, int *is_damaged) {
    if (__builtin_expect(!symbol, 0) && !(symbol = long_symbol(table, reader->bits))) {
        *is_damaged = 1;
        symbol = SYMBOL(1, END_OF_BLOCK, 0);
    }
    reader->bits <<= LENGTH(symbol);
    reader->count -= LENGTH(symbol);
    return symbol;
}

static inline JCOEF read_value(Bits *reader, const Table *table, unsigned *position, int *is_damaged) {
    uint64_t bits = reader->bits;
    Symbol symbol = take(reader, table, table->symbols[bits >> (64 - WINDOW)], is_damaged);
    *position += STEP(symbol);
    return (JCOEF)((bits >> (-symbol & 63)) + (symbol >> 16));
}

/* Read the AC coefficients into a block of zeros. */
static inline void read_block(Bits *reader, const Table *table, JCOEF *block, int *is_damaged) {
    for (unsigned position = 0;;) {
        JCOEF value = read_value(reader, table, &position, is_damaged);
        block[ZIGZAG[position]] = value;
        if (position >= LAST) return;
        refill(reader);
        value = read_value(reader, table, &position, is_damaged);
        block[ZIGZAG[position]] = value;
        if (position >= LAST) return;
    }
}

static inline void skip_block(Bits *reader, const Table *table, int *is_damaged) {
    unsigned position = 0;
    /* A full block has no code for its end, so near that a skip could run into the next. */
    while (position < LAST - LONGEST_RUN_UP) {
        Symbol skip = table->skips[reader->bits >> (64 - WINDOW)];
        refill(reader); /* after the look-up, which then need not wait for it */
        position += STEP(take(reader, table, skip, is_damaged));
    }
    while (position < LAST) {
        refill(reader);
        read_value(reader, table, &position, is_damaged);
    }
}

/* Copy the data up to the next marker, without the zeros that follow each 0xFF. Returns the end of the copy. */
static uint8_t *unstuff(const uint8_t **data, const uint8_t *end, uint8_t *out) {
    for (;;) {
        const uint8_t *found = memchr(*data, 0xFF, end - *data);
        size_t size = (found ? found : end) - *data;
        memcpy(out, *data, size);
        out += size;
        *data += size;
        if (end - *data < 2 || (*data)[1]) return out;
        *out++ = 0xFF;
        *data += 2;
    }
}
