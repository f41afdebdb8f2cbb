"""The subclass of PyTorch's `DataLoader`."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch.utils.data import IterableDataset

from loader import _trainers, executors
from loader._core import checks, settings
from loader._plan import arguments
from loader._trainers.resumable import Mark, Resumable, State, length_of
from loader.torch import cursor as cursors
from loader.torch import generators, inspection, internals, own_state, sampling, torchdata_states
from loader.torch.concurrent_fetcher import concurrency_of
from loader.torch.cursor import Cursor
from loader.torch.iterator import DataLoaderIterator
from loader.torch.stream_fetcher import present_state

T_co = TypeVar("T_co", covariant=True)


class _Default(int):
    """An int that marks a default, even after Lightning or Accelerate has copied it to a new loader."""


class Options(NamedTuple):
    """The arguments that PyTorch's loader lacks."""

    executor: str | executors.RayOptions | None = None
    replay: bool | None = None
    concurrency: int | None = None
    retries: int = 0


class DataLoader(torch.utils.data.DataLoader[T_co], Resumable):
    """PyTorch's `DataLoader`, with its arguments, attributes and batches, on this library's workers.

    Workers that crash are replaced, errors name their row, and `state_dict` resumes in mid-epoch. An
    exception keeps its type and is also a `DatasetError`. docs/migrating-from-pytorch.md lists what differs
    from PyTorch.

    A map-style dataset's random numbers follow PyTorch's base seed, or what `worker_init_fn` has seeded
    worker 0 with. Whichever worker is free makes the next batch. They take turns, as in PyTorch, if there is
    a `worker_init_fn`, or if the dataset is seen to hold a generator or other state. A generator in native
    code, such as OpenCV's, is not seen, so pass any `worker_init_fn` for that.

    A sampler without a state of its own is replayed on resuming, from its generators and its `epoch`. If it
    then gives another order, that is an error. The own state of a map-style dataset is taken from the
    trainer's copy. Of `loader.config`, the settings for prefetching, starting workers, timeouts and memory
    apply.

    Args:
        executor: "ray" or a `RayOptions` runs the workers on a Ray cluster.
        replay: True ignores a dataset's or a sampler's own `state_dict`, and reads the epoch again up to the
            saved position. By default that is done only for a Hugging Face stream whose own state would lose
            rows: after `shuffle`, or before `datasets` 5.2. False uses that state all the same.
        concurrency: How many reads of a map-style dataset may be under way at once, in all workers together.
            They run on threads or, for an `async def __getitem__`, on an event loop.
        retries: How often such a read is tried again after an `OSError` or a timeout. It needs `concurrency`.
    """

    replay: bool | None = None
    concurrency: int | None = None
    retries = 0
    _first_batch = 0
    _loaded: Cursor | None = None
    _cursor: Cursor | None = None
    _restored: Cursor | None = None
    _latest: weakref.ref[DataLoaderIterator] | None = None
    _iterator: DataLoaderIterator | None = None
    _prepared: Any = None  # what Accelerate made of it, which has the position until this is iterated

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
        replay: bool | None = None,
        concurrency: int | None = None,
        retries: int = 0,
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
        self._use(Options(executor, replay, concurrency, retries))
        _trainers.connect()

    def __iter__(self) -> DataLoaderIterator:
        # PyTorch's own checks, of its type and at its time.
        if self.num_workers == 0 and self.timeout:
            raise AssertionError("timeout needs num_workers > 0.")
        if self.num_workers and self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be greater than 0.")
        self._prepared = None
        self._restore_again_if_unused()
        iterator, restored = self._iterator, self._restored
        cursor = restored or self._new_cursor()
        cursor.first_batch, self._first_batch = max(cursor.first_batch, self._first_batch), 0
        self._loaded = restored and restored.snapshot()
        if restored is None and iterator is not None and iterator._is_usable():
            cursor.passes = iterator._cursor.passes + 1
            iterator._next_epoch(self, cursor)
        else:
            self._iterator = None
            iterator = DataLoaderIterator(self, cursor, restored is not None)
            if self.persistent_workers and self.num_workers:
                self._iterator = iterator
        self._cursor, self._restored, self._latest = cursor, None, weakref.ref(iterator)
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        left_behind = dict.fromkeys(("_iterator", "_latest", "_prepared"))
        return {**vars(self), **left_behind, "_cursor": copy.deepcopy(self._cursor)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _trainers.connect()

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest loop has got, as a dict that survives JSON and `torch.load`.

        Its `"epoch"` is the epoch in which it resumes, from 0, and `"batches"` is how many of that are done.
        After an epoch's last batch, that is the start of the next.
        """
        if self._prepared is None and self._restored is None and self._is_at_end():
            return self._dump(self._between_epochs(), self._dataset_state())
        return self._mark()()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from `state`, which may also be one of torchdata's.

        Raises ValueError for a state that is damaged, newer, or from the middle of another loader's epoch.
        """
        if self._prepared is not None:
            self._prepared.load_state_dict(state)
            return
        parse = torchdata_states.parse if torchdata_states.is_torchdatas(state) else cursors.parse
        cursor = parse(state, self)
        own_state.load(self._dataset_owners(), cursor.dataset_state)
        self._restore(cursor, self._holders())

    def _mark(self, one_back: bool = False) -> Mark:
        if self._prepared is not None:
            mark: Mark = self._prepared.mark()
            return mark
        if self._restored is not None:
            cursor = self._restored.snapshot()
        elif self._cursor is None or (self._cursor.finished and not one_back):
            cursor = self._between_epochs()
        else:
            cursor = self._cursor.snapshot(one_back)
        return functools.partial(self._dump, cursor, self._dataset_state())

    def _state_after_break(self) -> State:
        if self._restored is not None:
            return self.state_dict()
        has_ended = self._is_at_end()
        cursor = self._between_epochs()
        if not has_ended and length_of(self) is not None:
            cursor.first_states = []  # the sampler would take its state for the middle of an epoch
        return self._dump(cursor, self._dataset_state())

    def _next_epoch(self) -> int:
        if self._restored is not None:
            return self._restored.epoch
        # A loop that took no batch does not count as an epoch.
        cursor = self._cursor
        return 0 if cursor is None else cursor.epoch + bool(cursor.consumed or cursor.finished)

    def _skip_to(self, batch: int) -> None:
        self._first_batch = batch

    def _count_unread(self, batches: int | None) -> None:
        assert self._cursor is not None
        if batches is None:
            self._cursor.finished = True
        else:
            first, *others = self._cursor.counts
            self._cursor.counts = [first + batches, *others]

    def _stand_in(self, theirs: Any) -> DataLoader[T_co]:
        return DataLoader._like(theirs, self._options)

    def _hand_over(self, prepared: Any) -> None:
        if self._restored is not None:
            prepared.load_state_dict(self._mark()())
        self._prepared, self._restored = prepared, None

    @classmethod
    def _like(cls, theirs: Any, options: Options) -> Self:
        """A loader with the attributes of another."""
        ours = object.__new__(cls)
        ours.__dict__.update(vars(theirs), _iterator=None)
        ours._use(options)
        return ours

    @property
    def _options(self) -> Options:
        return Options(self.executor, self.replay, self.concurrency, self.retries)

    @property
    def _is_streamed(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    @property
    def _worker_count(self) -> int:
        return int(getattr(self.executor, "num_workers", None) or self.num_workers)

    @property
    def _deals_in_turn(self) -> bool:
        """Whether each worker has its own share of a map-style dataset's batches."""
        return bool(self._worker_count and self.in_order and not concurrency_of(self))

    @property
    def _keeps_salts(self) -> bool:
        """Whether the trainer's generators count at the first loop only, and the base seed after it."""
        return not self._worker_count and (self.generator is not None or bool(concurrency_of(self)))

    def _prefetch(self) -> int:
        """Batches for each worker. What reacts to training is no further ahead than under PyTorch."""
        if self.prefetch_factor is None:
            return settings.current.prefetch_size
        if not isinstance(self.prefetch_factor, _Default):
            return int(self.prefetch_factor)
        sampler_reacts = not self._is_streamed and inspection.may_react(internals.index_sampler(self))
        if sampler_reacts or inspection.shares_settings(self.dataset, self.collate_fn):
            return min(int(self.prefetch_factor), settings.current.prefetch_size)
        return settings.current.prefetch_size

    def _saves_workers_states(self) -> bool:
        """Whether each copy of the dataset that makes batches is asked for its own state."""
        if self.replay is None:
            return self._is_streamed and not inspection.state_loses_rows(self.dataset)
        return self._is_streamed and not self.replay

    def _use(self, options: Options) -> None:
        executors.launcher(options.executor)
        if options.executor not in (None, "local") and not self.num_workers:
            raise ValueError("executor needs num_workers > 0.")
        self.executor = options.executor
        self.replay = None if options.replay is None else checks.boolean("replay", options.replay)
        request = arguments.request(None, concurrency=options.concurrency, retries=options.retries)
        self.concurrency, self.retries = request.concurrency, request.retries
        if self._is_streamed and (self.concurrency or self.retries):
            raise ValueError(
                "concurrency and retries need a dataset with __getitem__, not an IterableDataset."
            )
        if self.retries and not concurrency_of(self):
            raise ValueError(
                "retries needs concurrency here. For one read at a time in each worker, pass "
                "concurrency=num_workers."
            )

    def _holders(self) -> dict[str, Any]:
        return generators.holders_of(self.generator, internals.index_sampler(self))

    def _dataset_owners(self) -> own_state.Owners:
        """A map-style dataset that keeps a state. An iterable one's is kept by its workers."""
        return {} if self.replay or self._is_streamed else own_state.owners_among(dataset=self.dataset)

    def _dataset_state(self) -> str:
        return own_state.save(self._dataset_owners())

    def _first_states(self) -> list[str]:
        """The own states with which a new epoch would begin."""
        if not self._is_streamed:
            return [own_state.save(sampling.nested_owners(self))]
        cursor = self._cursor
        if not self.num_workers:
            return [present_state(self.dataset)] if self._saves_workers_states() else []
        if cursor is None or not self.persistent_workers:
            return []  # new workers get new copies of the dataset
        return [cursor.last_states.get(stream, "") for stream in range(len(cursor.counts))]

    def _is_at_end(self) -> bool:
        """Whether the latest loop, if there was one, has been given its last batch."""
        if self._cursor is None or self._cursor.finished:
            return True
        iterator = None if self._latest is None else self._latest()
        return iterator is not None and iterator._is_at_end(self)

    def _new_cursor(self) -> Cursor:
        """That of the next epoch, with what the latest leaves to it."""
        new = Cursor(self._next_epoch(), first_states=self._first_states())
        if self._cursor is not None and self._keeps_salts:
            new.salts = self._cursor.salts
        if self._cursor is not None and self.persistent_workers:
            new.worker_states = self._cursor.worker_states
        return new

    def _between_epochs(self) -> Cursor:
        cursor, between = self._cursor, self._new_cursor()
        between.opening = generators.capture(self._holders())
        if cursor is not None:
            between.epoch = cursor.epoch + 1
            if self.persistent_workers:
                between.seed, between.passes = cursor.seed, cursor.passes + 1
        return between

    def _dump(self, cursor: Cursor, dataset_state: str) -> State:
        cursor.dataset_state = dataset_state
        return cursors.dump(cursor, self)

    def _restore(self, cursor: Cursor, holders: Mapping[str, Any]) -> None:
        self._restored = cursor
        if not cursor.counts:
            generators.restore(holders, cursor.opening)
            if cursor.first_states and not self._is_streamed:
                own_state.load(sampling.nested_owners(self), cursor.first_states[0])
            if not self.persistent_workers:
                cursor.seed, cursor.passes, cursor.worker_states = None, 0, []
            if not self._keeps_salts:
                cursor.salts = []

    def _restore_again_if_unused(self) -> None:
        """A loop that took no batch does not use up a loaded state. Lightning may start such a loop."""
        loaded, cursor = self._loaded, self._cursor
        if self._restored is not None or loaded is None or cursor is None:
            return
        if cursor.consumed == loaded.passed and not cursor.finished:
            # The sampler's epoch stays, since the trainer may have set it in the meantime.
            holders = self._holders().items()
            self._restore(
                loaded, {name: held for name, held in holders if not name.endswith(generators.EPOCH)}
            )
