"""Serves rows from a cache, and fills it with those that have to be made."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence

from loader.columns import Deferred, Row
from loader.engine.keys import Key, identity_of, origin_of
from loader.engine.readers import STAGE, Context, Reader, RowWiseReader
from loader.errors import pipeline_error
from loader.operation import settle
from loader.plan.caching import Cached
from workers.store import Unread


class Shelf:
    """A cache node's part of its store."""

    def __init__(self, node: Cached) -> None:
        self.store, self._name = node.store, node.shelf
        self._stream_lengths = node.stream_lengths

    def name_of(self, key: Key) -> object:
        """The store's key for a row."""
        return self._name, identity_of(key)

    def stand_in(self, key: Key) -> Key | None:
        """If a row is cached, a key for it on which no earlier phase will do any work."""
        return [origin_of(key), None, identity_of(key)] if self.name_of(key) in self.store else None

    def instead_of_stream(self, keys: Iterator[Key]) -> Iterator[Key]:
        """Yield a stream's keys, without running it if a whole pass of it is cached."""
        length = self._stream_lengths.get(self._name)
        if length is not None and all(self.name_of(index) in self.store for index in range(length)):
            yield from ([index, None] for index in range(length))
            return
        length = 0
        for key in keys:
            length += 1
            yield key
        self._stream_lengths[self._name] = length


class CacheReader(RowWiseReader):
    """A row that a filter dropped is cached too, as None."""

    def __init__(self, node: Cached, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._shelf = Shelf(node)

    def read(self, key: Key, context: Context) -> Row | None:
        name = self._shelf.name_of(key)
        try:
            cached = self._shelf.store[name]
        except KeyError:
            pass
        else:
            context.note_row(origin_of(key))
            return cached and [Deferred(*item) if type(item) is Unread else item for item in cached]
        row = self.input.read(key, context)
        row = row and list(map(settle, row))
        try:
            self._shelf.store.add(name, row)
        except (pickle.PicklingError, TypeError) as error:
            context.marks[STAGE] = self.stage  # or an error mode would take it for the input's bad row
            message = f"The row cannot be cached, since it cannot be pickled: {error}."
            raise pipeline_error(message, self.label, origin_of(key)) from error
        return row

    def preload(self, keys: Sequence[Key], context: Context) -> None:
        if missing := [key for key in keys if self._shelf.name_of(key) not in self._shelf.store]:
            self.input.preload(missing, context)

    def whence(self, key: Key) -> str:
        return "" if type(key) is list else self.input.whence(key)
