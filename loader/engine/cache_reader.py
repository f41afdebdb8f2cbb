"""Serves rows from a cache, and fills it with those that have to be made."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence

from loader.columns import Deferred, Row
from loader.engine.readers import Context, Reader, RowWiseReader
from loader.engine.refs import LoadedRow, RowRef, checksum_of_ref, identity_of, origin_of
from loader.errors import pipeline_error
from loader.operation import settle
from loader.plan.caching import Cached
from workers.store import Unread


class Shelf:
    """A cache node's part of its store."""

    def __init__(self, node: Cached) -> None:
        self.store, self._name = node.store, node.shelf
        self._stream_lengths = node.stream_lengths

    def name_of(self, ref: RowRef) -> object:
        """The store's key for a row."""
        return self._name, identity_of(ref)

    def stand_in(self, ref: RowRef) -> RowRef | None:
        """If a row is cached, a ref for it on which no earlier phase will do any work."""
        if self.name_of(ref) not in self.store:
            return None
        return LoadedRow(origin_of(ref), None, checksum_of_ref(ref), identity_of(ref))

    def instead_of_stream(self, refs: Iterator[LoadedRow]) -> Iterator[LoadedRow]:
        """Yield a stream's refs, without running it if a whole pass of it is cached."""
        length = self._stream_lengths.get(self._name)
        if length is not None and all(self.name_of(index) in self.store for index in range(length)):
            yield from (LoadedRow(index, None, index) for index in range(length))
            return
        length = 0
        for ref in refs:
            yield ref._replace(checksum=length)  # the same as when the stream is not run
            length += 1
        self._stream_lengths[self._name] = length


class CacheReader(RowWiseReader):
    """A row that a filter dropped is cached too, as None."""

    def __init__(self, node: Cached, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._shelf = Shelf(node)

    def read(self, ref: RowRef, context: Context) -> Row | None:
        name = self._shelf.name_of(ref)
        try:
            cached = self._shelf.store[name]
        except KeyError:
            pass
        else:
            context.note_row(origin_of(ref))
            return cached and [Deferred(*item) if type(item) is Unread else item for item in cached]
        row = self.input.read(ref, context)
        row = row and list(map(settle, row))
        try:
            self._shelf.store.add(name, row)
        except (pickle.PicklingError, TypeError) as error:
            context.status.stage = self.stage  # or an error mode would take it for the input's bad row
            message = f"The row cannot be cached, since it cannot be pickled: {error}."
            raise pipeline_error(message, self.label, origin_of(ref)) from error
        return row

    def preload(self, refs: Sequence[RowRef], context: Context) -> None:
        if missing := [ref for ref in refs if self._shelf.name_of(ref) not in self._shelf.store]:
            self.input.preload(missing, context)

    def whence(self, ref: RowRef) -> str:
        return "" if isinstance(ref, LoadedRow) else self.input.whence(ref)
