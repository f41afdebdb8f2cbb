# cython: boundscheck=False, wraparound=False
"""Seeds NumPy's global generator. `np.random.seed` spends most of its time in checking an array of words."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from numpy.random import MT19937, mtrand

cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void *state

cdef enum:
    WORDS = 624

cdef struct Twister:  # as in NumPy's mt19937.h
    uint32_t key[WORDS]
    int pos

# The reference algorithm, by Matsumoto and Nishimura, mixes each seed into the state for 19650218.
cdef uint32_t start[WORDS]
cdef int number
start[0] = 19650218
for number in range(1, WORDS):
    start[number] = 1812433253U * folded(start[number - 1]) + number


cdef inline uint32_t folded(uint32_t word) noexcept:
    return word ^ (word >> 30)


cdef inline uint32_t after(uint32_t *key, uint32_t place) noexcept:
    if place + 1 < WORDS:
        return place + 1
    key[0] = key[WORDS - 1]
    return 1


def seed_numpy(bytes seed):
    """What `np.random.seed` does with these 16 bytes as four words. False for another kind of generator."""
    bits = mtrand.get_bit_generator()
    if type(bits) is not MT19937 or len(seed) != 16:
        return False
    mtrand.set_bit_generator(bits)  # which drops the second of a pair of normal draws
    cdef Twister *twister = <Twister *>(<bitgen_t *>PyCapsule_GetPointer(bits.capsule, "BitGenerator")).state
    cdef uint32_t *key = twister.key
    cdef uint32_t words[4]
    cdef uint32_t place = 1
    cdef int turn
    memcpy(words, <const char *>seed, 16)
    with bits.lock:
        memcpy(key, start, sizeof(start))
        for turn in range(WORDS):
            key[place] = (key[place] ^ (folded(key[place - 1]) * 1664525U)) + words[turn % 4] + turn % 4
            place = after(key, place)
        for turn in range(WORDS - 1):
            key[place] = (key[place] ^ (folded(key[place - 1]) * 1566083941U)) - place
            place = after(key, place)
        key[0], twister.pos = 0x80000000U, WORDS
    return True
