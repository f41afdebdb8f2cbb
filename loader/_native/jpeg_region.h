/* Decodes part of a JPEG with libjpeg-turbo. It is C because libjpeg reports errors by longjmp. */

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h> /* jpeglib.h needs FILE */

#include <jpeglib.h>

/* Older versions can crash or give wrong pixels when rows are skipped. */
#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "Region decoding needs libjpeg-turbo 2.1 or later."
#endif

/* Colour is not interpolated across the sides of a region, nor at all in one of 4 columns or fewer. */
#define CONTEXT_COLUMNS 4

typedef struct {
    uint8_t *pixels; /* contiguous RGB, of the whole JPEG's size */
    size_t height, width;
    size_t top, bottom, left, right; /* not empty, and within the image */
    const ptrdiff_t *sampled;        /* the rows to write, ascending, or NULL for all */
    size_t sampled_count;
} Region;

static void give_up(j_common_ptr decoder) { longjmp(*(jmp_buf *)decoder->client_data, 1); }

static void give_up_if_warned(j_common_ptr decoder, int level) {
    if (level < 0) give_up(decoder);
}

/* The last row is always read, so that damage is noticed as far down whatever is sampled. */
static size_t nth_row(const Region *region, size_t n) {
    if (!region->sampled) return region->top + n;
    return n < region->sampled_count ? (size_t)region->sampled[n] : region->bottom - 1;
}

static int read_rows(j_decompress_ptr decoder, const Region *region) {
    jpeg_read_header(decoder, TRUE);
    /* The caller read the size with another parser. Several scans would be held in memory whole. */
    if (decoder->image_height != region->height || decoder->image_width != region->width) return 0;
    if (jpeg_has_multiple_scans(decoder)) return 0;
    decoder->out_color_space = JCS_EXT_RGB;
    jpeg_start_decompress(decoder);

    size_t right = region->right + CONTEXT_COLUMNS;
    JDIMENSION left = region->left > CONTEXT_COLUMNS ? region->left - CONTEXT_COLUMNS : 0;
    JDIMENSION columns = (right < region->width ? right : region->width) - left;
    jpeg_crop_scanline(decoder, &left, &columns); /* moves `left` to where a unit of blocks starts */
    if (decoder->output_components != 3 || left + (size_t)decoder->output_width > region->width) return 0;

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
    if (decoder->output_scanline == decoder->output_height) jpeg_finish_decompress(decoder);
    return 1;
}

/* Not inlined, so that the decoder, which changes after setjmp, is no local variable of this function. */
__attribute__((noinline)) static int try_to_read(
    j_decompress_ptr decoder, const uint8_t *data, size_t size, const Region *region
) {
    jmp_buf on_fault;
    decoder->client_data = &on_fault;
    if (setjmp(on_fault)) return 0;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, data, size);
    return read_rows(decoder, region);
}

/* Returns 0 if libjpeg declines the file or finds any fault in it. */
static int decode_jpeg_region(const uint8_t *data, size_t size, const Region *region) {
    /* A new one each time: a decoder remembers tables, which a file that lacks its own would then use. */
    struct jpeg_decompress_struct decoder = {0};
    struct jpeg_error_mgr errors;
    decoder.err = jpeg_std_error(&errors);
    errors.error_exit = give_up;
    errors.emit_message = give_up_if_warned;
    int decoded = try_to_read(&decoder, data, size, region);
    jpeg_destroy_decompress(&decoder);
    return decoded;
}
