"""The iterator that reads a few batches ahead, and still counts only those that were consumed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from loader._checkpoint.state import Cursor
from loader._core import checks
from loader._core.columns import Row
from loader._core.errors import library_error
from loader._core.items import Item, fields_by_name, rebuilt
from loader._execution.origins import Place
from loader._execution.progress import Progress, Snapshot
from loader._execution.turnstile import Ending
from loader.device_queue.cuda import off_pinned_memory
from loader.device_queue.senders import Waits, sender_for
from loader.frameworks import Wrap, converted
from loader.iterators import BaseIterator, columns_of, converted_item

_MOST_PREFETCHED = 1024


class _Dataset(Protocol):
    def _progress(self, columns: None, num_epochs: int, executor: object) -> Progress: ...


@dataclass(slots=True)
class _Entry:
    """A batch on its way, or what ends the loop in its place: an error or StopIteration."""

    before: Cursor
    row: Row = field(default_factory=list)
    waits: Waits = field(default_factory=list)
    ending: Ending | None = None
    origins: Callable[[], list[Place]] = list


class DeviceIterator(BaseIterator):
    """An iterator of batches whose numbers are on a device. Each `for` loop over it is one epoch.

    `Dataset.to_device` makes one. Errors come after every earlier batch, and `state_dict` does not count
    the batches that wait on the device.

    The queue drains at the end of each epoch. A batch on a GPU is recorded on the stream that is current when
    it is yielded. To use it on another, call `record_stream`, as for any tensor.
    """

    def __init__(
        self,
        dataset: _Dataset,
        device: Any,
        prefetch: int = 2,
        *,
        host_columns: str | Sequence[str] | None = None,
        as_dict: bool = False,
        num_epochs: int = -1,
        executor: object = None,
    ) -> None:
        self._prefetch = checks.integer("prefetch", prefetch, 0, _MOST_PREFETCHED)
        self._as_dict = checks.boolean("as_dict", as_dict)
        self._on_host = checks.column_names("host_columns", host_columns) if host_columns else ()
        super().__init__(dataset._progress(None, num_epochs, executor), None, False)
        self._names = self.get_col_names()
        if not self._has_items:  # whose keys are known only from each batch
            self._check_host_columns(self._names)
        self._send = sender_for(device)
        self._queue: deque[_Entry] = deque()
        self._closed_at: Cursor | None = None
        self._taken: _Entry | None = None
        self._origins: Callable[[], list[Place]] = list
        self._reading: tuple[int, Snapshot] | None = None  # with the queue's length before the read

    def __next__(self) -> Any:
        return self._turnstile.take(self)

    def origins(self) -> list[Place]:
        return self._origins()

    def close(self) -> None:
        """End the workers and free the waiting batches. Batches already yielded stay valid."""
        self._drop_queue(self._consumed())
        super().close()

    def _has_moved(self) -> None:
        super()._has_moved()
        self._drop_queue(None)

    def _drop_queue(self, closed_at: Cursor | None) -> None:
        self._closed_at, self._origins = closed_at, list
        self._queue.clear()

    def _consumed(self) -> Cursor:
        return self._queue[0].before if self._queue else self._closed_at or self._progress.mark()

    def _position(self) -> bool:
        self._taken = None
        return True

    def _advance(self) -> Any:
        self._fill()
        entry = self._taken = self._queue[0]
        for wait in entry.waits:
            wait()
        self._queue.popleft()
        if entry.ending is not None:
            # One that was raised would, from `_taken`, keep this iterator alive by its traceback.
            return Ending(StopIteration()) if isinstance(entry.ending.error, StopIteration) else entry.ending
        self._origins = entry.origins
        if self._has_items:
            return dict(columns_of(entry.row[0])) if self._as_dict else entry.row[0].value
        return dict(zip(self._names, entry.row, strict=True)) if self._as_dict else entry.row

    def _go_back(self, position: bool) -> None:
        # An interrupt may have caught a batch that was read and not queued, or taken and not yielded.
        if self._reading is not None and self._reading[0] == len(self._queue):
            self._progress.go_back(self._reading[1])
        self._reading = None
        if self._taken is not None and not (self._queue and self._queue[0] is self._taken):
            self._queue.appendleft(self._taken)

    def _fill(self) -> None:
        # Nothing is read past an epoch's end: a sampler of the user's must not run ahead of its epoch.
        while len(self._queue) <= self._prefetch and not (self._queue and self._queue[-1].ending):
            self._reading = len(self._queue), self._progress.position()
            self._queue.append(self._read())
            self._reading = None

    def _read(self) -> _Entry:
        before = self._closed_at or self._progress.mark()
        row = self._next_row()
        if isinstance(row, Ending):
            return _Entry(before, ending=row)
        entry = _Entry(before, origins=self._progress.origins())
        name = None
        try:
            if self._has_items:
                entry.row = [Item(off_pinned_memory(self._item_sent(row[0].value, entry.waits)))]
            else:
                for name, value in zip(self._names, row, strict=True):
                    entry.row.append(
                        value if name in self._on_host else converted(value, self._sender(entry.waits))
                    )
                entry.row = off_pinned_memory(entry.row)
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            self._progress.close()
            self._closed_at = before
            what = "A batch" if name is None else f"Column '{name}'"
            failure = library_error(
                error,
                "to_device",
                prefix=f"{what} cannot go to the device. ",
                advice="To keep a column on the host, name it in host_columns.",
            )
            return _Entry(before, ending=Ending(failure))
        return entry

    def _item_sent(self, item: Any, waits: Waits) -> Any:
        send = self._sender(waits)
        if not self._on_host:
            return converted_item(item, send)
        fields = fields_by_name(item) or {}
        self._check_host_columns(list(fields))
        sent = {
            key: value if key in self._on_host else converted_item(value, send)
            for key, value in fields.items()
        }
        return rebuilt(item, sent)

    def _sender(self, waits: Waits) -> Wrap:
        return lambda array: self._send(array, waits)

    def _check_host_columns(self, names: Sequence[object]) -> None:
        if unknown := [name for name in self._on_host if name not in names]:
            raise ValueError(f"host_columns names {unknown}, but the columns are {names}.")
