"""The readers of sources and maps that have `concurrency` or `retries`.

A concurrent stage is passed twice. First `start` makes each row's input, starts its call and gives a
`StartedRow` in place of its reference. Later `read` takes that call's result.
"""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from loader._core.columnar import Column, weigh
from loader._core.columns import Row, ensure_row_owned
from loader._core.errors import DatasetError, library_error, stuck_error
from loader._execution.concurrency.callers import Call
from loader._execution.concurrency.calls import CallPool, CallTimedOut
from loader._execution.retries import with_retries
from loader._operators.base.node import Stage
from loader._operators.base.readers import Context, Reader, Rows, came_from
from loader._operators.base.refs import LoadedRow, Refs, RowRef, checksum_of_ref, identity_of, origin_of
from loader._operators.map import Map, MapReader
from loader._operators.source.node import Read, SourceReader
from workers.executor import TaskStatus


class StartedRow(LoadedRow):
    """A row whose call is under way. It has none if its input failed, or was dropped by a filter."""

    ref: RowRef
    call: Call | None = None
    failure: tuple[int, DatasetError] | None = None  # with the stage that raised it


class ConcurrentReader(Reader):
    """The base of readers whose work on each row is a call in `pool`."""

    def __init__(self, node: Stage, stage: int, pool: CallPool, keeps_identities: bool) -> None:
        self.label, self.stage = node.label, stage
        self._pool, self._keeps_identities = pool, keeps_identities

    def start(self, refs: Refs, context: Context) -> Iterator[RowRef]:
        """Make each row's input as it is asked for. The calls start together, before the last is yielded."""
        refs, calls = list(refs), []
        inputs = self._inputs(refs, context)
        for number, ref in enumerate(refs, 1):
            origin, checksum = origin_of(ref), checksum_of_ref(ref)
            each = StartedRow(origin, None, checksum, identity_of(ref) if self._keeps_identities else None)
            each.ref = ref
            try:
                row = next(inputs)
            except DatasetError as error:
                each.failure, row = (context.status.stage, error), None
            if row is not None:
                # Named by its row and not by its place, which moves when a task is cut or loses a bad row.
                name = self.stage, checksum
                earlier = context.calls_of[name] = context.calls_of.get(name, -1) + 1
                seed = context.seed, name, earlier
                each.call = Call(self._work(ref, row), seed, origin, weigh(row) if row else 0)
                calls.append(each.call)
            del row
            if number == len(refs):
                context.groups[self.stage].add(calls)
            yield each

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, StartedRow)
        context.note_row(ref.origin)
        if ref.failure is not None:
            context.status.stage, error = ref.failure
            raise error
        if (call := ref.call) is None:
            return None
        context.status.stage = self.stage
        try:
            row: Row = self._pool.take(call, context.status)
        except CallTimedOut as late:
            message = f"{late}. {came_from(self.describe_row(ref))}".rstrip()
            raise stuck_error(message, late.stack, self.label, ref.origin) from late
        finally:
            context.retries.total += call.retries
            if call.ended:
                context.stopwatch.add_call(self.stage, ref.origin, call)
        return row

    def _owned(self, row: Row | None, ref: RowRef) -> Row | None:
        """A row that stays as it is while others are made."""
        try:
            return row and ensure_row_owned(row)
        except Exception as error:  # from a deferred operation
            raise library_error(error, None, origin_of(ref), advice=self.describe_row(ref)) from error

    @abstractmethod
    def _inputs(self, refs: Refs, context: Context) -> Rows: ...

    @abstractmethod
    def _work(self, ref: RowRef, row: Row) -> Callable[[], Any]: ...


class ConcurrentSourceReader(ConcurrentReader):
    """Reads each row of an indexed source in a call of its own."""

    def __init__(self, node: Read, stage: int, pool: CallPool, keeps_identities: bool) -> None:
        super().__init__(node, stage, pool, keeps_identities)
        self._plain = SourceReader(node, stage)

    def describe_row(self, ref: RowRef) -> str:
        return self._plain.describe_row(ref.ref if isinstance(ref, StartedRow) else ref)

    def _inputs(self, refs: Refs, context: Context) -> Rows:
        return itertools.repeat([])

    def _work(self, ref: RowRef, row: Row) -> Callable[[], Any]:
        assert isinstance(ref, int)
        return functools.partial(self._await_row if self._pool.options.awaits else self._read_row, ref)

    def _read_row(self, index: int) -> Row:
        try:
            return ensure_row_owned(self._plain.source.read(index))
        except (Exception, SystemExit) as error:
            self._plain.fail(error, index)

    async def _await_row(self, index: int) -> Row:
        source: Any = self._plain.source
        try:
            return ensure_row_owned(source.to_row(await source.data[index]))
        except (Exception, SystemExit) as error:
            self._plain.fail(error, index)


class ConcurrentMapReader(ConcurrentReader):
    """Runs a map's steps on each row in a call of its own."""

    def __init__(self, node: Map, stage: int, source: Reader, pool: CallPool, keeps_identities: bool) -> None:
        super().__init__(node, stage, pool, keeps_identities)
        self._plain = MapReader(node, stage, source)
        self._unwatched = Context(None, TaskStatus())

    def describe_row(self, ref: RowRef) -> str:
        return self._plain.describe_row(ref.ref if isinstance(ref, StartedRow) else ref)

    def _inputs(self, refs: Refs, context: Context) -> Rows:
        return map(self._owned, self._plain.input.rows(refs, context), refs)

    def _work(self, ref: RowRef, row: Row) -> Callable[[], Any]:
        return functools.partial(self._await_row if self._pool.options.awaits else self._map_row, ref, row)

    def _map_row(self, ref: RowRef, row: Row) -> Row | None:
        return self._owned(self._plain.apply(ref, self._input_of_a_try(row), self._unwatched), ref)

    async def _await_row(self, ref: RowRef, row: Row) -> Row | None:
        return self._owned(await self._plain.apply_async(ref, self._input_of_a_try(row)), ref)

    def _input_of_a_try(self, row: Row) -> Row:
        """Values with a second holder are copied for the user's code, so a retry finds them as they were."""
        return row.copy() if self._pool.options.retries else row


class RetryingSourceReader(SourceReader):
    """A source with `retries` and no concurrency."""

    def __init__(self, node: Read, stage: int) -> None:
        super().__init__(node, stage)
        self._retries = node.request.retries

    def read(self, ref: RowRef, context: Context) -> Row:
        read = functools.partial(super().read, ref, context)
        return with_retries(read, self._retries, context.status, context.retries)

    def _by_row(self, refs: Refs, context: Context) -> Rows:
        return map(self.read, refs, itertools.repeat(context))

    def _in_bulk(self, indices: list[int], as_batch: bool, context: Context) -> list[Column] | None:
        read = functools.partial(super()._in_bulk, indices, as_batch, context)
        return with_retries(read, self._retries, context.status, context.retries)


class RetryingMapReader(MapReader):
    """A map with `retries` and no concurrency."""

    def __init__(self, node: Map, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._retries = node.request.retries

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        apply = super().apply
        # The copy of the list is a second holder of its values, so the user's code gets copies of them.
        return with_retries(
            lambda: apply(ref, row and row.copy(), context), self._retries, context.status, context.retries
        )

    def _applied(self, refs: Refs, rows: Rows, context: Context) -> Rows:
        return map(self.apply, refs, rows, itertools.repeat(context))
