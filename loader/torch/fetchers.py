"""The code that runs in a worker: it sets up as PyTorch's would, then makes one batch per task."""

from __future__ import annotations

import contextlib
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from loader._core.compiled import row_loops
from loader._core.errors import user_error
from loader._core.operation import name_of
from loader._core.settings import Settings
from loader._execution.results import Location, TaskResult, start_worker
from loader.torch import inspection, internals, own_state, seeding, tensors
from loader.torch.seeding import Seeds
from workers.executor import Executor, TaskStatus, WorkerFailure

READING_ROW, READING_BATCH, COLLATING = range(3)
"""The stages of a task's status."""


@dataclass(frozen=True)
class Work:
    """The parts of a loader that its workers need.

    Attributes:
        batch_size: For an iterable dataset.
        saves_state: Whether a worker sends the own state of its copy of the dataset with each batch.
    """

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], object] | None
    batched: bool
    batch_size: int | None
    drop_last: bool
    saves_state: bool
    seed: int
    settings: Settings


class BatchNotes(NamedTuple):
    """The metadata that a worker returns with a batch.

    Attributes:
        rows: How many rows it has.
        error_type: The type of the exception, which arrives even if the exception cannot.
        ends_stream: Whether a stream has no batch here, nor any later.
        checksum: The checksum of a stream's batch, or 0 for an error.
        checksum_before: The checksum of all the stream's earlier batches.
        state: What a new worker needs to go on after this batch without replay, or "".
        lacks_state: Whether a new worker left the task undone, and waits to be sent the stream's state.
        retries: How many of its reads were tried again.
    """

    rows: int = 0
    error_type: type[BaseException] | None = None
    ends_stream: bool = False
    checksum: int = 0
    checksum_before: int | None = None
    state: str = ""
    lacks_state: bool = False
    retries: int = 0


Fetched = TaskResult[Any, BatchNotes]
"""The result of a task: one batch or none."""

T = TypeVar("T")


class Question:
    """The task that asks a worker how `worker_init_fn` has left its generators. See `Fetcher.answer`."""


def ask(pool: Executor[Any], worker_ids: Iterable[int]) -> list[Any]:
    """The answers of some workers. None stands for that of a worker that failed."""
    tickets = [pool.submit([Question()], worker_id) for worker_id in worker_ids]
    results = [pool.collect([ticket]).results[0] for ticket in tickets]
    return [None if isinstance(each, WorkerFailure) or each.error else each.values[0] for each in results]


class Fetcher(ABC, Generic[T]):
    """The handler that reads and collates batches in a worker. The trainer's copy locates failures."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._set_up_failure: Fetched | None = None
        self._stand_ins = seeding.StandIns()
        self._collate = tensors.quickest(work.collate_fn)

    def start(self, worker_id: int, worker_count: int) -> None:
        """Prepare a new worker."""
        work = self.work
        try:
            tensors.install()
            start_worker(work.settings, worker_id, worker_count)
            seeding.seed_as_pytorch(Seeds(work.seed, work.seed, work.seed), worker_id)
            internals.set_worker_info(
                id=worker_id, num_workers=worker_count, seed=work.seed + worker_id, dataset=work.dataset
            )
            if work.worker_init_fn is not None:
                work.worker_init_fn(worker_id)
        except Exception as error:
            notes = BatchNotes(error_type=type(error), ends_stream=True)
            self._set_up_failure = TaskResult([], user_error(error, "worker_init_fn"), notes)

    def run(self, task: T | Question, status: TaskStatus) -> Fetched:
        """Make one batch."""
        if self._set_up_failure is not None:
            return self._set_up_failure
        return TaskResult([self.answer()]) if isinstance(task, Question) else self._fetch(task, status)

    @abstractmethod
    def run_here(self, task: T) -> Fetched:
        """Make one batch in the trainer process, whose generators are set aside meanwhile."""

    @abstractmethod
    def answer(self) -> object:
        """What the trainer must know of a new worker before the first batch."""

    def locate(self, task: T | Question | None, status: TaskStatus | None) -> Location:
        """The stage and the rows that a task had got to."""
        if task is None or isinstance(task, Question):
            return Location()
        status = status or TaskStatus()
        if status.stage == COLLATING:
            stage = f"collate_fn({name_of(self.work.collate_fn)})"
        else:
            stage = f"dataset({type(self.work.dataset).__name__})"
        return self._located(stage, task, status)

    @abstractmethod
    def _fetch(self, task: T, status: TaskStatus) -> Fetched: ...

    @abstractmethod
    def _located(self, stage: str, task: T, status: TaskStatus) -> Location: ...

    def _failed(self, error: Exception, task: T, status: TaskStatus) -> Fetched:
        place = self.locate(task, status)
        return TaskResult(
            [], user_error(error, place.stage, place.origin), BatchNotes(error_type=type(error))
        )


class IndexedTask(NamedTuple):
    """The task for batch `number` of a map-style dataset. `indices` is what the sampler gave.

    Attributes:
        passes: The earlier epochs that the same persistent workers served.
        fingerprint: A hash of the first index. It is part of the seed, so that ranks draw differently.
        checksum: The checksum of the fingerprints up to this one.
        worker_state: The own state of its worker's copy of the dataset, for a worker that is new.
    """

    seeds: Seeds
    passes: int
    number: int
    fingerprint: int
    checksum: int
    indices: Any
    worker_state: str = ""

    @property
    def name(self) -> tuple[int, ...]:
        """What sets its draws apart from those of other batches."""
        return self.passes, self.number, self.fingerprint


class IndexedFetcher(Fetcher[IndexedTask]):
    """The fetcher of a map-style dataset."""

    _is_new = True

    @cached_property
    def copies_may_differ(self) -> bool:
        """Whether a batch may depend on which worker makes it, and on what that has made before."""
        work = self.work
        is_set_up_apart = work.saves_state or bool(work.worker_init_fn or work.settings.worker_init_fn)
        return is_set_up_apart or inspection.copies_may_differ(work.dataset, work.collate_fn)

    def run(self, task: IndexedTask | Question, status: TaskStatus) -> Fetched:
        if isinstance(task, Question) or self._set_up_failure is not None:
            return super().run(task, status)
        return self._sliced(task) or self._fetch(task, status)

    def run_here(self, task: IndexedTask) -> Fetched:
        return self._sliced(task) or self._stand_ins.run(task.seeds, lambda: self._fetch(task, TaskStatus()))

    def answer(self) -> Seeds:
        """How `worker_init_fn` has seeded the generators."""
        return seeding.next_draws()

    def _sliced(self, task: IndexedTask) -> Fetched | None:
        """A batch that needs none of the user's code, and so no seeds."""
        work = self.work
        is_default = work.batched and work.collate_fn is torch.utils.data.default_collate
        batch = tensors.sliced(work.dataset, task.indices) if is_default else None
        return None if batch is None else TaskResult([batch], None, BatchNotes(len(task.indices)))

    def _fetch(self, task: IndexedTask, status: TaskStatus) -> Fetched:
        work, dataset, indices = self.work, self.work.dataset, task.indices
        owners = own_state.owners_among(dataset=dataset) if work.saves_state else {}
        try:
            status.stage = READING_BATCH
            if self._is_new:
                own_state.load(owners, task.worker_state)
                self._is_new = False
            seeding.seed_batch(task.seeds, task.name)
            if not work.batched:
                rows = dataset[indices]
            elif getattr(dataset, "__getitems__", None):
                rows = dataset.__getitems__(indices)
            else:
                status.stage = READING_ROW
                rows = (row_loops.read_items if row_loops else _read_items)(dataset, indices, status)
            status.stage = COLLATING
            batch = self._collate(rows)
            notes = BatchNotes(len(indices) if work.batched else 1, state=own_state.save(owners))
            return TaskResult([batch], None, notes)
        except Exception as error:
            return self._failed(error, task, status)

    def _located(self, stage: str, task: IndexedTask, status: TaskStatus) -> Location:
        indices = task.indices
        if status.stage == READING_ROW:
            indices = next(itertools.islice(indices, status.row, None), None)
        return Location(stage, _as_origin(indices))


def _read_items(dataset: Any, indices: Iterable[object], status: TaskStatus) -> list[Any]:
    rows = []
    for number, index in enumerate(indices):
        status.row = number
        rows.append(dataset[index])
    return rows


def _as_origin(index: Any) -> Any:
    """A sampler's indices as errors report them: plain ints where they fit, else unchanged."""
    if isinstance(index, torch.Tensor | np.ndarray):
        return index.tolist()
    with contextlib.suppress(TypeError):
        return list(map(_as_origin, index)) if isinstance(index, list) else operator.index(index)
    return index
