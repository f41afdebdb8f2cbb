"""The iterator of a `DataLoader`. PyTorch's base class draws the seeds, so that shuffles are the same."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import multiprocessing.util
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe

from loader import executors
from loader._core import settings
from loader._core.errors import DatasetError, pipeline_error, shortened
from loader._execution.failures import as_dataset_error
from loader._execution.runner import Runner
from loader._execution.stats import IteratorStats, Meter
from loader._execution.turnstile import Ending, Turnstile
from loader.torch import generators, indexed, internals, own_state, pinning, sampling, seeding
from loader.torch.concurrent_fetcher import ConcurrentFetcher, concurrency_of
from loader.torch.cursor import Counted, Cursor
from loader.torch.fetchers import IndexedFetcher, Work, ask
from loader.torch.steps import Step
from loader.torch.stream_fetcher import StreamFetcher
from loader.torch.streamed import StreamedEpoch
from workers.executor import ExecutorError

_UNPICKLABLE_ADVICE = "Open such handles on first use or in worker_init_fn."


class DataLoaderIterator(internals.BaseIterator):
    """The batches of one epoch or, with `persistent_workers`, of many. After an error it can go on."""

    _shared_seed: int | None
    _seeded: seeding.Seeds | None = None  # how `worker_init_fn` left the generators of worker 0

    def __init__(self, loader: Any, cursor: Cursor, restored: bool) -> None:
        """Start at `cursor`, and keep it up to date. It is `restored` if it comes from a state."""
        holders = loader._holders()
        with generators.recording(holders) as opening:
            super().__init__(loader)
        internals.check_iterator(self)
        if cursor.seed is not None:
            # The run that is being continued drew its seed earlier, and not here.
            self._base_seed = cursor.seed
            generators.restore({**generators.GLOBALS, **holders}, opening)
        self._loader = _detached(loader)
        self._settings = _settings_for(loader)
        self._meter, self._turnstile = Meter(), Turnstile()
        self._closed, self._has_failed, self._restored = False, False, restored
        with self._closing_on_failure():
            self._start_workers()
            if self._num_workers and not cursor.counts:
                # PyTorch starts over once it has workers, which have their seed for a DataPipe by then.
                shared_seed, opening = self._shared_seed, self._reopen(loader)
                self._shared_seed = shared_seed
            self._begin(cursor, opening)
            # On resuming, Lightning calls `iter` first and `set_epoch` afterwards.
            if not restored:
                self._epoch.start()

    def __next__(self) -> Any:
        return self._turnstile.take(self)

    def stats(self) -> IteratorStats:
        """What this iterator has done so far: rows, time spent waiting, how busy the workers are."""
        return self._meter.read(self._loader._worker_count)

    def close(self) -> None:
        """End the workers and yield nothing more. Batches already yielded stay valid."""
        self._closed = True
        self._runner.close()

    def _shutdown_workers(self) -> None:
        self.close()  # PyTorch's name for it, which programs call for want of a public one

    def _is_usable(self) -> bool:
        return not self._runner.closed and not self._runner.is_inherited

    def _start_workers(self) -> None:
        loader, workers = self._loader, self._loader._worker_count
        init_fn = loader.worker_init_fn
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            init_fn = functools.partial(
                internals.sharding_worker_init_fn, init_fn, self._world_size, self._rank
            )
            if not workers:
                torch.utils.data.graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)
        work = Work(
            dataset=self._dataset,
            collate_fn=self._collate_fn,
            worker_init_fn=init_fn,
            batched=self._auto_collation,
            batch_size=loader.batch_size,
            drop_last=self._drop_last,
            saves_state=loader._saves_workers_states(),
            seed=self._base_seed,
            settings=self._settings,
        )
        self._fetcher = fetcher = _fetcher_for(loader, work)
        self._runner = runner = Runner(self._settings, fetcher.locate)
        self._meter.count(runner.retries)
        # Runs at garbage collection and at exit, of a multiprocessing child too, where atexit does not.
        multiprocessing.util.Finalize(self, runner.close, exitpriority=20)
        if self._closed:
            runner.close()
        if workers:
            parts = [(name, getattr(work, name)) for name in ("dataset", "collate_fn", "worker_init_fn")]
            launch, overlaps = executors.launcher(loader.executor), isinstance(fetcher, ConcurrentFetcher)
            runner.start_pool(launch, fetcher, workers, parts, _UNPICKLABLE_ADVICE, overlaps)
            self._meter.watch(runner.pool)
        elif isinstance(fetcher, ConcurrentFetcher):
            runner.adopted(fetcher.pool)
        self._pinned = pinning.pinner(runner, self._pin_memory_device) if self._pin_memory else None

    def _reopen(self, loader: Any) -> generators.Snapshot:
        with generators.recording(generators.holders_of(loader.generator, self._index_sampler)) as opening:
            super()._reset(loader)
        return opening

    def _next_epoch(self, loader: Any, cursor: Cursor) -> None:
        """Start over with the same workers."""
        with self._turnstile.lock, self._closing_on_failure():
            self._loader, self._restored = _detached(loader), False
            self._steps.close()
            fetcher = self._fetcher
            if isinstance(fetcher, IndexedFetcher) and fetcher.copies_may_differ:
                assert isinstance(self._epoch, indexed.IndexedEpoch)
                self._epoch.finish_drawn()
            self._epoch.close()
            self._begin(cursor, self._reopen(loader))
            self._epoch.start()

    def _begin(self, cursor: Cursor, opening: generators.Snapshot) -> None:
        loader, fetcher = self._loader, self._fetcher
        holders = generators.holders_of(loader.generator, self._index_sampler)
        resumes = bool(cursor.counts)
        if not resumes:
            cursor.begin(max(1, loader._worker_count) if isinstance(fetcher, StreamFetcher) else 1)
            cursor.opening, cursor.shared_seed = opening, self._shared_seed
        cursor.seed = self._base_seed
        cursor.salts = self._salts(cursor)
        self._epoch: StreamedEpoch | indexed.IndexedEpoch
        if isinstance(fetcher, StreamFetcher):
            generators.restore(holders, cursor.drawing)
            cursor.drawing = generators.capture(holders)
            if not (self._num_workers or self._restored or resumes):
                fetcher.trust_dataset()
            if not resumes and not cursor.passes:
                self._note_first_states(cursor)
            self._epoch = StreamedEpoch(self._runner, fetcher, cursor, loader._prefetch(), loader.in_order)
        else:
            sampler = sampling.Sampling(loader, cursor)
            if resumes:
                tasks = sampler.from_cursor(self._settings)
            else:
                tasks = sampler.from_start(self._sampler_iter, self._restored)
            unread = 0 if fetcher.work.saves_state else cursor.passed - cursor.consumed
            for task, state in itertools.islice(tasks, unread):
                cursor.consume(Step(0, task.number, task.checksum, 0, None, None, state))
            self._epoch = indexed.IndexedEpoch(self._runner, fetcher, loader, tasks, cursor)
        self._steps = self._pinned(self._epoch) if self._pinned else self._epoch.steps()
        while cursor.consumed < cursor.first_batch and (step := next(self._steps, None)):
            cursor.consume(step)  # batches that move a dataset on must be made to be skipped
        self._cursor, self._num_yielded = cursor, cursor.consumed
        self._peeked: Step | None = None

    def _salts(self, cursor: Cursor) -> list[int]:
        """Have the draws follow what the program has seeded: `worker_init_fn`'s generators, or its own."""
        loader, pool = self._loader, self._runner.pool
        if cursor.salts:
            return cursor.salts
        if pool is None:
            draws = seeding.next_draws()
            return list(draws if loader._keeps_salts else seeding.salted(draws, self._base_seed))
        if loader.worker_init_fn is not None and not loader._is_streamed:
            self._seeded = self._seeded or ask(pool, [0])[0]
        return list(seeding.salted(self._seeded, self._base_seed)) if self._seeded else [0, 0, 0]

    def _note_first_states(self, cursor: Cursor) -> None:
        """Ask new workers where their copies of an iterable dataset begin."""
        pool, work = self._runner.pool, self._fetcher.work
        has_state = work.saves_state and own_state.owners_among(dataset=work.dataset)
        if pool is not None and has_state and not any(cursor.first_states):
            cursor.first_states = [state or "" for state in ask(pool, range(len(cursor.counts)))]

    def _position(self) -> tuple[Counted, bool]:
        return self._cursor.counted, self._has_failed

    def _advance(self) -> Any:
        try:
            return super().__next__()
        except StopIteration:
            return Ending(StopIteration())
        except (ExecutorError, DatasetError) as error:
            return Ending(StopIteration() if self._closed else self._fatal(error))

    def _go_back(self, position: tuple[Counted, bool]) -> None:
        """End the workers. The next step starts new ones at the cursor, as a resume does."""
        self._cursor.counted, self._has_failed = position
        self._peeked = None
        self._runner.close()

    def _next_data(self) -> Any:
        began = time.perf_counter()
        step, self._peeked = self._peeked or self._next_step(), None
        if step is None:
            self._meter.step(began, None)
            if not self._persistent_workers:
                self.close()
            raise StopIteration
        self._cursor.consume(step)
        self._meter.step(began, None if step.failure else step.rows)
        return Ending(step.failure.exception()) if step.failure else step.batch

    def _next_step(self) -> Step | None:
        if self._closed or self._has_failed:
            return None
        if not self._is_usable():
            self._start_again()
        step = next(self._steps, None)
        self._cursor.finished = step is None
        return step

    def _start_again(self) -> None:
        if isinstance(self._fetcher, StreamFetcher) and not (self._num_workers or self._cursor.consumed):
            raise pipeline_error(
                "This iterator was interrupted in its first batch, and cannot tell whether the dataset would "
                "give those rows again. Start a new loop over the loader."
            )
        self._start_workers()
        self._begin(self._cursor, {})

    def _is_at_end(self, loader: Any) -> bool:
        """Whether the last batch is consumed. A loop that counts its batches never asks for another."""
        # A signal handler may ask in the middle of a step, on this thread, and any other thread may too.
        if not self._is_usable() or self._turnstile.is_busy:
            return False
        with self._turnstile.lock, self._closing_on_failure():
            position, consumed = self._position(), self._cursor.consumed
            try:
                if isinstance(self._epoch, indexed.IndexedEpoch):
                    return self._epoch.ends_after(consumed)
                has_length = internals.has_been_asked_its_length(loader)
                if self._peeked is None and has_length and consumed == len(loader):
                    self._peeked = self._next_step()
            except BaseException:
                self._go_back(position)
                raise
        return self._cursor.finished

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ExecutorError as error:
            raise self._fatal(error) from error
        except DatasetError as error:
            raise shortened(error) from error.__cause__

    def _fatal(self, error: ExecutorError | DatasetError) -> DatasetError:
        self._has_failed = True
        self._runner.close()
        return shortened(as_dataset_error(error))


def _fetcher_for(loader: Any, work: Work) -> StreamFetcher | IndexedFetcher:
    if isinstance(work.dataset, IterableDataset):
        return StreamFetcher(work)
    if concurrency := concurrency_of(loader):
        return ConcurrentFetcher(work, concurrency, loader.retries)
    return IndexedFetcher(work)


def _detached(loader: Any) -> Any:
    """Copy a loader without its iterator, since that cycle would keep the workers until a collection."""
    copy = object.__new__(type(loader))
    vars(copy).update(vars(loader), _iterator=None)
    return copy


def _settings_for(loader: Any) -> settings.Settings:
    current = settings.current
    if loader.multiprocessing_context is not None:
        forks = loader.multiprocessing_context.get_start_method() == "fork"
    else:
        # Making a lock, as tqdm does, sets the method to the platform's default. So that one is no choice.
        default = multiprocessing.get_all_start_methods()[0]
        asked_to_spawn = multiprocessing.get_start_method(allow_none=True) not in (None, default, "fork")
        forks = current.multiprocessing_start_method == "fork" and not asked_to_spawn
    return dataclasses.replace(
        current,
        multiprocessing_start_method="fork" if forks else "spawn",
        error_samples_mode=settings.ErrorSamplesMode.RETURN,
        task_timeout=loader.timeout or current.task_timeout,
        # Replacing a stream's worker means replaying the stream, up to the same limit.
        worker_memory_limit=None
        if isinstance(loader.dataset, IterableDataset)
        else current.worker_memory_limit,
    )
