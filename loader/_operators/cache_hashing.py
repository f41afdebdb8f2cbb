"""Nodes that let a cache know a row by its values, for inputs whose order may differ from pass to pass."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import pickle
import secrets
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from loader._core.columns import Row
from loader._operators.base.node import Engine, RowWise
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.base.refs import Block, LoadedRow, RowRef
from loader._operators.base.streams import Stream, Stretch, as_block
from loader._operators.cache import Cached, CacheNamespace, WholePass
from loader._operators.cache_guard import DrawWatch, is_sampled

# A longer stream is run in every epoch, so that the record of an endless one stays bounded.
_LONGEST_PASS = 1 << 22


@dataclass(frozen=True, eq=False)
class KnownByValue(RowWise):
    """The node that gives each row, such as a packed one, a hash of its values as its identity."""

    @property
    def label(self) -> str:
        return "hash for the cache"

    @property
    def signature(self) -> str:
        return "hash"

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        return _HashedStream(start, engine.open(self.input, current, start))


class _HashedStream(Stream):
    def _more(self, count: int) -> Stretch | None:
        if not (stretch := self.inputs[0].read(count)):
            return None
        block = as_block(stretch.rows)
        marks: list[tuple[int, object]] = [(ref.checksum, _digest(ref.row)) for ref in block]
        return Stretch(Block(block.columns, block.origins, marks), stretch.at)


@dataclass(frozen=True, eq=False)
class CachedStream(KnownByValue):
    """The node of an iterable under a cache, which need not run it again once a whole pass is cached.

    A generator's rows. If they are one for one those of `cache`, which holds a whole pass, it is not run.

    One that draws random numbers is run until two passes in a row have been the same.
    """

    cache: Cached | None

    @property
    def is_replayed(self) -> bool:
        return True

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.fixed(0)

    def replay(self, current: Pass, engine: Engine) -> Generator[RowRef, None, None]:
        with contextlib.closing(engine.open(self.input, self.input_pass(0, current), BEGINNING)) as rows:
            refs = map(_hashed, rows)
            yield from refs if self.cache is None else self._unless_cached(self.cache, refs)

    def _unless_cached(self, cache: Cached, refs: Iterator[LoadedRow]) -> Iterator[LoadedRow]:
        last = cache.passes.get(cache.namespace)
        if last is not None and last.repeats and all(map(CacheNamespace(cache).locate, last.refs)):
            yield from last.refs
            return
        watch, has_drawn, seen = DrawWatch(self.input.users_objects), False, []
        for index in itertools.count():
            before = watch.mark() if is_sampled(index) and not has_drawn else None
            if (ref := next(refs, None)) is None:
                break
            has_drawn = has_drawn or (before is not None and watch.mark() != before)
            if index < _LONGEST_PASS:
                seen.append(ref._replace(row=None))
            yield ref
        if index <= _LONGEST_PASS:
            repeats = not has_drawn if last is None else last.refs == seen
            cache.passes[cache.namespace] = WholePass(seen, repeats)


def _hashed(ref: RowRef) -> LoadedRow:
    assert isinstance(ref, LoadedRow)
    return ref._replace(identity=_digest(ref.row))


def _digest(row: Row | None) -> bytes:
    """Equal rows may pickle differently, which costs only a miss."""
    try:
        return hashlib.blake2b(pickle.dumps(row, pickle.HIGHEST_PROTOCOL), digest_size=16).digest()
    except Exception:  # a handle, or any object whose `__reduce__` refuses
        return secrets.token_bytes(16)
