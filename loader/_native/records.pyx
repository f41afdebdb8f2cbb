# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""TFRecord framing, checksums and `tf.train.Example` parsing, for many records at once.

The bytes are untrusted. They are reached only through a `Span`, and a length is compared with what is left of
its span before any pointer moves by it. Nothing here explains a fault: it stops, and the plain parsers in
`loader._formats`, which are its twins, say what is wrong.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import itertools

import numpy as np

cdef extern from "crc32c.h":
    void crc32c_init()
    uint32_t crc32c(const uint8_t *data, size_t size)
    uint32_t crc32c_by_tables(const uint8_t *data, size_t size)
    uint32_t load32(const uint8_t *data)
    uint64_t load64(const uint8_t *data)

cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t bits)

cnp.import_array()
crc32c_init()

cdef enum:
    LENGTH_BYTES = 8
    HEADER_BYTES = 12
    FRAME_BYTES = 16

cdef enum:  # Wire types.
    VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32

cdef enum:  # Tags, and what stands in for one.
    BAD = -1
    END = 0
    FIRST = 1 << 3 | DELIMITED
    SECOND = 2 << 3 | DELIMITED

cdef enum:  # The list that a feature holds, by its field number.
    NO_KIND, BYTES, FLOAT, INT64

cdef enum:
    DEEPEST_GROUP = 100
    WINDOW_BYTES = 64
    PADDED_WINDOW_BYTES = 68  # Four bytes may be loaded from any place in a window.

cdef uint32_t[5] SEVEN_BITS_OF = [0, 0x7F, 0x7F7F, 0x7F7F7F, 0x7F7F7F7F]

cdef tuple DTYPES = (np.dtype("u1"), np.dtype("u1"), np.dtype("<f4"), np.dtype("i8"))


cdef struct Span:
    const uint8_t *start
    const uint8_t *end


cdef inline size_t size_of(Span span) noexcept:
    return span.end - span.start


cdef inline Span span_of(bytes data) except *:
    cdef Py_ssize_t size = len(data)  # Raises for None.
    cdef const uint8_t *start = <const uint8_t *>PyBytes_AS_STRING(data)
    return Span(start, start + size)


cdef inline bytes bytes_of(Span span):
    return PyBytes_FromStringAndSize(<const char *>span.start, size_of(span))


@cython.final
cdef class Spans:
    """A list of spans, which starts as `count` empty ones."""

    cdef Span *items
    cdef size_t count, capacity

    def __cinit__(self, size_t count):
        self.count = self.capacity = count
        self.items = <Span *>PyMem_Calloc(count, sizeof(Span))
        if self.items == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef inline int append(self, Span span) except -1:
        cdef void *grown
        if self.count == self.capacity:
            grown = PyMem_Realloc(self.items, (2 * self.count + 256) * sizeof(Span))
            if grown == NULL:
                raise MemoryError
            self.items, self.capacity = <Span *>grown, 2 * self.count + 256
        self.items[self.count] = span
        self.count += 1
        return 0


# The TFRecord container.

cdef inline bint has_checksum(const uint8_t *data, size_t size) noexcept:
    """Whether the four bytes after the data are its masked CRC."""
    cdef uint32_t crc = crc32c(data, size)
    return <uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8U) == load32(data + size)


cdef inline int64_t payload_length(Span rest, uint32_t largest) noexcept:
    """The length in the header that `rest` starts with, or BAD."""
    if size_of(rest) < HEADER_BYTES or not has_checksum(rest.start, LENGTH_BYTES):
        return BAD
    return <int64_t>load64(rest.start) if load64(rest.start) <= largest else BAD


cdef inline bint read_frame(Span *rest, Span *payload, uint32_t largest, bint verify) noexcept:
    cdef int64_t length = payload_length(rest[0], largest)
    if length == BAD or <uint64_t>length + FRAME_BYTES > size_of(rest[0]):
        return False
    payload.start = rest.start + HEADER_BYTES
    payload.end = payload.start + length
    rest.start += length + FRAME_BYTES
    return not verify or has_checksum(payload.start, length)


def frame_ends(bytes block not None, int64_t base, int64_t file_size, uint32_t largest):
    """Where in the file each record ends whose header is in `block`, which starts with one at `base`.

    It stops before a record that has a bad header, is longer than `largest` or is cut off.
    """
    cdef Span rest = span_of(block)
    cdef int64_t length, end = base
    cdef list ends = []
    while True:
        length = payload_length(rest, largest)
        if length == BAD or length + FRAME_BYTES > file_size - end:
            return ends
        end += length + FRAME_BYTES
        ends.append(end)
        rest.start += min(<uint64_t>length + FRAME_BYTES, size_of(rest))


def checksums(bytes data not None):
    """The CRC-32C as it is computed on this processor, and as on one with no instructions for it."""
    cdef Span span = span_of(data)
    return crc32c(span.start, size_of(span)), crc32c_by_tables(span.start, size_of(span))


# The protocol buffer wire format. Each function takes what it reads off the start of `rest`.

cdef inline bint read_varint(Span *rest, uint64_t *value) noexcept:
    cdef uint64_t byte
    cdef int shift = 0
    value[0] = 0
    while rest.start < rest.end and shift < 64:
        byte = rest.start[0]
        rest.start += 1
        value[0] |= (byte & 0x7F) << shift
        if byte < 0x80:
            return True
        shift += 7
    return False


cdef inline int64_t read_field(Span *rest, Span *value) noexcept:
    """The tag of a field, or BAD. The start and the end of a group count as fields with no value."""
    cdef uint64_t tag, number, size = 0
    if not read_varint(rest, &tag) or tag < 8 or tag >> 32 or tag & 7 > FIXED32:
        return BAD
    if tag & 7 == DELIMITED and not read_varint(rest, &size):
        return BAD
    value.start = rest.start
    if tag & 7 == VARINT and not read_varint(rest, &number):
        return BAD
    if tag & 7 == FIXED32 or tag & 7 == FIXED64:
        size = 4 if tag & 7 == FIXED32 else 8
    if size > size_of(rest[0]):
        return BAD
    rest.start += size
    value.end = rest.start
    return tag


cdef const uint8_t *group_end(Span rest, int64_t opening, int depth) noexcept:
    """Where the group ends that the tag `opening` has started, or NULL."""
    cdef Span value
    cdef int64_t tag
    while depth <= DEEPEST_GROUP and rest.start != NULL:
        tag = read_field(&rest, &value)
        if tag == BAD:
            break
        if tag & 7 == END_GROUP:
            return rest.start if tag >> 3 == opening >> 3 else NULL
        if tag & 7 == START_GROUP:
            rest.start = group_end(rest, tag, depth + 1)
    return NULL


cdef inline int64_t next_field(Span *rest, Span *value) noexcept:
    """The tag of a message's next field, END or BAD. A group is skipped whole."""
    if rest.start == rest.end:
        return END
    cdef int64_t tag = read_field(rest, value)
    if tag == BAD or tag & 7 == END_GROUP:
        return BAD
    if tag & 7 == START_GROUP:
        rest.start = group_end(rest[0], tag, 1)
        if rest.start == NULL:
            return BAD
    return tag


cdef inline int64_t count_values(Span run, int kind) noexcept:
    """The number of bytes, floats or varints in a run, or BAD if the last is cut off."""
    cdef size_t i, size = size_of(run)
    cdef uint32_t continued = 0
    if kind == BYTES:
        return size
    if kind == FLOAT:
        return BAD if size % 4 else <int64_t>(size // 4)
    if size and run.start[size - 1] > 0x7F:
        return BAD
    for i in range(size):
        continued += run.start[i] >> 7
    return size - continued


cdef inline uint64_t last_bytes(const uint8_t *window) noexcept:
    """Bit i says whether byte i of the window ends a varint."""
    cdef uint64_t bits = 0
    cdef int i
    for i in range(0, WINDOW_BYTES, 8):
        # The product gathers the top bits of eight bytes in its top byte.
        bits |= (~load64(window + i) & 0x8080808080808080ULL) * 0x0002040810204081ULL >> 56 << i
    return bits


cdef inline bint decode_varints(Span run, uint64_t *values) noexcept:
    """Write a value for each byte of the run that ends a varint. False if a varint is too long.

    All ends in a window are found first, so that no branch depends on the length of a short varint, and no
    varint waits for the one before it.
    """
    cdef uint8_t[PADDED_WINDOW_BYTES] padded
    cdef const uint8_t *window
    cdef uint64_t ends
    cdef uint32_t word
    cdef size_t start, stop
    cdef Span varint
    while size_of(run):
        window = run.start
        if size_of(run) < PADDED_WINDOW_BYTES:
            memset(padded, 0x80, PADDED_WINDOW_BYTES)
            window = <uint8_t *>memcpy(padded, run.start, size_of(run))
        ends, start = last_bytes(window), 0
        if not ends:
            return False
        while ends:
            stop = trailing_zeros(ends) + 1
            if stop - start <= 4:
                word = load32(window + start) & SEVEN_BITS_OF[stop - start]
                word -= (word & 0x7F007F00U) >> 1
                values[0] = word & 0x3FFFU | word >> 16 << 14
            else:
                varint = Span(window + start, window + stop)
                if not read_varint(&varint, values):
                    return False
            values += 1
            start = stop
            ends &= ends - 1
        run.start += start
    return True


# tf.train.Example. `loader._formats.records.example` shows its messages.

cdef inline Py_ssize_t find_name(Spans names, Span name) noexcept:
    """The position of a name among those sorted by length and then by value, or -1."""
    cdef Py_ssize_t middle, order, low = 0, high = names.count
    while low < high:
        middle = (low + high) >> 1
        order = <Py_ssize_t>size_of(name) - <Py_ssize_t>size_of(names.items[middle])
        if order == 0:
            order = memcmp(name.start, names.items[middle].start, size_of(name))
        if order == 0:
            return middle
        if order < 0:
            high = middle
        else:
            low = middle + 1
    return -1


cdef bint find_entries(Span example, Spans names, Span *entries, size_t stride) noexcept:
    """Put the last map entry of name n into `entries[n * stride]`."""
    cdef Span features, entry, rest, part, name
    cdef int64_t tag
    cdef Py_ssize_t position
    while (tag := next_field(&example, &features)) > END:
        if tag != FIRST:
            continue
        while (tag := next_field(&features, &entry)) > END:
            if tag != FIRST:
                continue
            rest, name = entry, Span(entry.start, entry.start)
            while (tag := next_field(&rest, &part)) > END:
                if tag == FIRST:
                    name = part
            if tag == BAD:
                return False
            position = find_name(names, name)
            if position >= 0:
                entries[position * stride] = entry
        if tag == BAD:
            return False
    return tag == END


cdef int find_runs(Span entry, Spans runs) except -2:
    """Append an entry's strings, or its runs of numbers, and return their kind or BAD."""
    cdef Span feature, items, run
    cdef int64_t tag, unpacked
    cdef int kind = NO_KIND
    cdef size_t first = runs.count
    while (tag := next_field(&entry, &feature)) > END:
        if tag != SECOND:
            continue
        while (tag := next_field(&feature, &items)) > END:
            if tag & 7 != DELIMITED or tag >> 3 > INT64:
                continue
            if tag >> 3 != kind:  # Of a oneof, the last member wins.
                kind, runs.count = tag >> 3, first
            # An unpacked value has the same bytes as a packed run of one.
            unpacked = 1 << 3 | (VARINT if kind == INT64 else FIXED32 if kind == FLOAT else DELIMITED)
            while (tag := next_field(&items, &run)) > END:
                if tag == FIRST or tag == unpacked:
                    runs.append(run)
            if tag == BAD:
                return BAD
        if tag == BAD:
            return BAD
    return kind if tag == END else BAD


@cython.final
cdef class FeatureValues:
    """One feature of all records. Record i has `values[offsets[i]:offsets[i + 1]]`.

    Attributes:
        kind: The field number of its lists, or 0 if no record has one.
        values: int64s, float32s, or the bytes of its strings end to end.
        is_complete: Whether every record has a list.
        is_uniform: Whether all records have equally many values.
        most_strings: The most strings in one record.
    """

    cdef readonly int kind
    cdef readonly cnp.ndarray values, offsets
    cdef readonly bint is_complete, is_uniform
    cdef readonly size_t most_strings
    cdef Spans runs
    cdef cnp.ndarray first_runs
    cdef tuple blocks  # What `runs` point into.

    def strings(self):
        """Each record's strings."""
        cdef size_t i
        strings = [bytes_of(self.runs.items[i]) for i in range(self.runs.count)]
        return [strings[first:last] for first, last in itertools.pairwise(self.first_runs.tolist())]

    cdef int measure(self, Span *entries, size_t count) except -1:
        """Find and count the values of these entries. False if one is damaged, or their kinds differ."""
        self.runs = Spans(0)
        self.offsets, self.first_runs = np.zeros(count + 1, DTYPES[INT64]), np.zeros(count + 1, DTYPES[INT64])
        self.is_complete = self.is_uniform = True
        cdef int64_t *offsets = <int64_t *>cnp.PyArray_DATA(self.offsets)
        cdef int64_t *first_runs = <int64_t *>cnp.PyArray_DATA(self.first_runs)
        cdef int64_t size, total = 0
        cdef size_t record, run
        cdef int kind
        for record in range(count):
            kind = find_runs(entries[record], self.runs)
            if kind == NO_KIND:
                self.is_complete = False
            elif kind == BAD or self.kind not in (NO_KIND, kind):
                return False
            else:
                self.kind = kind
            for run in range(<size_t>first_runs[record], self.runs.count):
                size = count_values(self.runs.items[run], kind)
                if size == BAD:
                    return False
                total += size
            offsets[record + 1], first_runs[record + 1] = total, self.runs.count
            self.is_uniform &= total - offsets[record] == offsets[1]
            self.most_strings = max(self.most_strings, self.runs.count - first_runs[record])
        self.values = np.empty(total, DTYPES[self.kind])
        return True

    cdef bint decode(self) noexcept:
        """Fill `values`, which `measure` has sized. False if a varint is too long."""
        cdef uint8_t *target = <uint8_t *>cnp.PyArray_DATA(self.values)
        cdef size_t i, byte, count
        cdef Span run
        for i in range(self.runs.count):
            run = self.runs.items[i]
            if self.kind != INT64:
                memcpy(target, run.start, size_of(run))
                target += size_of(run)
                continue
            count = count_values(run, INT64)
            if count == size_of(run):
                for byte in range(count):
                    (<uint64_t *>target)[byte] = run.start[byte]
            elif not decode_varints(run, <uint64_t *>target):
                return False
            target += count * sizeof(uint64_t)
        return True


cdef Spans find_records(tuple blocks, uint32_t largest, bint framed, bint verify):
    cdef Spans records = Spans(0)
    cdef Span rest, payload
    for block in blocks:
        rest = span_of(block)
        if not framed:
            if size_of(rest) > largest:
                return None
            records.append(rest)
        while framed and size_of(rest):
            if not read_frame(&rest, &payload, largest, verify):
                return None
            records.append(payload)
    return records


def parse_examples(blocks, size_t count, names, uint32_t largest, bint framed, bint verify):
    """The named features of `count` Examples, by name.

    Each block is one Example or, if `framed`, a run of records as they stand in a TFRecord file. The result is
    None if they are not `count`, if one is damaged or longer than `largest`, or if a feature's kind varies.
    """
    cdef tuple held = tuple(blocks)
    cdef Spans records = find_records(held, largest, framed, verify)
    if records is None or records.count != count:
        return None

    cdef list ordered = sorted(sorted(set(names)), key=len)
    cdef Spans wanted = Spans(0)
    for name in ordered:
        wanted.append(span_of(name))
    cdef Spans entries = Spans(<object>count * len(ordered))
    cdef size_t record, position
    for record in range(count):
        if not find_entries(records.items[record], wanted, entries.items + record, count):
            return None

    cdef FeatureValues feature
    features = {}
    for position in range(wanted.count):
        features[ordered[position]] = feature = FeatureValues()
        feature.blocks = held
        if not (feature.measure(entries.items + position * count, count) and feature.decode()):
            return None
    return features
