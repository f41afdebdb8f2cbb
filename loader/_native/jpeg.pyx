# distutils: libraries = jpeg
"""Decodes part of a JPEG with the system's libjpeg-turbo. The twin is in `_formats/images/image_jpeg.py`."""

cimport numpy as cnp
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t

cnp.import_array()


cdef extern from "jpeg_region.h" nogil:
    ctypedef struct Region:
        uint8_t *pixels
        size_t height, width, reduction
        size_t top, bottom, left, right
        const ptrdiff_t *sampled
        size_t sampled_count

    bint decode_jpeg_region(const uint8_t *data, size_t size, const Region *region)


def decode_region(data, rows, columns, cnp.ndarray sampled, cnp.ndarray image not None, size_t reduction=1):
    """Write some pixels to their place in `image`, a contiguous RGB array of the JPEG's size over `reduction`.

    Given `sampled`, only those of the rows are decoded, and the last. Pixels beside them may be written too.
    False if libjpeg declines the file or finds any fault in it.
    """
    if not (_is_plain(image, cnp.NPY_UINT8, 3) and image.shape[2] == 3):
        raise ValueError("It needs a contiguous, writable RGB array.")
    if reduction not in (1, 2, 4, 8):
        raise ValueError("The reduction must be 1, 2, 4 or 8.")
    cdef Py_ssize_t top = rows.start, bottom = rows.stop, left = columns.start, right = columns.stop
    if not (0 <= top < bottom <= image.shape[0] and 0 <= left < right <= image.shape[1]):
        raise ValueError("The region must hold pixels, and lie within the image.")
    cdef Region region = Region(
        <uint8_t *> image.data, image.shape[0], image.shape[1], reduction, top, bottom, left, right, NULL, 0
    )
    if sampled is not None:
        if not _is_plain(sampled, cnp.NPY_INTP, 1):
            raise ValueError("The sampled rows must be a vector of intp.")
        region.sampled, region.sampled_count = <ptrdiff_t *> sampled.data, sampled.shape[0]
    cdef Py_buffer file
    cdef bint decoded
    PyObject_GetBuffer(data, &file, PyBUF_SIMPLE)
    with nogil:
        decoded = decode_jpeg_region(<uint8_t *> file.buf, file.len, &region)
    PyBuffer_Release(&file)
    return decoded


cdef bint _is_plain(cnp.ndarray array, int dtype, int dimensions):
    return cnp.PyArray_TYPE(array) == dtype and array.ndim == dimensions and cnp.PyArray_ISCARRAY(array)
