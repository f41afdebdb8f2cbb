"""The iterator of a `DataLoader`. PyTorch's base class draws the seeds, so that shuffles are the same."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import multiprocessing
import multiprocessing.util
import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe
from torch.utils.data.dataloader import _BaseDataLoaderIter, _sharding_worker_init_fn

from loader import settings
from loader.engine.stats import IteratorStats
from loader.errors import pipeline_error
from loader.torch import generators, indexed, pinning
from loader.torch.crew import Crew, Step
from loader.torch.cursor import Cursor
from loader.torch.fetchers import IndexedFetcher, StreamFetcher, Work
from loader.torch.streamed import StreamedEpoch, take_turn
from workers.executor import ExecutorError


class DataLoaderIterator(_BaseDataLoaderIter):
    """One epoch or, with `persistent_workers`, one after another. After an error it can go on."""

    _shared_seed: int | None

    def __init__(self, loader: Any, cursor: Cursor, restored: bool) -> None:
        """`cursor` is where to start, and is kept up to date. It is `restored` if it comes from a state."""
        holders = generators.holders_of(loader.generator, loader._index_sampler)
        with generators.recording(holders) as opening:
            super().__init__(loader)
        if cursor.seed is not None:
            # The run that is being continued drew its seed earlier, and not here.
            self._base_seed = cursor.seed
            generators.restore({**generators.GLOBALS, **holders}, opening)
        self._pid = os.getpid()
        self._streamed = isinstance(loader.dataset, IterableDataset)
        self._crew = Crew(loader.executor, loader._worker_count, loader._prefetch)
        # Runs at garbage collection and at exit, of a multiprocessing child too, where atexit does not.
        self._close = multiprocessing.util.Finalize(self, self._crew.close, exitpriority=20)
        with self._closing_on_failure():
            self._start(loader)
            if self._num_workers and not cursor.counts:
                # PyTorch starts over once it has workers, which have their seed for a DataPipe by then.
                shared_seed, opening = self._shared_seed, self._reopen(loader)
                self._shared_seed = shared_seed
            self._begin(loader, cursor, opening, eager=not restored)

    def stats(self) -> IteratorStats:
        """What this iterator has done so far: rows, time spent waiting, how busy the workers are."""
        return self._crew.meter.read(self._crew.workers)

    def close(self) -> None:
        """End the workers and yield nothing more. Batches already yielded stay valid."""
        self._close()

    def _shutdown_workers(self) -> None:
        self.close()  # PyTorch's name for it, which programs call for want of a public one

    def _is_usable(self) -> bool:
        return not self._crew.closed and self._pid == os.getpid()

    def _start(self, loader: Any) -> None:
        crew, init_fn = self._crew, loader.worker_init_fn
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            init_fn = functools.partial(_sharding_worker_init_fn, init_fn, self._world_size, self._rank)
            if not crew.workers:
                torch.utils.data.graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)
        work = Work(
            dataset=self._dataset,
            collate_fn=self._collate_fn,
            worker_init_fn=init_fn,
            batched=self._auto_collation,
            batch_size=loader.batch_size,
            drop_last=self._drop_last,
            seed=self._base_seed,
            settings=_settings_for(loader),
        )
        if self._streamed:
            numbers = range(max(1, crew.workers))
            self._lines = [crew.line(StreamFetcher(work, number, crew.workers), 1) for number in numbers]
        else:
            self._lines = [crew.line(IndexedFetcher(work), crew.workers)]
        any_order = len(self._lines) > 1 and not loader.in_order
        self._turn_takers = crew.threads(len(self._lines), take_turn) if any_order else None
        self._pinned = pinning.pinner(crew, self._pin_memory_device) if self._pin_memory else None

    def _reopen(self, loader: Any) -> generators.Snapshot:
        with generators.recording(generators.holders_of(loader.generator, self._index_sampler)) as opening:
            super()._reset(loader)
        return opening

    def _next_epoch(self, loader: Any, cursor: Cursor) -> None:
        """Start over with the same workers."""
        with self._closing_on_failure():
            self._steps.close()
            self._epoch.abandon()
            self._begin(loader, cursor, self._reopen(loader), eager=True)

    def _begin(self, loader: Any, cursor: Cursor, opening: generators.Snapshot, eager: bool) -> None:
        holders = generators.holders_of(loader.generator, self._index_sampler)
        resumes = bool(cursor.counts)
        if not resumes:
            cursor.counts, cursor.witnesses = [0] * len(self._lines), [0] * len(self._lines)
            cursor.opening, cursor.shared_seed = opening, self._shared_seed
        cursor.seed = self._base_seed
        self._epoch: StreamedEpoch | indexed.IndexedEpoch
        if self._streamed:
            generators.restore(holders, cursor.drawing)
            cursor.drawing = generators.capture(holders)
            self._epoch = StreamedEpoch(self._lines, cursor, self._turn_takers)
        else:
            if resumes:
                tasks = indexed.replayed(self._index_sampler, cursor, holders)
            else:
                tasks = indexed.sampled(self._sampler_iter, cursor, holders)
            self._epoch = indexed.IndexedEpoch(self._lines[0], self._crew, loader, tasks, cursor.consumed)
        self._cursor, self._num_yielded = cursor, cursor.consumed
        self._steps = self._pinned(self._epoch.steps()) if self._pinned else self._epoch.steps()
        self._peeked: Step | None = None
        self._interrupted = False
        # On resuming, Lightning calls `iter` first and `set_epoch` afterwards.
        if eager:
            self._epoch.prime()

    def _next_data(self) -> Any:
        began = time.perf_counter()
        step, self._peeked = self._peeked or self._next_step(), None
        if step is None:
            self._crew.meter.step(began, None)
            if not self._persistent_workers:
                self.close()
            raise StopIteration
        self._cursor.consume(step)
        self._crew.meter.step(began, None if step.failure else step.rows)
        if step.failure:
            raise step.failure.exception()
        return step.batch

    def _next_step(self) -> Step | None:
        if self._crew.closed:
            return None
        if self._interrupted or self._pid != os.getpid():
            raise pipeline_error(
                "This iterator was interrupted or belongs to another process. Start a new loop over the "
                "loader, after loader.load_state_dict(loader.state_dict()) to go on with this epoch."
            )
        self._interrupted = True
        with self._closing_on_failure():
            step = next(self._steps, None)
        self._interrupted = False
        self._cursor.finished = step is None
        return step

    def _is_at_end(self, loader: Any) -> bool:
        """Whether the last batch is consumed. A loop that counts its batches never asks for another."""
        if self._interrupted or not self._is_usable():
            return False
        consumed = self._cursor.consumed
        if isinstance(self._epoch, indexed.IndexedEpoch):
            return self._epoch.ends_after(consumed)
        if (
            self._peeked is None
            and loader._IterableDataset_len_called is not None
            and consumed == len(loader)
        ):
            self._peeked = self._next_step()
        return self._cursor.finished

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ExecutorError as error:
            self.close()
            raise pipeline_error(str(error)) from error


def _settings_for(loader: Any) -> settings.Settings:
    current = settings.current
    if loader.multiprocessing_context is not None:
        forks = loader.multiprocessing_context.get_start_method() == "fork"
    else:
        asked_to_spawn = multiprocessing.get_start_method(allow_none=True) == "spawn"
        forks = current.multiprocessing_start_method == "fork" and not asked_to_spawn
    return dataclasses.replace(
        current,
        multiprocessing_start_method="fork" if forks else "spawn",
        task_timeout=loader.timeout or current.task_timeout,
        # Replacing a stream's worker means replaying the stream, up to the same limit.
        worker_memory_limit=None
        if isinstance(loader.dataset, IterableDataset)
        else current.worker_memory_limit,
    )
