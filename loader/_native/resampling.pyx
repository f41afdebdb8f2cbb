# cython: cdivision=True
"""Resizes 8-bit RGB images with Pillow's filters, to within one level. Pillow's `resize` is the twin."""

cimport numpy as cnp
from libc.math cimport M_PI, ceil, fabs, sin
from libc.stdint cimport INT16_MAX, int16_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

import numpy as np

from loader._native.pixels import takes

cnp.import_array()


cdef extern from "resampling_avx2.h" nogil:
    ctypedef struct Pair:
        pass

    ctypedef struct Taps:
        const int32_t *firsts
        const Pair *weights
        size_t count, pairs
        int bits

    enum: ROW_SLACK

    void resample_across(const uint8_t *, size_t, Taps, int16_t *, int16_t *)
    void resample_down(int16_t **, const Pair *, size_t, int, size_t, uint8_t *)


cdef enum:  # Pillow's numbers
    LANCZOS = 1
    BILINEAR = 2
    BICUBIC = 3

cdef enum:
    MOST_BITS = 21  # More could overflow a sum of half levels.


def resize(image, int filter, size, source, rows, columns):
    """Return some rows and columns of the rectangle `source`, resized to `size`: first across, and then down.

    `source` is (left, top, right, bottom), and may cut through pixels. Only what the filter reaches is read.
    """
    if not takes(image) or filter not in (LANCZOS, BILINEAR, BICUBIC):
        raise ValueError("It needs AVX2, an 8-bit RGB image with contiguous rows, and a filter that it has.")
    cdef cnp.ndarray pixels = image
    left, top, right, bottom = source
    cdef _Axis across = _Axis(filter, pixels.shape[1], left, right, size[1], columns.start, columns.stop, False)
    cdef _Axis down = _Axis(filter, pixels.shape[0], top, bottom, size[0], rows.start, rows.stop, True)
    cdef Py_ssize_t height = down.taps.count, width = across.taps.count, most_pairs = down.taps.pairs
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(3, [height, width, 3], cnp.NPY_UINT8, False)

    # Source rows are resized four at a time, into a ring of row pairs that is small enough to stay in the cache.
    cdef Py_ssize_t span = 3 * (across.stop - across.start), stride = span + 6 * across.taps.pairs + ROW_SLACK
    cdef Py_ssize_t ring_size = most_pairs + 1, pair_bytes = (12 * width + ROW_SLACK + 31) // 32 * 32
    cdef cnp.ndarray memory = np.zeros(most_pairs * sizeof(int16_t *) + 32 + ring_size * pair_bytes + 4 * stride, np.uint8)
    cdef int16_t **sources = <int16_t **> memory.data
    cdef char *ring = <char *> ((<size_t> (sources + most_pairs) + 31) // 32 * 32)
    cdef uint8_t *four_rows = <uint8_t *> ring + ring_size * pair_bytes
    cdef const char *corner = pixels.data + down.start * pixels.strides[0] + 3 * across.start
    cdef Py_ssize_t y, k, first, pairs, made = 0, last_row = down.stop - down.start - 1
    with nogil:
        for y in range(height):
            first, pairs = down.taps.firsts[y] // 2, down.used_pairs[y]
            while made < first + pairs:
                for k in range(4):
                    memcpy(four_rows + k * stride, corner + min(2 * made + k, last_row) * pixels.strides[0], span)
                resample_across(
                    four_rows,
                    stride,
                    across.taps,
                    <int16_t *> (ring + made % ring_size * pair_bytes),
                    <int16_t *> (ring + (made + 1) % ring_size * pair_bytes),
                )
                made += 2
            for k in range(pairs):
                sources[k] = <int16_t *> (ring + (first + k) % ring_size * pair_bytes)
            resample_down(
                sources,
                down.taps.weights + y * most_pairs,
                pairs,
                down.taps.bits,
                3 * width,
                <uint8_t *> result.data + y * result.strides[0],
            )
    return result


cdef class _Axis:
    """The taps of some new positions, which together read the source positions `start:stop`, and count from there."""

    cdef Taps taps
    cdef Py_ssize_t start, stop
    cdef int32_t *used_pairs
    cdef cnp.ndarray _positions, _weights

    def __cinit__(
        self,
        int filter,
        Py_ssize_t length,
        float begin,
        float end,
        Py_ssize_t new_length,
        Py_ssize_t new_start,
        Py_ssize_t new_stop,
        bint even_firsts,
    ):
        if not (0 <= begin < end <= length and 0 <= new_start < new_stop <= new_length):
            raise ValueError("The rectangles must hold pixels, and lie within their images.")
        cdef double scale = <double> (end - begin) / new_length, stretch = max(scale, 1.0), squeeze = 1 / stretch
        cdef double reach = stretch * (1 if filter == BILINEAR else 2 if filter == BICUBIC else 3)
        cdef Py_ssize_t count = new_stop - new_start, room = min(2 * <Py_ssize_t> ceil(reach) + 1, length) + 2
        self._positions = np.empty((2, count), np.int32)
        cdef int32_t *firsts = <int32_t *> self._positions.data
        self.used_pairs = firsts + count

        # No weight is larger than this, even at an edge. The bound keeps a part's pixels those of the whole.
        cdef int bits = MOST_BITS
        while 1.4 * squeeze * (1 << bits) >= INT16_MAX:
            bits -= 1

        cdef cnp.ndarray exact = np.zeros((count, room))
        cdef double *values
        cdef double centre
        cdef Py_ssize_t i, k, first, lead, pairs = 1
        for i in range(count):
            centre = begin + (new_start + i + 0.5) * scale
            first = min(max(<Py_ssize_t> (centre - reach + 0.5), 0), length - 1)
            self.stop = min(<Py_ssize_t> (centre + reach + 0.5), length)
            if i == 0:
                self.start = first
            lead = even_firsts and (first - self.start) % 2
            firsts[i], self.used_pairs[i] = first - self.start - lead, (lead + self.stop - first + 1) // 2
            pairs = max(pairs, self.used_pairs[i])
            values = <double *> exact.data + i * room + lead
            for k in range(self.stop - first):
                values[k] = _weight(filter, fabs((first + k - centre + 0.5) * squeeze))

        self._weights = np.empty((count, 2 * pairs), np.int16)
        cdef int16_t *weights = <int16_t *> self._weights.data
        for i in range(count):
            _round_weights(<double *> exact.data + i * room, 2 * pairs, bits, weights + 2 * pairs * i)
        self.taps = Taps(firsts, <Pair *> weights, count, pairs, bits)


cdef inline void _round_weights(const double *values, Py_ssize_t count, int bits, int16_t *weights) noexcept:
    """Round the running total, so that the weights add up to one and a flat area keeps its level."""
    cdef int64_t rounded, before = 1 << bits  # Starting from one keeps the total positive, so that a cast rounds it.
    cdef double total = before + 0.5, unit = 0
    cdef Py_ssize_t k
    for k in range(count):
        unit += values[k]
    unit = (1 << bits) / unit
    for k in range(count):
        total += values[k] * unit
        rounded = <int64_t> total
        weights[k], before = rounded - before, rounded


cdef inline double _weight(int filter, double distance) noexcept:
    if filter == BILINEAR:
        return max(1 - distance, 0.0)
    if filter == LANCZOS:
        return _sinc(distance) * _sinc(distance / 3) if distance < 3 else 0
    # Keys' cubic convolution, with a = -1/2.
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5 if distance < 2 else 0


cdef inline double _sinc(double x) noexcept:
    return sin(x * M_PI) / (x * M_PI) if x else 1
