# cython: boundscheck=False, wraparound=False
"""Loops over vectors that are stored end to end. Each checks its own bounds."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy


def copy_ints(list rows, int64_t[::1] out):
    cdef Py_ssize_t filled = 0
    cdef int overflow = 0
    cdef list row
    for row in rows:
        if row is None or len(row) > out.shape[0] - filled:
            return False
        for number in row:
            if not PyLong_CheckExact(number):
                return False
            out[filled] = PyLong_AsLongLongAndOverflow(number, &overflow)
            if overflow:
                return False
            filled += 1
    return filled == out.shape[0]


def copy_runs_from(list arrays, const int64_t[::1] sources, const int64_t[::1] starts, const int64_t[::1] lengths, uint8_t[::1] out):
    cdef Py_ssize_t run, filled = 0
    cdef int64_t start, length, viewed = -1
    cdef Py_buffer view
    if not sources.shape[0] == starts.shape[0] == lengths.shape[0]:
        raise ValueError("Each run needs a source, a start and a length.")
    try:
        for run in range(starts.shape[0]):
            if not 0 <= sources[run] < len(arrays):
                raise IndexError("A run has no source.")
            if sources[run] != viewed:
                if viewed >= 0:
                    PyBuffer_Release(&view)
                viewed = -1
                PyObject_GetBuffer(arrays[sources[run]], &view, PyBUF_SIMPLE)
                viewed = sources[run]
            start, length = starts[run], lengths[run]
            if start < 0 or length < 0 or length > view.len - start or length > out.shape[0] - filled:
                raise IndexError("A run is out of bounds.")
            if length:
                memcpy(&out[filled], <const uint8_t*>view.buf + start, length)
            filled += length
    finally:
        if viewed >= 0:
            PyBuffer_Release(&view)


def number_segments(const int64_t[::1] lengths, const int64_t[::1] ids, int32_t[::1] segment_ids, int32_t[::1] positions):
    cdef Py_ssize_t run, filled = 0
    cdef int32_t place, length, id, step
    cdef int32_t* id_out
    cdef int32_t* position_out
    if ids.shape[0] != lengths.shape[0] or segment_ids.shape[0] != positions.shape[0]:
        raise ValueError("The arrays differ in length.")
    for run in range(lengths.shape[0]):
        if not 0 <= lengths[run] <= min(positions.shape[0] - filled, 2147483647):
            raise IndexError("A segment is out of bounds.")
        length, id = <int32_t>lengths[run], <int32_t>ids[run]
        id_out, position_out = &segment_ids[0] + filled, &positions[0] + filled
        step = -1 if id else 0
        for place in range(length):
            id_out[place] = id
        for place in range(length):
            position_out[place] = place & step
        filled += length
