"""The order in which rows leave a shuffle buffer, from any position, without the rows before it.

The buffer starts with the first `size` rows. Step `t` draws a slot, delivers the row in it, and puts row
`size + t` there. So a slot holds the row of the last step that drew it, and the latest draws alone tell what
the buffer holds. When the input ends, a permutation of the slots drains it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np

from loader._core.dtypes import Array
from loader._core.randomness import generator_for
from loader._operators.base.computed_orders import TableSeed
from loader._operators.base.lazy_tables import from_parts, lazy_table
from loader._operators.sample.index_samplers import IndexMap, permutation

# These two decide the order, which stored states count positions in.
_CHUNK_STEPS = 2**14
_CHAINED_CHUNKS = 2**27 // _CHUNK_STEPS

_MOST_CHUNKS_IN_A_PART = 64
_CHUNKS_PER_CHECKPOINT = 16


def slot_draws(seed: object) -> np.random.Generator:
    """Draws the slots that a shuffle buffer empties while its input lasts. `seed`'s permutation drains it."""
    return generator_for(seed, "slots")


def buffered(n: int, size: int, seed: object) -> IndexMap:
    """The order in which `n` rows leave a shuffle buffer of `size`."""
    if n <= size:
        return permutation(n, seed)
    if n <= _CHUNK_STEPS:
        held = np.arange(size)
        delivered = exchange(held, slot_draws(seed).integers(size, size=n - size), np.arange(size, n))
        order: Array = np.concatenate([delivered, held[permutation(size, seed)(np.arange(size))]])
        return order.take
    buffer = _Buffer(n - size, size, seed)
    phases = lazy_table(buffer.steps, buffer.part_steps, buffer.delivered), buffer.drained

    def picks(positions: Array) -> Array:
        draining = positions >= buffer.steps
        return from_parts(phases.__getitem__, draining, positions - draining * buffer.steps)

    return picks


def held_before(step: int, size: int, seed: object) -> Array:
    """The row in each slot before a step, while the input lasts."""
    return _Buffer(step, size, seed).held_at_the_end()


def slots_from(step: int, size: int, seed: object) -> Callable[[int], Array]:
    """Return a function that draws the slots of the next so many steps, from `step` on."""
    source, rest = _slots.setdefault((size, type(seed), seed), _Slots(size, seed)), np.arange(0)

    def draw(count: int) -> Array:
        nonlocal step, rest
        while len(rest) < count:
            chunk, within = divmod(step, _CHUNK_STEPS)
            rest = np.concatenate([rest, source.of_chunk(chunk, _CHUNK_STEPS)[within:]])
            step += _CHUNK_STEPS - within
        slots, rest = rest[:count], rest[count:]
        return slots

    return draw


def exchange(held: Array, slots: Array, entering: Array) -> Array:
    """Put each entering row into its slot of `held`, in turn. Return the rows that they displace."""
    leaving: Array = held[slots]
    # A slot that is drawn again gives the row that its previous draw put there.
    narrow = slots.astype(np.min_scalar_type(len(held) - 1))  # NumPy sorts up to 16 bits in linear time
    by_slot = narrow.argsort(kind="stable")
    ordered = narrow[by_slot]
    again = np.flatnonzero(ordered[1:] == ordered[:-1])
    leaving[by_slot[again + 1]] = entering[by_slot[again]]
    np.maximum.at(held, slots, entering)
    return leaving


class _Slots:
    """The slot that each step draws, a chunk of steps at a time.

    The first chunks come from one generator, as a stream's slots do. It rejects some of its numbers and so
    cannot jump: reaching a chunk means drawing all before it. To bound that, later chunks have their own.
    """

    def __init__(self, size: int, seed: object) -> None:
        self._size, self._seed = size, seed
        # The generator's state at the start of some chunks. An entry is true whoever wrote it, so threads
        # may share these.
        self._checkpoints = {0: slot_draws(seed).bit_generator.state}
        self._latest = 0, self._checkpoints[0]

    def of_chunk(self, chunk: int, steps: int) -> Array:
        """The slots of a chunk's first `steps` steps."""
        if chunk >= _CHAINED_CHUNKS and not isinstance(self._seed, TableSeed):
            return generator_for(self._seed, "slots", chunk).integers(self._size, size=steps)
        rng = self._generator_at(chunk)
        slots = rng.integers(self._size, size=steps)
        if steps == _CHUNK_STEPS:
            self._note(chunk + 1, rng)
        return slots

    def _generator_at(self, chunk: int) -> np.random.Generator:
        checkpoint = min(chunk // _CHUNKS_PER_CHECKPOINT, len(self._checkpoints) - 1)
        reached, state = self._latest
        if not checkpoint * _CHUNKS_PER_CHECKPOINT <= reached <= chunk:
            reached, state = checkpoint * _CHUNKS_PER_CHECKPOINT, self._checkpoints[checkpoint]
        rng = slot_draws(self._seed)
        rng.bit_generator.state = state
        for passed in range(reached + 1, chunk + 1):
            rng.integers(self._size, size=_CHUNK_STEPS)
            if passed % _CHUNKS_PER_CHECKPOINT == 0:
                self._note(passed, rng)
        return rng

    def _note(self, chunk: int, rng: np.random.Generator) -> None:
        state = rng.bit_generator.state
        if chunk % _CHUNKS_PER_CHECKPOINT == 0:
            self._checkpoints[chunk // _CHUNKS_PER_CHECKPOINT] = state
        self._latest = chunk, state


# Resuming on another shard count follows every old shard, and they all draw the same slots.
_slots: weakref.WeakValueDictionary[object, _Slots] = weakref.WeakValueDictionary()


class _Buffer:
    """A shuffle buffer of row numbers, which takes a part of its `steps` at a time."""

    def __init__(self, steps: int, size: int, seed: object) -> None:
        self.steps, self._size, self._seed = steps, size, seed
        self.part_steps = _CHUNK_STEPS * min(-(-size // _CHUNK_STEPS), _MOST_CHUNKS_IN_A_PART)
        self._slots = _slots.setdefault((size, type(seed), seed), _Slots(size, seed))
        self._held, self._next_part = np.arange(size), 0
        self._drain: Array | None = None
        self._drain_order: IndexMap = np.asarray

    def delivered(self, part: int) -> Array:
        """The rows that leave in the steps of a part."""
        self._seek(part)
        rows = exchange(self._held, *self._steps_of(part))
        self._next_part = part + 1
        return rows

    def drained(self, positions: Array) -> Array:
        """The rows that leave at these positions after the last step."""
        if self._drain is None:
            self._drain, self._drain_order = self.held_at_the_end(), permutation(self._size, self._seed)
        rows: Array = self._drain[self._drain_order(positions)]
        return rows

    def held_at_the_end(self) -> Array:
        """The row in each slot after the last step."""
        self._seek(-(-self.steps // self.part_steps))
        return self._held.copy()

    def _seek(self, part: int) -> None:
        if part < self._next_part:
            self._held, self._next_part = np.arange(self._size), 0
        first_to_enter = self._size + self._next_part * self.part_steps
        for earlier in reversed(range(self._next_part, part)):
            np.maximum.at(self._held, *self._steps_of(earlier))
            if self._held.min() >= first_to_enter:
                break  # every slot has been drawn, so the steps before leave no trace
        self._next_part = part

    def _steps_of(self, part: int) -> tuple[Array, Array]:
        """The slots that a part's steps draw, and the rows that enter them."""
        first, end = part * self.part_steps, min((part + 1) * self.part_steps, self.steps)
        chunks = [
            self._slots.of_chunk(step // _CHUNK_STEPS, min(_CHUNK_STEPS, end - step))
            for step in range(first, end, _CHUNK_STEPS)
        ]
        return np.concatenate(chunks), np.arange(first + self._size, end + self._size)
