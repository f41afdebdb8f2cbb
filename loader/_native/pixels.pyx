# cython: cdivision=True
"""Resizes, scales and smooths 8-bit RGB images, to the bit as their twins in `vision` do."""

cimport numpy as cnp
from libc.math cimport floorf, lrintf
from libc.stdint cimport INT32_MAX, int16_t, int32_t, uint8_t, uintptr_t
from libc.stdlib cimport calloc, free

cnp.import_array()


cdef extern from "pixels_avx2.h" nogil:
    ctypedef struct Tap:
        int32_t first, second
        int16_t weights[2]

    enum: SUMS_SLACK

    bint has_avx2()
    void blend_columns(const uint8_t *, size_t, const Tap *, const int16_t *, size_t, int16_t *)
    void blend_rows(const int16_t *, const int16_t *, Tap, size_t, uint8_t *)
    void scale_row(const uint8_t *, size_t, const float *, bint, float **, bint)
    void split_row(const uint8_t *, size_t, bint, uint8_t **)
    void smooth_row(const uint8_t *, Py_ssize_t, size_t, uint8_t *)
    void finish_stores()


cdef struct Rgb:
    uint8_t *data
    Py_ssize_t height, width, row_stride


# Other processors get OpenCV's own vector code, which on Arm may also round differently.
SUPPORTED = has_avx2()


cpdef bint takes(image):
    """Whether the loops run on this processor, and this is one 8-bit RGB image with contiguous rows."""
    if not has_avx2() or not cnp.PyArray_CheckExact(image):
        return False
    cdef cnp.ndarray array = image
    return (
        cnp.PyArray_TYPE(array) == cnp.NPY_UINT8
        and array.ndim == 3
        and _is_side(array.shape[0])
        and _is_side(array.shape[1])
        and array.shape[2] == array.strides[1] == 3
        and array.strides[2] == 1
    )


def resize_linear(image, Py_ssize_t height, Py_ssize_t width):
    """Return what `cv2.resize` does with `INTER_LINEAR`."""
    cdef Rgb source = _rgb(image)
    if not (_is_side(height) and _is_side(width)):
        raise ValueError(f"An image cannot have the size {height, width}.")
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(3, [height, width, 3], cnp.NPY_UINT8, False)
    cdef Rgb out = Rgb(<uint8_t *> result.data, height, width, 3 * width)
    cdef size_t sums_bytes = 4 * width * sizeof(int16_t) + SUMS_SLACK
    cdef Tap *taps = <Tap *> calloc(width, sizeof(Tap))
    cdef int16_t *weights = <int16_t *> calloc(8 * (width + 4), sizeof(int16_t))
    cdef char *sums = <char *> calloc(2, sums_bytes)
    try:
        if not taps or not weights or not sums:
            raise MemoryError
        with nogil:
            _plan_columns(source.width, width, taps, weights)
            _resize(source, out, taps, weights, [<int16_t *> sums, <int16_t *> (sums + sums_bytes)])
    finally:
        free(taps)
        free(weights)
        free(sums)
    return result


def rows_read(Py_ssize_t height, Py_ssize_t new_height, Py_ssize_t start, Py_ssize_t stop):
    """Return the rows, ascending, from which `resize_linear` makes the rows `start:stop` of its result."""
    if not (_is_side(height) and _is_side(new_height) and 0 <= start <= stop <= new_height):
        raise ValueError("The rows must lie within the result.")
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, [min(2 * (stop - start), height)], cnp.NPY_INTP, False)
    cdef cnp.npy_intp *rows = <cnp.npy_intp *> result.data
    cdef Py_ssize_t y, row, count = 0
    cdef Tap tap
    for y in range(start, stop):
        tap = _tap(y, height, new_height)
        for row in range(tap.first, tap.second + 1):
            if not count or row > rows[count - 1]:
                rows[count] = row
                count += 1
    return result[:count]


def scale_planes(image, cnp.ndarray weights not None, bint mirrored, cnp.ndarray out not None):
    """Write each channel, scaled by its row of `weights`, (half gain, offset), to its plane of `out`."""
    cdef Rgb source = _rgb(image)
    cdef Py_ssize_t y, channel, height = source.height, width = source.width
    if not (_holds(weights, cnp.NPY_FLOAT32, 2, [3, 2]) and _holds(out, cnp.NPY_FLOAT32, 3, [3, height, width])):
        raise ValueError("It needs float32 planes of the image's size, and a pair of weights for each.")
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("The planes are read-only.")
    # Part of a batch is not read again soon, and would only push what is out of the processor's cache.
    cdef bint bypass_cache = (
        not cnp.PyArray_CHKFLAGS(out, cnp.NPY_ARRAY_OWNDATA) and width % 4 == 0 and <uintptr_t> out.data % 16 == 0
    )
    cdef float *values = <float *> out.data
    cdef const float *pairs = <float *> weights.data
    cdef float *planes[3]
    with nogil:
        for y in range(height):
            for channel in range(3):
                planes[channel] = values + (channel * height + y) * width
            scale_row(source.data + y * source.row_stride, width, pairs, mirrored, planes, bypass_cache)
        finish_stores()


def split_planes(image, bint mirrored, cnp.ndarray out not None):
    """Write each channel to its plane of `out`."""
    cdef Rgb source = _rgb(image)
    cdef Py_ssize_t y, channel, height = source.height, width = source.width
    if not (_holds(out, cnp.NPY_UINT8, 3, [3, height, width]) and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("It needs writable uint8 planes of the image's size.")
    cdef uint8_t *planes[3]
    with nogil:
        for y in range(height):
            for channel in range(3):
                planes[channel] = <uint8_t *> out.data + (channel * height + y) * width
            split_row(source.data + y * source.row_stride, width, mirrored, planes)


def smooth(image):
    """Return the image under Pillow's `SMOOTH` filter, which leaves the outermost pixels as they are."""
    cdef Rgb source = _rgb(image)
    cdef cnp.ndarray result = image.copy()
    cdef uint8_t *out = <uint8_t *> result.data
    cdef Py_ssize_t y
    with nogil:
        for y in range(1, source.height - 1):
            smooth_row(source.data + y * source.row_stride, source.row_stride, source.width, out + 3 * y * source.width)
    return result


cdef Rgb _rgb(image) except *:
    if not takes(image):
        raise ValueError("It needs AVX2, and an 8-bit RGB image with contiguous rows.")
    cdef cnp.ndarray array = image
    return Rgb(<uint8_t *> array.data, array.shape[0], array.shape[1], array.strides[0])


cdef bint _is_side(Py_ssize_t side) noexcept:
    return 0 < side <= INT32_MAX


cdef bint _holds(cnp.ndarray array, int dtype, int dimensions, cnp.npy_intp *shape) noexcept:
    return (
        cnp.PyArray_TYPE(array) == dtype
        and cnp.PyArray_ISCARRAY_RO(array)
        and array.ndim == dimensions
        and cnp.PyArray_CompareLists(array.shape, shape, dimensions)
    )


cdef Tap _tap(Py_ssize_t position, Py_ssize_t size, Py_ssize_t new_size) noexcept nogil:
    """Find the two source positions of a new one. Each step rounds as OpenCV's does."""
    cdef double scale = 1.0 / (<double> new_size / size)
    cdef float centre = <float> ((position + 0.5) * scale - 0.5)
    cdef Py_ssize_t before = <Py_ssize_t> floorf(centre)
    cdef float fraction = centre - <float> before
    cdef Tap tap
    tap.first = min(max(before, 0), size - 1)
    tap.second = min(max(before + 1, 0), size - 1)
    tap.weights[0] = lrintf((<float> 1 - fraction) * 2048)
    tap.weights[1] = lrintf(fraction * 2048)
    return tap


cdef void _plan_columns(Py_ssize_t width, Py_ssize_t new_width, Tap *taps, int16_t *weights) noexcept nogil:
    """Fill the two tables of `blend_columns`."""
    cdef Py_ssize_t x, i, place
    for x in range(new_width):
        taps[x] = _tap(x, width, new_width)
        if taps[x].first == taps[x].second:  # Past an edge. OpenCV does this for columns, and not for rows.
            taps[x].weights[0], taps[x].weights[1] = 2048, 0
        place = x + (x % 4 == 1) - (x % 4 == 2)
        for i in range(8):
            weights[8 * place + i] = taps[x].weights[i % 2]


cdef void _resize(Rgb source, Rgb out, const Tap *taps, const int16_t *weights, int16_t **sums) noexcept nogil:
    """`sums` keeps the last even and the last odd source row, resized across, for the next rows to use."""
    cdef Py_ssize_t[2] held = [-1, -1]
    cdef Py_ssize_t y, row
    cdef Tap tap
    for y in range(out.height):
        tap = _tap(y, source.height, out.height)
        for row in range(tap.first, tap.second + 1):
            if held[row % 2] != row:
                held[row % 2] = row
                blend_columns(
                    source.data + row * source.row_stride, source.width, taps, weights, out.width, sums[row % 2]
                )
        blend_rows(sums[tap.first % 2], sums[tap.second % 2], tap, out.width, out.data + y * out.row_stride)
