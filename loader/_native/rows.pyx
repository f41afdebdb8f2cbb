# cython: boundscheck=True, wraparound=False
"""The loops that a pipeline runs for each row: reading, mapping, filtering, measuring and stacking.

They know only the ordinary values. Any other is handed to the twin in `loader._operators`, which also builds the errors.
"""

cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.dict cimport PyDict_GetItem, PyDict_Next
from cpython.list cimport PyList_GetItem
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, PyObject, PyObject_RichCompareBool, PyTypeObject
from cpython.tuple cimport PyTuple_GetItem
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

import numpy as np

from loader._core.items import ITEM, SCALARS, Item

cnp.import_array()

cdef extern from "streaming.h" nogil:
    void copy_streaming(char *target, const char *source, size_t nbytes)

cdef extern from "Python.h":
    """
    #ifdef Py_GIL_DISABLED  /* A count that other threads have changed is then only an estimate. */
    #define has_one_holder(object) 0
    #define has_two_holders(object) 0
    #else
    #define has_one_holder(object) (Py_REFCNT(object) == 1)
    #define has_two_holders(object) (Py_REFCNT(object) == 2)
    #endif
    """
    object PyType_GenericAlloc(PyTypeObject *kind, Py_ssize_t items)
    bint has_one_holder(PyObject *value)
    bint has_two_holders(PyObject *value)
    Py_UCS4 *PyUnicode_AsUCS4(object text, Py_UCS4 *buffer, Py_ssize_t length, int copy_null) except NULL

cdef enum:
    SMALL_BYTES = 4096  # as in `loader._core.columns`
    LONG_COPY_BYTES = 1 << 16  # worth letting go of the GIL for
    UNCACHED_BATCH_BYTES = 1 << 23
    DEEPEST = 16  # Python copies what is nested further, and raises for a cycle.
    LONGEST_TEXT = 1 << 28  # NumPy counts an item's bytes in an int

cdef struct TaskStatus:  # as in `workers.executor`
    int64_t stage, item, row, in_bulk

cdef object ndarray = np.ndarray
cdef object number_types = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")
cdef frozenset immutable_types = SCALARS | number_types


# Values


cdef inline bint is_array(value) noexcept:
    return type(value) is ndarray


cdef inline object new_item(value):
    """`Item(value)`, without the call of a Python function."""
    item = PyType_GenericAlloc(<PyTypeObject *>Item, 0)
    item.value = value
    return item


cdef inline bint holds_numbers(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISNUMBER(array) and cnp.PyArray_ISNOTSWAPPED(array)


cdef object as_column(value):
    """What `to_column` gives, or None for a value that is left to it."""
    cdef cnp.ndarray column
    cdef int overflow = 0
    kind = type(value)
    if kind is ndarray:
        if holds_numbers(<cnp.ndarray>value):
            return value
    elif kind is int:
        column = cnp.PyArray_SimpleNew(0, NULL, cnp.NPY_INT64)
        (<int64_t *>column.data)[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return column
    elif kind is float:
        column = cnp.PyArray_SimpleNew(0, NULL, cnp.NPY_FLOAT64)
        (<double *>column.data)[0] = value
        return column
    elif kind is str:
        return text_column(<str>value)
    elif kind is list:
        return int_column(<list>value)
    elif kind in number_types:
        return np.array(value)
    return None


cdef object text_column(str text):
    cdef Py_ssize_t length = len(text)
    if not 0 < length < LONGEST_TEXT or text[length - 1] == "\0":
        return None
    cdef cnp.ndarray column = cnp.PyArray_New(ndarray, 0, NULL, cnp.NPY_UNICODE, NULL, NULL, 4 * length, 0, None)
    PyUnicode_AsUCS4(text, <Py_UCS4 *>column.data, length, 0)
    return column


cdef object int_column(list items):
    cdef cnp.npy_intp length = len(items), position
    cdef int overflow = 0
    if not length or type(items[0]) is not int:
        return None
    cdef cnp.ndarray column = cnp.PyArray_SimpleNew(1, &length, cnp.NPY_INT64)
    for position in range(length):
        item = items[position]
        if type(item) is not int:
            return None
        (<int64_t *>column.data)[position] = PyLong_AsLongLongAndOverflow(item, &overflow)
        if overflow:
            return None
    return column


cdef object copy_of(cnp.ndarray array):
    cdef cnp.ndarray copy
    cdef size_t nbytes = cnp.PyArray_NBYTES(array)
    cdef int number = cnp.PyArray_TYPE(array)
    if nbytes < LONG_COPY_BYTES and cnp.PyArray_IS_C_CONTIGUOUS(array) and holds_numbers(array):
        # Only NumPy's own type object is sure to have no metadata.
        if array.descr is cnp.PyArray_DescrFromType(number):
            copy = cnp.PyArray_SimpleNew(array.ndim, array.shape, number)
            memcpy(copy.data, array.data, nbytes)
            return copy
    return cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)


cdef object owned(list row, Py_ssize_t position):
    """`ensure_owned`, for a column that is an array. No variable holds it while its holders are counted."""
    cdef PyObject *array = PyList_GetItem(row, position)
    return owned_array(array, has_one_holder(array))


cdef object owned_array(PyObject *array, bint is_alone):
    cdef PyObject *base
    if is_alone and cnp.PyArray_ISCARRAY(<cnp.ndarray>array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return <object>array
        base = cnp.PyArray_BASE(<cnp.ndarray>array)
        if cnp.PyArray_NBYTES(<cnp.ndarray>array) > SMALL_BYTES and base != NULL and has_one_holder(base):
            if is_array(<object>base) and cnp.PyArray_CHKFLAGS(<cnp.ndarray>base, cnp.NPY_ARRAY_OWNDATA):
                return <object>array
    return copy_of(<cnp.ndarray>array)


cdef object owned_value(PyObject *value, bint is_alone, copy_other, int depth):
    """`copy_item`, but an array is not copied if it and all the containers around it have one holder."""
    cdef PyObject *key
    cdef PyObject *member
    cdef Py_ssize_t place = 0
    cdef list members = []
    cdef dict fields
    kind = type(<object>value)
    if kind in immutable_types:
        return <object>value
    if kind is ndarray:
        return owned_array(value, is_alone)
    held = <object>value  # `copy_other` may run any code
    if depth > DEEPEST or not (kind is dict or kind is list or kind is tuple):
        return copy_other(held)
    if kind is dict:
        fields = {}
        while PyDict_Next(held, &place, &key, &member):
            name = <object>key
            fields[name] = owned_value(member, is_alone and has_one_holder(member), copy_other, depth + 1)
        return fields
    if kind is list and is_flat(held):
        return held if is_alone else (<list>held)[:]
    for place in range(len(held)):
        member = PyList_GetItem(held, place) if kind is list else PyTuple_GetItem(held, place)
        members.append(owned_value(member, is_alone and has_one_holder(member), copy_other, depth + 1))
    return members if kind is list else tuple(members)


cdef bint is_flat(list values) noexcept:
    for value in values:
        if not (type(value) is int or type(value) is str or type(value) is float):
            return False
    return True


def copy_item(value, copy_other):
    """The twin of `loader._core.columns.copy_item`. `copy_other` copies what it does not know."""
    return owned_value(<PyObject *>value, False, copy_other, 0)


cpdef object owned_item(list row, Py_ssize_t position, copy_other):
    """The value of the item at a position, with the arrays copied that anything but `row` refers to."""
    cdef PyObject *item = PyList_GetItem(row, position)
    value = (<object>item).value
    return owned_value(<PyObject *>value, has_one_holder(item) and has_two_holders(<PyObject *>value), copy_other, 0)


cpdef Py_ssize_t weigh(weigh_other, value, int depth=0) except -1:
    """The twin of `loader._core.weights.weigh`. `weigh_other` weighs what it does not know."""
    cdef Py_ssize_t total = 0
    if type(value) is Item:
        value = value.value
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return 8
    if kind is str or kind is bytes:
        return len(value)
    if kind is ndarray and holds_numbers(<cnp.ndarray>value):
        return cnp.PyArray_NBYTES(<cnp.ndarray>value)
    if depth > DEEPEST or not (kind is dict or kind is list or kind is tuple):
        return weigh_other(value)
    if kind is list and value and (type(value[0]) is int or type(value[0]) is float):
        return 8 * len(value)
    for member in (<dict>value).values() if kind is dict else value:
        total += weigh(weigh_other, member, depth + 1)
    return total


cdef object owned_column(list row, Py_ssize_t position, ensure_owned, copy_other):
    kind = type(row[position])
    if kind is ndarray:
        return owned(row, position)
    if kind is Item:
        return new_item(owned_item(row, position, copy_other))
    return row[position] if kind in immutable_types else ensure_owned(row, position)


def own_columns(list row, ensure_owned, copy_other):
    """The twin of `loader._core.columns.ensure_row_owned`."""
    cdef Py_ssize_t position
    for position in range(len(row)):
        row[position] = owned_column(row, position, ensure_owned, copy_other)
    return row


cdef TaskStatus *fields_of(status) except NULL:
    """The memory of a `workers.executor.TaskStatus`, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(status, &view, PyBUF_WRITABLE)
    cdef TaskStatus *fields = <TaskStatus *>view.buf if view.len >= <Py_ssize_t>sizeof(TaskStatus) else NULL
    PyBuffer_Release(&view)
    if fields == NULL:
        raise TypeError(f"A TaskStatus is needed, got {type(status).__name__}.")
    return fields


# Readers


cdef class ReaderRows:
    """The base of the iterators over one reader's rows. Like `map`, they go on after a row has raised."""

    cdef object reader, refs, context, status
    cdef TaskStatus *fields
    cdef int64_t stage

    def __cinit__(self, reader, refs, context, *arguments):
        self.reader, self.refs, self.context = reader, iter(refs), context
        self.stage, self.status = reader.stage, context.status
        self.fields = fields_of(self.status)

    def __iter__(self):
        return self


cdef class SourceRows(ReaderRows):
    """`SourceReader.read` for each ref. `data` is the source's object, if `to_row` only converts its values."""

    cdef object read, data
    cdef Py_ssize_t width
    cdef bint has_items

    def __init__(self, reader, refs, context, data):
        self.read, self.data, self.width = reader.source.read, data, len(reader.source.columns)
        self.has_items = reader.source.columns == (ITEM,)

    def __next__(self):
        index = next(self.refs)
        self.fields.stage = self.stage
        self.fields.row = index
        try:
            if self.data is None:
                return self.read(index)
            return [new_item(self.data[index])] if self.has_items else self.row_of(self.data[index])
        except (Exception, SystemExit) as error:
            self.reader.fail(error, index)

    cdef object row_of(self, value):
        cdef list row = list(<tuple>value) if type(value) is tuple else [value]
        cdef Py_ssize_t position
        if len(row) != self.width or type(value) is list:
            return self.reader.source.to_row(value)
        for position in range(self.width):
            column = as_column(row[position])
            if column is None:
                return self.reader.source.to_row(value)
            row[position] = column
        return row


cdef class LoadedRows(ReaderRows):
    """`LoadedReader.read` for each ref."""

    def __next__(self):
        ref = next(self.refs)
        origin, row = ref.origin, ref.row
        if type(origin) is int:
            self.fields.row = origin
        return row and row[:]


cdef class MappedRows(ReaderRows):
    """`MapReader.apply` for each row, where the user's code replaces one column."""

    cdef object rows
    cdef tuple calls
    cdef Py_ssize_t position

    def __init__(self, reader, refs, context, rows):
        self.rows, self.calls, self.position = rows, reader.calls, reader.position

    def __next__(self):
        ref = next(self.refs)
        cdef list row = next(self.rows)
        if row is None or not is_array(row[self.position]):
            return self.reader.apply(ref, row, self.context)
        self.fields.stage = self.stage
        call = None
        try:
            value = owned(row, self.position)
            for call in self.calls:
                value = call(*value) if isinstance(value, tuple) else call(value)
        except (Exception, SystemExit) as error:
            self.reader.fail(error, ref, call)
        column = as_column(value)
        row[self.position] = self.reader.to_columns(value, ref)[0] if column is None else column
        return row


cdef class MappedItems(ReaderRows):
    """`MapReader.apply` for each row, where the user's code replaces an item or, with a `key`, a dict's value."""

    cdef object rows, key, copy_other
    cdef tuple calls

    def __init__(self, reader, refs, context, rows, key, copy_other):
        self.rows, self.calls, self.key, self.copy_other = rows, reader.calls, key, copy_other

    def __next__(self):
        ref = next(self.refs)
        cdef list row = next(self.rows)
        cdef PyObject *member = NULL
        cdef bint is_alone = False
        if row is not None and self.key is not None:
            fields = row[0].value
            member = PyDict_GetItem(fields, self.key) if type(fields) is dict else NULL
        if row is None or (self.key is not None and member == NULL):
            return self.reader.apply(ref, row, self.context)
        self.fields.stage = self.stage
        call = None
        try:
            if member == NULL:
                value = owned_item(row, 0, self.copy_other)
                for call in self.calls:
                    value = call(value)
                return [new_item(value)]
            is_alone = has_one_holder(PyList_GetItem(row, 0)) and has_two_holders(<PyObject *>fields)
            value = (owned_value(member, is_alone and has_one_holder(member), self.copy_other, 0),)
            for call in self.calls:
                value = call(*value) if isinstance(value, tuple) else call(value)
        except (Exception, SystemExit) as error:
            self.reader.fail(error, ref, call)
        if not is_alone:
            fields = (<dict>fields).copy()
            row = [new_item(fields)]
        (<dict>fields)[self.key] = value
        return row


cdef class FilteredRows(ReaderRows):
    """`FilterReader.apply` for each row."""

    cdef object rows, predicate
    cdef tuple positions

    def __init__(self, reader, refs, context, rows):
        self.rows, self.predicate, self.positions = rows, reader.predicate, tuple(reader.positions)

    def __next__(self):
        ref = next(self.refs)
        cdef list row = next(self.rows)
        if row is None:
            return None
        for position in self.positions:
            if not is_array(row[position]):
                return self.reader.apply(ref, row, self.context)
        self.fields.stage = self.stage
        try:
            return row if self.predicate(*[copy_of(row[position]) for position in self.positions]) else None
        except (Exception, SystemExit) as error:
            self.reader.fail(error, ref)


cdef class FilteredItems(ReaderRows):
    """`FilterReader.apply` for each row, where the predicate gets an item or the values of a dict's `keys`."""

    cdef object rows, predicate, copy_other
    cdef tuple keys

    def __init__(self, reader, refs, context, rows, keys, copy_other):
        self.rows, self.predicate, self.keys, self.copy_other = rows, reader.predicate, keys, copy_other

    def __next__(self):
        ref = next(self.refs)
        cdef list row = next(self.rows)
        if row is None:
            return None
        value = row[0].value
        given = [value]
        if self.keys is not None:
            given = [value[key] for key in self.keys if key in value] if type(value) is dict else []
            if len(given) != len(self.keys):
                return self.reader.apply(ref, row, self.context)
        self.fields.stage = self.stage
        try:
            copies = [owned_value(<PyObject *>each, False, self.copy_other, 0) for each in given]
            return row if self.predicate(*copies) else None
        except (Exception, SystemExit) as error:
            self.reader.fail(error, ref)


def read_items(data, indices, status):
    """`data[index]` for each index. `status.row` counts them."""
    cdef TaskStatus *fields = fields_of(status)
    cdef list items = []
    for index in indices:
        fields.row = len(items)
        items.append(data[index])
    return items


# Stacking


cdef inline bint fits(value, cnp.ndarray batch) noexcept:
    """Whether `value` is an array whose bytes are those of a row of `batch`."""
    if not is_array(value):
        return False
    cdef cnp.ndarray row = <cnp.ndarray>value
    return (
        cnp.PyArray_DESCR(row) == cnp.PyArray_DESCR(batch)
        and row.ndim == batch.ndim - 1
        and cnp.PyArray_IS_C_CONTIGUOUS(row)
        and (not row.ndim or not memcmp(row.shape, batch.shape + 1, row.ndim * sizeof(cnp.npy_intp)))
    )


cdef inline bint takes_rows(cnp.ndarray batch) noexcept:
    return batch.ndim > 0 and cnp.PyArray_ISCARRAY(batch) and holds_numbers(batch)


cdef inline void write_row(cnp.ndarray batch, Py_ssize_t number, cnp.ndarray row) noexcept:
    cdef size_t nbytes = cnp.PyArray_NBYTES(row)
    cdef char *target = batch.data + number * nbytes
    cdef char *source = row.data
    if nbytes < LONG_COPY_BYTES:
        memcpy(target, source, nbytes)
    elif nbytes * batch.shape[0] < UNCACHED_BATCH_BYTES:
        with nogil:
            memcpy(target, source, nbytes)
    else:
        with nogil:
            copy_streaming(target, source, nbytes)


cdef class ColumnWriter:
    """Adds one column of each row to a stack. If that is an `ArrayStack`, it writes into its `out` itself."""

    cdef object stack
    cdef cnp.ndarray out
    cdef Py_ssize_t position, filled

    def __cinit__(self, position, stack):
        self.position, self.stack = position, stack
        self.look_at_stack()

    cdef look_at_stack(self):
        out = getattr(self.stack, "out", None)
        self.out = out if is_array(out) and takes_rows(out) else None
        if self.out is not None:
            self.filled = self.stack.filled

    cdef tell_stack(self):
        if self.out is not None:
            self.stack.filled = self.filled

    cdef add(self, value):
        if self.out is None:
            self.stack.add(value)
        elif 0 <= self.filled < self.out.shape[0] and fits(value, self.out):
            write_row(self.out, self.filled, value)
            self.filled += 1
        else:
            self.tell_stack()
            self.stack.add(value)
            self.look_at_stack()  # It has a new `out` when a float has come after ints.


def gather(rows, stacks, list lists, ensure_owned, copy_other):
    """The loop of `loader._operators.batch.gathering._columns`."""
    cdef list writers = [ColumnWriter(position, stack) for position, stack in stacks]
    cdef list row
    cdef ColumnWriter writer
    for row in rows:
        for writer in writers:
            writer.add(row[writer.position])
        for position, kept in lists:
            kept.append(owned_column(row, position, ensure_owned, copy_other))
    for writer in writers:
        writer.tell_stack()


cdef bint has_keys(dict fields, tuple keys) except -1:
    cdef Py_ssize_t place = 0
    if len(fields) != len(keys):
        return False
    for key in fields:
        if not PyObject_RichCompareBool(key, keys[place], Py_EQ):
            return False
        place += 1
    return True


def members_of(rows, keys, list unlike):
    """The twin of `loader._operators.batch.gathering._members_of`."""
    cdef bint are_dicts = type(keys) is tuple
    cdef list row
    for row in rows:
        value = row[0].value
        if are_dicts and type(value) is dict and has_keys(value, keys):
            members = list((<dict>value).values())
        elif not are_dicts and type(value) is tuple and len(value) == len(keys):
            members = list(value)
        else:
            unlike.append(row)
            return
        row = value = None
        yield members


def stack_alike(values, allocate, Py_ssize_t largest_row):
    """Stack contiguous numeric arrays of one type and shape, of 1 to `largest_row` bytes. None for any others."""
    cdef tuple rows = tuple(values)
    if not rows or not is_array(rows[0]):
        return None
    cdef cnp.ndarray first = rows[0]
    if not holds_numbers(first) or not 0 < cnp.PyArray_NBYTES(first) <= largest_row:
        return None
    shape = (<object>first).shape
    cdef cnp.ndarray batch = np.empty((0, *shape), first.descr)
    for row in rows:
        if not fits(row, batch):
            return None
    batch = allocate((len(rows), *shape), first.descr)
    if not takes_rows(batch) or batch.shape[0] != len(rows):
        return None
    cdef Py_ssize_t number
    for number in range(len(rows)):
        # Again, since another thread may have run.
        if not fits(rows[number], batch):
            return None
        write_row(batch, number, rows[number])
    return batch
