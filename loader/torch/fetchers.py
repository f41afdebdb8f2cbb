"""What a worker does: set itself up as PyTorch's would, then read and collate one batch per task."""

from __future__ import annotations

import contextlib
import itertools
import operator
import random
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from loader.engine.program import start_worker
from loader.errors import DatasetError, Origin, user_error
from loader.plan.nodes import name_of
from loader.randomness import globals_preserved, seed_globals
from loader.settings import Settings
from loader.torch import generators, tensors
from workers.executor import Marks
from workers.packing import Packer

STAGE, FIRST, ROW = range(3)
"""The marks: the stage, where the batch starts, and the row that is being read."""

IDLE, SETTING_UP, READING_ROW, READING_BATCH, COLLATING = range(5)


@dataclass(frozen=True)
class Work:
    """The parts of a loader that its workers need. `batch_size` is for iterable datasets."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], object] | None
    batched: bool
    batch_size: int | None
    drop_last: bool
    seed: int
    settings: Settings


class Note(NamedTuple):
    """What comes with a batch.

    Attributes:
        kind: The type of the exception, which arrives even if the exception cannot.
        witness: A number that is the same whenever a stream starts with the same row, or 0.
        last: Whether the stream is at its end.
        lost: Whether the worker is new, and so has not got as far as this task.
    """

    rows: int = 0
    kind: type[BaseException] | None = None
    witness: int = 0
    last: bool = False
    lost: bool = False


Outcome = tuple[list[Any], DatasetError | None, Note]
"""Laid out like the engine's own, which executors may look into: one batch or none, and any error."""


class Fetcher(ABC):
    """An executor's handler. The trainer's copy says where an incident took place."""

    _suffix = ""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._unprepared: tuple[int, int] | None = None
        self._set_up_failure: Outcome | None = None

    def start(self, worker_id: int, worker_count: int) -> None:
        """Prepare a new worker."""
        self._unprepared = worker_id, worker_count
        # Only tasks are timed, so under a timeout the first one does this.
        if self.work.settings.task_timeout is None:
            self._prepare([IDLE, 0, 0])

    def run(self, task: Any, marks: Marks) -> Outcome:
        """Make one batch."""
        self._prepare(marks)
        if self._set_up_failure is not None:
            return self._set_up_failure
        marks[STAGE] = IDLE
        try:
            return self._fetch(task, marks)
        except Exception as error:
            return [], user_error(error, *self.locate(task, marks)), Note(kind=type(error))

    def run_here(self, task: Any) -> Outcome:
        """Make one batch in the trainer process, with the draws that a worker would have made."""
        with globals_preserved():
            return self.run(task, [IDLE, 0, 0])

    def locate(self, task: Any, marks: Marks) -> tuple[str, Origin]:
        """The stage and the rows at which `marks` were left."""
        stage = marks[STAGE] if marks else IDLE
        if stage == SETTING_UP:
            return "worker_init_fn", None
        origin = None if task is None else self._origin(task, stage, marks)
        if stage == COLLATING:
            return f"collate_fn({name_of(self.work.collate_fn)}){self._suffix}", origin
        return f"dataset({type(self.work.dataset).__name__}){self._suffix}", origin

    @abstractmethod
    def _fetch(self, task: Any, marks: Marks) -> Outcome: ...

    @abstractmethod
    def _origin(self, task: Any, stage: int, marks: Marks) -> Origin: ...

    def _prepare(self, marks: Marks) -> None:
        if self._unprepared is None:
            return
        (worker_id, worker_count), self._unprepared = self._unprepared, None
        work = self.work
        marks[STAGE] = SETTING_UP
        try:
            tensors.install()
            start_worker(work.settings, worker_id, worker_count)
            _seed_as_pytorch(work.seed, worker_id)
            torch_worker._worker_info = torch_worker.WorkerInfo(
                id=worker_id, num_workers=worker_count, seed=work.seed + worker_id, dataset=work.dataset
            )
            if work.worker_init_fn is not None:
                work.worker_init_fn(worker_id)
        except Exception as error:
            failure = user_error(error, *self.locate(None, marks))
            self._set_up_failure = [], failure, Note(kind=type(error), last=True)


class IndexedFetcher(Fetcher):
    """Its task is the key of the batch's draws, and what the sampler gave."""

    def _fetch(self, task: tuple[object, Any], marks: Marks) -> Outcome:
        draw_key, indices = task
        work, dataset = self.work, self.work.dataset
        seed_globals(work.seed, draw_key)
        marks[STAGE] = READING_BATCH
        if not work.batched:
            rows = dataset[indices]
        elif getattr(dataset, "__getitems__", None):
            rows = dataset.__getitems__(indices)
        else:
            marks[STAGE] = READING_ROW
            rows = [dataset[index] for marks[ROW], index in enumerate(indices)]
        marks[STAGE] = COLLATING
        return [work.collate_fn(rows)], None, Note(len(indices) if work.batched else 1)

    def _origin(self, task: tuple[object, Any], stage: int, marks: Marks) -> Origin:
        indices = task[1]
        if stage == READING_ROW:
            indices = next(itertools.islice(indices, marks[ROW], None), None)
        origin: Origin = _as_origin(indices)
        return origin


class StreamTask(NamedTuple):
    """Batch `number` of a pass over an iterable dataset. One that is not `wanted` is made and dropped."""

    passes: int
    shared_seed: int | None
    number: int
    wanted: bool


class StreamFetcher(Fetcher):
    """One worker's copy of an iterable dataset. It can only start a pass, or go on with it."""

    def __init__(self, work: Work, worker_id: int, worker_count: int) -> None:
        super().__init__(work)
        self._identity = worker_id, worker_count
        self._suffix = f" of worker {worker_id}" if worker_count else ""
        self._next: tuple[int, int] | None = None
        self._rows: Iterator[Any] | None = None
        self._rows_read = 0
        self._draws: generators.Snapshot = {}

    def start(self, worker_id: int, worker_count: int) -> None:
        super().start(*self._identity)

    def run_here(self, task: StreamTask) -> Outcome:
        with globals_preserved():
            if task.number:
                generators.restore(generators.GLOBALS, self._draws)
            else:
                _seed_as_pytorch(self.work.seed, 0)
            outcome = self.run(task, [IDLE, 0, 0])
            self._draws = generators.capture(generators.GLOBALS)
        return outcome

    def _fetch(self, task: StreamTask, marks: Marks) -> Outcome:
        if task.number and self._next != (task.passes, task.number):
            return [], None, Note(lost=True)
        self._next = task.passes, task.number + 1
        if not task.number:
            self._open(task)
        work, count = self.work, self.work.batch_size or 1
        marks[STAGE], marks[FIRST], marks[ROW] = READING_ROW, self._rows_read, self._rows_read
        rows = []
        try:
            for row in itertools.islice(self._rows or (), count):
                rows.append(row)
                marks[ROW] += 1
        finally:
            self._rows_read = marks[ROW] + (len(rows) < count)  # a row that raised has its number too
        if len(rows) < count:
            self._rows = None
            if not rows or work.drop_last:
                return [], None, Note(last=True)
        note = Note(len(rows), witness=0 if task.number else _witness(rows[0]))
        marks[STAGE] = COLLATING
        # Also for a batch that is dropped, since collation may draw random numbers.
        batch = work.collate_fn(rows if work.batched else rows[0])
        return [batch] if task.wanted else [], None, note

    def _origin(self, task: StreamTask, stage: int, marks: Marks) -> Origin:
        if stage == COLLATING:
            return list(range(marks[FIRST], marks[ROW]))
        return marks[ROW] if stage == READING_ROW else None

    def _open(self, task: StreamTask) -> None:
        self._rows, self._rows_read = None, 0
        self._draws = self._draws or generators.capture(generators.GLOBALS)
        if task.passes:
            # A replacement must be able to start this pass. Each generator is reseeded from where the
            # set-up left it, so workers that were seeded alike, to agree on a shuffle, stay alike.
            generators.restore(generators.GLOBALS, self._draws)
            random.seed(random.getrandbits(128) + task.passes)
            np.random.seed([*np.frombuffer(np.random.bytes(16), np.uint32), task.passes])
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())) + task.passes)
        if task.shared_seed is not None:
            shared = torch.Generator().manual_seed(task.shared_seed)
            torch.utils.data.graph_settings.apply_random_seed(self.work.dataset, shared)
        self._rows = _only_next(iter(self.work.dataset))


def _only_next(rows: Iterator[Any]) -> Iterator[Any]:
    """Hide `__iter__`, which `islice` calls, and which in a dataset that is its own iterator starts over."""
    return map(next, itertools.repeat(rows))


def _seed_as_pytorch(seed: int, worker_id: int) -> None:
    random.seed(seed + worker_id)
    torch.default_generator.manual_seed(seed + worker_id)
    np.random.seed(torch_worker._generate_state(seed, worker_id))


def _as_origin(key: Any) -> Any:
    """Plain ints where they fit. A sampler may also give keys of any other kind."""
    if isinstance(key, torch.Tensor | np.ndarray):
        return key.tolist()
    with contextlib.suppress(TypeError):
        return list(map(_as_origin, key)) if isinstance(key, list) else operator.index(key)
    return key


def _witness(row: Any) -> int:
    packer = Packer()
    try:
        packer.pack(row)
    except Exception:
        return 0
    return zlib.crc32(packer.blob)
