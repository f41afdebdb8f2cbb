"""The code that runs one worker's copy of an iterable dataset, and brings a new worker to its place."""

from __future__ import annotations

import itertools
import json
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from loader._core.checksums import chained, checksum_of
from loader._core.errors import Origin
from loader._execution.results import Location, TaskResult
from loader.torch import generators, inspection, own_state, seeding
from loader.torch.fetchers import COLLATING, READING_ROW, BatchNotes, Fetched, Fetcher, Work
from loader.torch.seeding import Seeds
from workers.executor import TaskStatus


class StreamTask(NamedTuple):
    """The task for batch `number` of an iterable dataset. `stream` is the worker's number, if any.

    Attributes:
        seeds: Those of the global generators, if there are no workers.
        first_state: The state with which the stream's epoch began, for a worker that was not there.
        state: The state after the batch before, for a worker that did not make it. With "" it replays the
            stream. With None it asks for the state.
    """

    stream: int | None
    seeds: Seeds
    passes: int
    shared_seed: int | None
    number: int
    first_state: str
    state: str | None


class StreamState(NamedTuple):
    """A stream's place after a batch. `own` is the dataset's and its iterator's own state."""

    own: str
    rows_read: int = 0
    checksum: int = 0
    has_ended: bool = False
    draws: Mapping[str, Any] = {}


def present_state(dataset: object) -> str:
    """The `first_state` of an epoch that would begin now, or ""."""
    if inspection.is_hugging_face_stream(dataset):
        return ""  # it starts over, wherever it was left
    # A dataset may have no state to give before its `__iter__` has run.
    own = own_state.save(own_state.owners_among(dataset=dataset), quietly=True)
    return own and json.dumps(StreamState(own))


class StreamFetcher(Fetcher[StreamTask]):
    """The fetcher of one worker's copy of an iterable dataset.

    A new worker, after a crash or on resuming, loads the dataset's own state. Without one it first makes the
    earlier batches and drops them. In a task's status, `item` is the batch's first row.
    """

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self._passes: int | None = None
        self._needs_first_state = True
        self._rows: Iterator[Any] | None = None
        self._iterator: Iterator[Any] | None = None
        self._owners: own_state.Owners = {}
        self._batches_made = self._rows_read = self._checksum = 0
        self._first_draws: generators.Snapshot = {}
        self._start_up_draws: generators.Snapshot = {}

    def trust_dataset(self) -> None:
        """Hear that this copy of the dataset stands where the epoch begins, so it needs no `first_state`."""
        self._needs_first_state = False

    def run_here(self, task: StreamTask) -> Fetched:
        def fetch() -> Fetched:
            if not self._first_draws:
                seeding.seed_as_pytorch(task.seeds, 0)
            return self._fetch(task, TaskStatus())

        return self._stand_ins.run(task.seeds, fetch, goes_on=True)

    def answer(self) -> str:
        """The state with which its copy of the dataset begins."""
        self.trust_dataset()
        return present_state(self.work.dataset)

    def _fetch(self, task: StreamTask, status: TaskStatus) -> Fetched:
        if task.passes != self._passes or task.number != self._batches_made:
            if task.state is None:
                return TaskResult([], None, BatchNotes(lacks_state=True))
            if task.state or task.passes != self._passes or task.number < self._batches_made:
                self._batches_made, self._checksum = 0, 0
        while True:
            try:
                result = self._next_batch(task, status)
            except Exception as error:
                result = self._failed(error, task, status)
            assert result.notes is not None
            notes = result.notes._replace(checksum_before=self._checksum)
            self._batches_made += 1
            if not notes.ends_stream:
                self._checksum = chained(self._checksum, notes.checksum)
            if self._batches_made > task.number:
                if self._owners and result.error is None:
                    notes = notes._replace(state=self._state())
                return result._replace(notes=notes)

    def _next_batch(self, task: StreamTask, status: TaskStatus) -> Fetched:
        is_first = not self._batches_made
        if is_first:
            self._open(task)
        work, count = self.work, self.work.batch_size or 1
        status.stage, status.item, status.row = READING_ROW, self._rows_read, self._rows_read
        rows = []
        try:
            for row in itertools.islice(self._rows or (), count):
                rows.append(row)
                status.row += 1
                if is_first:
                    is_first = False
                    self._note_start_up_draws(task)
        finally:
            self._rows_read = status.row + (len(rows) < count)  # a row that raised has its number too
        if len(rows) < count:
            self._rows = None
            if not rows or work.drop_last:
                return TaskResult([], None, BatchNotes(ends_stream=True))
        status.stage = COLLATING
        # Also for a batch that is dropped, since collation may draw random numbers.
        batch = self._collate(rows if work.batched else rows[0])
        # The first row too, for a batch of a class that the checksum cannot look into.
        return TaskResult([batch], None, BatchNotes(len(rows), checksum=checksum_of((rows[0], batch))))

    def _located(self, stage: str, task: StreamTask, status: TaskStatus) -> Location:
        origin: Origin = status.row if status.stage == READING_ROW else None
        if status.stage == COLLATING:
            origin = list(range(status.item, status.row))
        return Location(stage if task.stream is None else f"{stage} of worker {task.stream}", origin)

    def _open(self, task: StreamTask) -> None:
        dataset, is_new = self.work.dataset, self._needs_first_state
        self._needs_first_state = False
        self._passes, self._rows, self._rows_read, self._start_up_draws = task.passes, None, 0, {}
        own_state.forget_loaded(dataset)
        self._seed_epoch(task)
        first = _parsed(task.first_state).own if is_new and task.first_state else ""
        if task.state:
            self._resume(task.number, _parsed(task.state))
        elif first and task.first_state != present_state(dataset) and own_state.load_stream(dataset, first):
            self._rows = own_state.or_next_epoch(self._new_rows(), lambda: self._start_again(task))
        else:
            self._rows = self._new_rows()

    def _new_rows(self) -> Iterator[Any]:
        self._iterator = iter(self.work.dataset)
        if self.work.saves_state:
            self._owners = own_state.owners_among(iterator=self._iterator, dataset=self.work.dataset)
        # This hides `__iter__`, which `islice` calls, and which starts over in a dataset that is an iterator.
        return map(next, itertools.repeat(self._iterator))

    def _start_again(self, task: StreamTask) -> Iterator[Any]:
        own_state.forget_loaded(self.work.dataset)
        self._seed_epoch(task)  # the empty epoch may have drawn its order
        return self._new_rows()

    def _seed_epoch(self, task: StreamTask) -> None:
        self._first_draws = self._first_draws or generators.capture(generators.GLOBALS)
        generators.restore(generators.GLOBALS, self._first_draws)
        if task.passes:
            # A replacement must be able to start this epoch. Each generator is reseeded from where the
            # set-up left it, so workers that were seeded alike, to agree on a shuffle, stay alike.
            random.seed(random.getrandbits(128) + task.passes)
            np.random.seed([*np.frombuffer(np.random.bytes(16), np.uint32), task.passes])
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())) + task.passes)
        if task.shared_seed is not None:
            shared = torch.Generator().manual_seed(task.shared_seed)
            torch.utils.data.graph_settings.apply_random_seed(self.work.dataset, shared)

    def _resume(self, number: int, state: StreamState) -> None:
        self._batches_made, self._rows_read, self._checksum = number, state.rows_read, state.checksum
        own_state.load_stream(self.work.dataset, state.own)
        rows = self._new_rows()
        own_state.load(own_state.owners_among(iterator=self._iterator), state.own)
        generators.restore(generators.GLOBALS, state.draws)
        self._rows = None if state.has_ended else rows

    def _note_start_up_draws(self, task: StreamTask) -> None:
        """Remember the generators after the first row.

        One that is not used after it served to shuffle the epoch. It is left out of the state, so that a
        resumed `__iter__` finds it as the epoch began, and draws the same order.
        """
        if self._owners:
            in_use = _parsed(task.state).draws if task.state else {}
            unused = {name: held for name, held in generators.GLOBALS.items() if name not in in_use}
            self._start_up_draws = generators.capture(unused)

    def _state(self) -> str:
        draws = generators.capture(generators.GLOBALS)
        if self._rows_read == 1 and self._rows is not None and draws != self._first_draws:
            return ""  # too early to tell what the generators are used for, and quick to replay
        if not (own := own_state.save(self._owners)):
            self._owners = {}
            return ""
        in_use = {name: state for name, state in draws.items() if state != self._start_up_draws.get(name)}
        return json.dumps(StreamState(own, self._rows_read, self._checksum, self._rows is None, in_use))


def _parsed(state: str) -> StreamState:
    return StreamState(*json.loads(state))
