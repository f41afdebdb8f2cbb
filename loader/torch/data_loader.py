"""The subclass of PyTorch's `DataLoader`."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch

from loader import executors
from loader._core import checks, settings
from loader.torch import cursor as cursors
from loader.torch import generators, internals
from loader.torch.cursor import Cursor
from loader.torch.iterator import DataLoaderIterator

T_co = TypeVar("T_co", covariant=True)


class _Default(int):
    """An int that marks a default, even after Lightning or Accelerate has copied it to a new loader."""


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """PyTorch's `DataLoader`, with its arguments, attributes and batches, on this library's workers.

    Workers that crash are replaced, errors name their row, random draws do not depend on `num_workers`, and
    `state_dict` resumes in mid-epoch. `executor` says where the workers run, as it does for a dataset's
    iterators. docs/migrating-from-pytorch.md lists what differs from PyTorch.
    """

    _cursor: Cursor | None = None
    _restored: Cursor | None = None
    _latest: weakref.ref[DataLoaderIterator] | None = None
    _iterator: DataLoaderIterator | None = None

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        executor: str | executors.RayOptions | None = None,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=_Default(2) if prefetch_factor is None and num_workers > 0 else prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self._use(executor)

    def __iter__(self) -> DataLoaderIterator:
        # PyTorch's own checks, of its type and at its time.
        if self.num_workers == 0 and self.timeout:
            raise AssertionError("timeout needs num_workers > 0.")
        if self.num_workers and self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be greater than 0.")
        iterator, restored = self._iterator, self._restored
        if restored is None and iterator is not None and iterator._is_usable():
            cursor = Cursor(self._next_epoch(), iterator._cursor.passes + 1)
            iterator._next_epoch(self, cursor)
        else:
            cursor = restored or Cursor(self._next_epoch())
            self._iterator = None
            iterator = DataLoaderIterator(self, cursor, restored is not None)
            if self.persistent_workers and self.num_workers:
                self._iterator = iterator
        self._cursor, self._restored, self._latest = cursor, None, weakref.ref(iterator)
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None, "_latest": None, "_cursor": copy.deepcopy(self._cursor)}

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest loop has got, as a dict that survives JSON and `torch.load`.

        Its `"epoch"` is the epoch in which it resumes, from 0, and `"batches"` is how many of that are done.
        After an epoch's last batch, that is the start of the next.
        """
        if self._restored is not None:
            return cursors.dump(self._restored, self)
        cursor, iterator = self._cursor, None if self._latest is None else self._latest()
        if cursor is not None and not cursor.finished and (iterator is None or not iterator._is_at_end(self)):
            return cursors.dump(cursor, self)
        between = Cursor(
            0 if cursor is None else cursor.epoch + 1, opening=generators.capture(self._holders())
        )
        if cursor is not None and self.persistent_workers:
            between.seed, between.passes = cursor.seed, cursor.passes + 1
        return cursors.dump(between, self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from `state`.

        Raises ValueError for a state that is damaged, newer, or from the middle of another loader's epoch.
        """
        self._restored = cursor = cursors.parse(state, self)
        if not cursor.counts:
            generators.restore(self._holders(), cursor.opening)
            if not self.persistent_workers:
                cursor.seed, cursor.passes = None, 0

    @property
    def _worker_count(self) -> int:
        return int(getattr(self.executor, "num_workers", None) or self.num_workers)

    @property
    def _prefetch(self) -> int:
        chosen = self.prefetch_factor is not None and not isinstance(self.prefetch_factor, _Default)
        return int(self.prefetch_factor) if chosen else settings.current.prefetch_size

    def _use(self, executor: str | executors.RayOptions | None) -> None:
        executors.launcher(executor)
        if executor not in (None, "local") and not self.num_workers:
            raise ValueError("executor needs num_workers > 0.")
        self.executor = executor

    def _holders(self) -> dict[str, Any]:
        return generators.holders_of(self.generator, internals.index_sampler(self))

    def _next_epoch(self) -> int:
        """The number of the next epoch. A loop that took no batch does not count as one."""
        cursor = self._cursor
        return 0 if cursor is None else cursor.epoch + bool(cursor.consumed or cursor.finished)


def adopt(prepared: Any, *, executor: str | executors.RayOptions | None = None) -> Any:
    """Put a loader from Accelerate's `prepare` on this library's workers, and return it.

    Accelerate builds a new PyTorch loader from the arguments of the one that it is given, whatever its class.
    """
    theirs = getattr(prepared, "base_dataloader", None)
    if type(theirs) not in (torch.utils.data.DataLoader, DataLoader):
        raise checks.wrong_type("prepared", prepared, "what Accelerate's prepare() made of a DataLoader")
    ours: DataLoader[Any] = object.__new__(DataLoader)
    vars(ours).update(vars(theirs), _iterator=None)
    ours._use(executor)
    prepared.base_dataloader, prepared.dl_state_dict = ours, ours.state_dict()
    return prepared
