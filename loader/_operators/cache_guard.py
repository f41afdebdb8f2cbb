"""Refuses to cache what a function of the user's draws at random."""

from __future__ import annotations

import pickle
import types
from collections.abc import Callable
from functools import cached_property, partial

from loader._core import generators
from loader._core.checksums import checksum_of
from loader._core.columns import Row, ensure_row_owned
from loader._core.errors import SYNTAX_HEADLINE, Origin, pipeline_error
from loader._core.holdings import names_in, reachable
from loader._core.operation import Operation
from loader._operators.base.node import Node, Stage
from loader._operators.base.readers import Context, Reader, Rows, Wrapper
from loader._operators.base.refs import Block, Refs, RowRef, origin_of
from loader._operators.scan.node import Scan

# Code that names one of these may draw without moving any generator that can be watched.
_ENTROPY_NAMES = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "uuid4"})
_FIRST_ROWS, _EVERY = 64, 16
_ROW_NUMBERS = 1 << 28  # the higher bits of a corpus's origins name their block


def is_sampled(origin: Origin) -> bool:
    """Whether a row or a batch is among those that are watched for draws."""
    rows = origin if isinstance(origin, list) else [origin or 0]
    return any(row % _ROW_NUMBERS < _FIRST_ROWS or row % _EVERY == 0 for row in rows)


class DrawWatch:
    """Tells whether the user's code may have drawn random numbers. Another thread may be the cause."""

    def __init__(self, users_objects: object) -> None:
        self._held = generators.held_generators(users_objects)
        functions = (each for each in reachable(users_objects) if type(each) is types.FunctionType)
        self._makes_generators = not all(map(_ENTROPY_NAMES.isdisjoint, map(names_in, functions)))

    def mark(self, context: Context | None = None) -> object:
        """A value that stays the same for as long as nothing is drawn."""
        if self._makes_generators:
            return object()
        return pickle.dumps(context.save(self._held) if context else generators.capture(self._held))


def needs_a_guard(node: Node) -> bool:
    """Whether a node under a cache runs the user's code, and its rows can be made twice to compare them."""
    below = [member for member in node.walk() if isinstance(member, Stage)]
    functions = [each for stage in below for each in stage.users_objects if not isinstance(each, Operation)]
    is_vouched_for = any(getattr(each, "random", None) is False for each in functions)  # by `not_random`
    overlaps = any(stage.concurrency for stage in below)
    return node.user_code and not (is_vouched_for or overlaps or isinstance(node, Scan))


class FreezeGuard(Wrapper):
    """A reader that raises if a cached row is random. If it drew numbers, it is made again and compared.

    So a function that seeds itself from its row passes. `stage` is the cache's, which no error mode covers.
    """

    def __init__(self, reader: Reader, node: Node, stage: int) -> None:
        super().__init__(reader)
        self._label, self._users_objects, self._stage = node.label, node.users_objects, stage

    def read(self, ref: RowRef, context: Context) -> Row | None:
        return self._checked(partial(self._reader.read, ref, context), context, False, ref)

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows:
        refs, before = list(refs), self._watch.mark(context)
        rows = self._reader.rows(refs, context)  # a source may read them all now
        return map(partial(self._checked, rows.__next__, context, self._watch.mark(context) != before), refs)

    @cached_property
    def _watch(self) -> DrawWatch:
        return DrawWatch(self._users_objects)

    def _checked(
        self, make: Callable[[], Row | None], context: Context, has_drawn: bool, ref: RowRef
    ) -> Row | None:
        if not is_sampled(origin_of(ref)):
            return make()
        before, row = self._watch.mark(context), make()
        if not has_drawn and self._watch.mark(context) == before:
            return row
        row = row and ensure_row_owned(row)
        if _checksum(row) == _checksum(self._reader.read(ref, context)):
            return row
        context.status.stage = self._stage
        raise pipeline_error(
            f"Rows cannot be cached after {self._label}, which is random: every epoch would repeat the first "
            "one's draws. Cache before it, and apply it in a later map. To keep the draws on purpose, mark "
            "it with transforms.not_random.",
            "cache",
            origin_of(ref),
            headline=SYNTAX_HEADLINE,
        )


def _checksum(row: Row | None) -> int:
    values = ensure_row_owned(row or [])
    return checksum_of([list(value.rows()) if type(value) is Block else value for value in values])
