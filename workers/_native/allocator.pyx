"""A NumPy memory handler that asks a Python function for the memory of large arrays.

Without it, `workers.shm.arena` copies those arrays into shared memory when they are part of a result.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport SIZE_MAX
from libc.string cimport memcpy, memset, strcpy

cnp.import_array()

cdef extern from "pythread.h":
    unsigned long PyThread_get_thread_ident()

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *ctx, size_t size) noexcept
        void *(*calloc)(void *ctx, size_t count, size_t size) noexcept
        void *(*realloc)(void *ctx, void *memory, size_t size) noexcept
        void (*free)(void *ctx, void *memory, size_t size) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)

cdef enum:
    MOST_LOANS = 64
    # Rows that wait for a collator, or arrays that are kept for good, must leave room for those of other sizes.
    MOST_LOANS_OF_A_SIZE = 16

cdef struct Loan:
    void *memory
    size_t size
    PyObject *owner

# The GIL guards all of these. NumPy holds it in every call but `realloc`.
cdef Loan loans[MOST_LOANS]
cdef int loan_count = 0
cdef PyDataMem_Handler handler
cdef PyDataMemAllocator *ordinary = NULL
cdef object ordinary_handler = None
cdef object lender = None
cdef size_t smallest = SIZE_MAX
cdef unsigned long lending_thread = 0
cdef bint is_asking = False


def install(lend, size_t smallest_bytes):
    """Have this thread's new arrays of `smallest_bytes` or more ask `lend(nbytes)` for their memory.

    It returns None, or an array of that many bytes, which is kept until NumPy frees the memory.
    """
    global lender, smallest, lending_thread, ordinary, ordinary_handler
    if ordinary == NULL:
        ordinary_handler = PyDataMem_GetHandler()
        ordinary = &(<PyDataMem_Handler *>PyCapsule_GetPointer(ordinary_handler, "mem_handler")).allocator
        strcpy(handler.name, "batchloader")
        handler.version = 1
        handler.allocator = PyDataMemAllocator(NULL, allocate, allocate_zeroed, reallocate, release)
    lender, smallest, lending_thread = lend, smallest_bytes, PyThread_get_thread_ident()
    PyDataMem_SetHandler(PyCapsule_New(&handler, "mem_handler", NULL))


def stop():
    """Ask for no more memory. Arrays that have some keep it."""
    global lender, smallest
    lender, smallest = None, SIZE_MAX


cdef bint has_room_for(size_t size) noexcept:
    cdef int number, alike = 0
    for number in range(loan_count):
        alike += size // 2 < loans[number].size < size * 2
    return loan_count < MOST_LOANS and alike < MOST_LOANS_OF_A_SIZE


cdef void *borrow(size_t size) noexcept:
    global is_asking, loan_count
    cdef cnp.ndarray owner
    if is_asking or PyThread_get_thread_ident() != lending_thread or PyErr_Occurred() or not has_room_for(size):
        return NULL
    is_asking = True
    try:
        owner = lender(size)
    finally:
        is_asking = False
    if owner is None or <size_t>cnp.PyArray_NBYTES(owner) < size or not cnp.PyArray_ISCARRAY(owner):
        return NULL
    Py_INCREF(owner)
    loans[loan_count] = Loan(owner.data, size, <PyObject *>owner)
    loan_count += 1
    return owner.data


cdef Loan *loan_of(void *memory) noexcept:
    cdef int number
    for number in range(loan_count):
        if loans[number].memory == memory:
            return &loans[number]
    return NULL


cdef void *allocate(void *context, size_t size) noexcept:
    cdef void *memory = borrow(size) if size >= smallest else NULL
    return memory if memory != NULL else ordinary.malloc(ordinary.ctx, size)


cdef void *allocate_zeroed(void *context, size_t count, size_t size) noexcept:
    cdef size_t nbytes = count * size  # NumPy has checked that the product fits
    cdef void *memory = borrow(nbytes) if nbytes >= smallest else NULL
    if memory == NULL:
        return ordinary.calloc(ordinary.ctx, count, size)
    with nogil:
        memset(memory, 0, nbytes)
    return memory


cdef void *reallocate(void *context, void *memory, size_t size) noexcept with gil:
    cdef Loan *loan = loan_of(memory)
    if loan == NULL:
        return ordinary.realloc(ordinary.ctx, memory, size)
    cdef size_t old_size = loan.size
    cdef void *moved = ordinary.malloc(ordinary.ctx, size)
    if moved != NULL:
        memcpy(moved, memory, min(size, old_size))
        release(context, memory, old_size)
    return moved


cdef void release(void *context, void *memory, size_t size) noexcept:
    global loan_count
    cdef Loan *loan = loan_of(memory)
    if loan == NULL:
        ordinary.free(ordinary.ctx, memory, size)
        return
    cdef PyObject *owner = loan.owner
    loan_count -= 1
    loan[0] = loans[loan_count]
    Py_XDECREF(owner)
