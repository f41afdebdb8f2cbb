/* Decodes part of a JPEG with libjpeg-turbo. It is C because libjpeg reports errors by longjmp. */

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h> /* jpeglib.h needs FILE */
#include <stdlib.h>

#include <jpeglib.h>

#include "jpeg_huffman.h"

/* Older versions can crash or give wrong pixels when rows are skipped. */
#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "Region decoding needs libjpeg-turbo 2.1 or later."
#endif

/* Colour is not interpolated across the sides of a region, nor at all in one of 4 columns or fewer. */
#define CONTEXT_COLUMNS 4

#if JPEG_LIB_VERSION >= 70
#define SCALED_SIZE DCT_h_scaled_size
#else
#define SCALED_SIZE DCT_scaled_size
#endif

typedef struct {
    uint8_t *pixels; /* contiguous RGB, of the whole JPEG's size divided by `reduction` */
    size_t height, width, reduction;
    size_t top, bottom, left, right; /* not empty, and within the image */
    const ptrdiff_t *sampled;        /* the rows to write, ascending, or NULL for all */
    size_t sampled_count;
} Region;

/* The start of libjpeg's private `jpeg_entropy_decoder`, which is the same in all of its versions. */
typedef struct {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
} EntropyDecoder;

/* Where the reading of the scan stands. A unit is one of JPEG's "minimum coded units" of blocks. */
typedef struct {
    jmp_buf on_fault;
    const uint8_t *data, *data_end; /* the file, from the marker after this run of units */
    uint8_t *run, *run_end;         /* this run, unstuffed */
    Bits reader;
    unsigned units_left, restarts, column, first_column, stop_column;
    JCOEF dc[MAX_COMPS_IN_SCAN];
    struct {
        const Table *dc, *ac;
        int component, needs_ac;
    } blocks[D_MAX_BLOCKS_IN_MCU];
} Scan;

/* Most files have the same tables as the one before. */
static _Thread_local Table dc_tables[NUM_HUFF_TBLS], ac_tables[NUM_HUFF_TBLS];

static void give_up(j_common_ptr decoder) { longjmp(((Scan *)decoder->client_data)->on_fault, 1); }

static void give_up_if_warned(j_common_ptr decoder, int level) {
    if (level < 0) give_up(decoder);
}

static ptrdiff_t bits_left(const Scan *scan) { return 8 * (scan->run_end - scan->reader.next) + scan->reader.count; }

static int ends_with(const Scan *scan, int marker) {
    return bits_left(scan) < 8 && scan->data_end - scan->data >= 2 && scan->data[1] == marker;
}

static void start_run(j_decompress_ptr decoder, Scan *scan) {
    scan->run_end = unstuff(&scan->data, scan->data_end, scan->run);
    memset(scan->run_end, 0, 16);
    scan->reader = (Bits){scan->run, 0, 0};
    scan->units_left = decoder->restart_interval;
    memset(scan->dc, 0, sizeof scan->dc);
}

/* libjpeg calls this for each unit in turn, with blocks of zeros, or with none above the region. */
static boolean read_unit(j_decompress_ptr decoder, JBLOCKROW *blocks) {
    Scan *scan = decoder->client_data;
    if (decoder->restart_interval && scan->units_left-- == 0) {
        if (!ends_with(scan, JPEG_RST0 + scan->restarts++ % 8)) give_up((j_common_ptr)decoder);
        scan->data += 2;
        start_run(decoder, scan);
        scan->units_left--;
    }
    int is_wanted = blocks && scan->first_column <= scan->column && scan->column < scan->stop_column, is_damaged = 0;
    if (++scan->column == decoder->MCUs_per_row) scan->column = 0;

    Bits reader = scan->reader;
    for (int n = 0; n < decoder->blocks_in_MCU; n++) {
        unsigned position = 0;
        refill(&reader);
        JCOEF dc = scan->dc[scan->blocks[n].component] += read_value(&reader, scan->blocks[n].dc, &position, &is_damaged);
        if (is_wanted) blocks[n][0][0] = dc;
        if (is_wanted && scan->blocks[n].needs_ac)
            read_block(&reader, scan->blocks[n].ac, blocks[n][0], &is_damaged);
        else
            skip_block(&reader, scan->blocks[n].ac, &is_damaged);
    }
    scan->reader = reader;
    if (is_damaged || bits_left(scan) < 0) give_up((j_common_ptr)decoder);
    return TRUE;
}

/* Have libjpeg take its coefficients from `read_unit`. `left` is the first column that it gives. */
static int take_over_scan(j_decompress_ptr decoder, JDIMENSION left, size_t reduction) {
    Scan *scan = decoder->client_data;
    for (int n = 0; n < decoder->blocks_in_MCU; n++) {
        const jpeg_component_info *component = decoder->cur_comp_info[decoder->MCU_membership[n]];
        int dc = component->dc_tbl_no, ac = component->ac_tbl_no;
        if (!prepare_table(dc_tables + dc, decoder->dc_huff_tbl_ptrs[dc], 0)) return 0;
        if (!prepare_table(ac_tables + ac, decoder->ac_huff_tbl_ptrs[ac], 1)) return 0;
        scan->blocks[n].dc = dc_tables + dc;
        scan->blocks[n].ac = ac_tables + ac;
        scan->blocks[n].component = decoder->MCU_membership[n];
        scan->blocks[n].needs_ac = component->SCALED_SIZE > 1; /* A block that becomes one pixel is its mean. */
    }
    size_t unit_width = DCTSIZE / reduction * (decoder->comps_in_scan == 1 ? 1 : decoder->max_h_samp_factor);
    scan->first_column = left / unit_width;
    scan->stop_column = (left + decoder->output_width + unit_width - 1) / unit_width;
    scan->data = decoder->src->next_input_byte;
    scan->data_end = scan->data + decoder->src->bytes_in_buffer;
    if (!(scan->run = malloc(decoder->src->bytes_in_buffer + SCAN_SLACK))) return 0;
    start_run(decoder, scan);
    ((EntropyDecoder *)decoder->entropy)->decode_mcu = read_unit;
    return 1;
}

/* The last row is always read, so that damage is noticed as far down whatever is sampled. */
static size_t nth_row(const Region *region, size_t n) {
    if (!region->sampled) return region->top + n;
    return n < region->sampled_count ? (size_t)region->sampled[n] : region->bottom - 1;
}

static int read_rows(j_decompress_ptr decoder, const Region *region) {
    jpeg_read_header(decoder, TRUE);
    /* Several scans would be held in memory whole. */
    if (jpeg_has_multiple_scans(decoder) || decoder->arith_code) return 0;
    decoder->out_color_space = JCS_EXT_RGB;
    decoder->scale_num = 1;
    decoder->scale_denom = region->reduction;
    jpeg_calc_output_dimensions(decoder);
    /* The caller read the size with another parser. */
    if (decoder->output_height != region->height || decoder->output_width != region->width) return 0;
    jpeg_start_decompress(decoder);

    size_t right = region->right + CONTEXT_COLUMNS;
    JDIMENSION left = region->left > CONTEXT_COLUMNS ? region->left - CONTEXT_COLUMNS : 0;
    JDIMENSION columns = (right < region->width ? right : region->width) - left;
    jpeg_crop_scanline(decoder, &left, &columns); /* moves `left` to where a unit of blocks starts */
    if (decoder->output_components != 3 || left + (size_t)decoder->output_width > region->width) return 0;
    if (!take_over_scan(decoder, left, region->reduction)) return 0;

    for (size_t i = 0; decoder->output_scanline < region->bottom; i++) {
        size_t row = nth_row(region, i);
        if (row < decoder->output_scanline || row >= region->bottom) return 0;
        while (decoder->output_scanline <= row) {
            JDIMENSION next = decoder->output_scanline;
            /* libjpeg loses its place if a skip starts among rows that share their colour. */
            if (next < row && next % decoder->max_v_samp_factor == 0) {
                if (jpeg_skip_scanlines(decoder, row - next) != row - next) return 0;
            } else {
                JSAMPROW target = region->pixels + (next * region->width + left) * 3;
                if (jpeg_read_scanlines(decoder, &target, 1) != 1) return 0;
            }
        }
    }
    return decoder->output_scanline < decoder->output_height || ends_with(decoder->client_data, JPEG_EOI);
}

/* Not inlined, so that the decoder, which changes after setjmp, is no local variable of this function. */
__attribute__((noinline)) static int try_to_read(
    j_decompress_ptr decoder, const uint8_t *data, size_t size, const Region *region
) {
    if (setjmp(((Scan *)decoder->client_data)->on_fault)) return 0;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, data, size);
    return read_rows(decoder, region);
}

/* Returns 0 if libjpeg declines the file or finds any fault in it. */
static int decode_jpeg_region(const uint8_t *data, size_t size, const Region *region) {
    /* A new one each time: a decoder remembers tables, which a file that lacks its own would then use. */
    struct jpeg_decompress_struct decoder = {0};
    Scan scan = {0};
    decoder.client_data = &scan;
    struct jpeg_error_mgr errors;
    decoder.err = jpeg_std_error(&errors);
    errors.error_exit = give_up;
    errors.emit_message = give_up_if_warned;
    int decoded = try_to_read(&decoder, data, size, region);
    jpeg_destroy_decompress(&decoder);
    free(scan.run);
    return decoded;
}
