"""The operator that keeps rows once they are made."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loader._core.columns import Row
from loader._core.errors import pipeline_error
from loader._core.operation import materialize
from loader._operators.base.node import RowWise
from loader._operators.base.readers import Context, Reader, ReaderSetup, Rows, RowWiseReader
from loader._operators.base.refs import (
    Block,
    LoadedRow,
    Refs,
    RowRef,
    checksum_of_ref,
    identity_of,
    origin_of,
)
from workers.shm.store import Location, Store


class WholePass(NamedTuple):
    """A record of one whole pass of an iterable: its rows' references, and whether it is sure to repeat."""

    refs: list[LoadedRow]
    repeats: bool


@dataclass(frozen=True, eq=False)
class Cached(RowWise):
    """The node of `cache`. `namespace` sets its rows apart from those of other nodes in the same store."""

    store: Store
    namespace: tuple[int | str, ...]
    passes: dict[object, WholePass]  # by namespace, once a stream has been read to its end

    @property
    def label(self) -> str:
        return "cache"

    @property
    def signature(self) -> str:
        return "cache"

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return CacheReader(self, stage, *inputs)


class CacheNamespace:
    """A cache node's part of its store."""

    def __init__(self, node: Cached) -> None:
        self.store, self._name = node.store, node.namespace

    def name_of(self, ref: RowRef) -> object:
        """The store's key for a row."""
        return self._name, identity_of(ref)

    def locate(self, ref: RowRef) -> Location | None:
        """Where a row is in the store, if it is cached."""
        return self.store.locate(self.name_of(ref))

    def stand_in(self, ref: RowRef) -> RowRef | None:
        """If a row is cached, a ref for it on which no earlier fused stage will do any work."""
        if self.name_of(ref) not in self.store:
            return None
        return LoadedRow(origin_of(ref), None, checksum_of_ref(ref), identity_of(ref))


class CacheReader(RowWiseReader):
    """The reader that takes a row from the cache, or makes and stores it. A dropped row is stored as None."""

    def __init__(self, node: Cached, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self._namespace = CacheNamespace(node)

    def read(self, ref: RowRef, context: Context) -> Row | None:
        location = self._namespace.locate(ref)
        if location is None:
            return self._made(ref, lambda: self.input.read(ref, context), context)
        context.note_row(origin_of(ref))
        return self._namespace.store.read(location)

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        refs, namespace = list(refs), self._namespace
        locations = list(map(namespace.locate, refs))
        if as_batch and all(locations):
            # Look all rows up first, since each large copy pushes Python out of the processor's cache.
            rows = list(map(namespace.store.read, filter(None, locations)))
            if all(rows):
                return Block(list(map(list, zip(*rows, strict=True))), list(map(origin_of, refs)))
        first_places: dict[object, int] = {}
        for place, ref in enumerate(refs):
            if locations[place] is None:
                first_places.setdefault(namespace.name_of(ref), place)
        missing = set(first_places.values())
        made = self.input.rows([refs[place] for place in sorted(missing)], context) if missing else iter(())

        def row_at(place: int, ref: RowRef, location: Location | None) -> Row | None:
            if location is None:
                return (
                    self._made(ref, made.__next__, context) if place in missing else self.read(ref, context)
                )
            context.note_row(origin_of(ref))
            return namespace.store.read(location)

        return map(row_at, itertools.count(), refs, locations)

    def _made(self, ref: RowRef, make: Callable[[], Row | None], context: Context) -> Row | None:
        before = context.unrepeatable
        row = make()
        return self.apply(ref, row, context) if context.unrepeatable == before else row

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        row = row and list(map(materialize, row))
        try:
            self._namespace.store.add(self._namespace.name_of(ref), row)
        except (pickle.PicklingError, TypeError) as error:
            context.status.stage = self.stage  # or an error mode would take it for the input's bad row
            message = f"The row cannot be cached, since it cannot be pickled: {error}."
            raise pipeline_error(message, self.label, origin_of(ref)) from error
        return row

    def describe_row(self, ref: RowRef) -> str:
        return "" if isinstance(ref, LoadedRow) else self.input.describe_row(ref)
