"""The epochs of an iterable dataset, of which each worker runs its own copy."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

from loader._core.checksums import chained
from loader._core.errors import pipeline_error
from loader._execution.failures import replay_differs
from loader._execution.runner import Runner
from loader.torch.cursor import Cursor
from loader.torch.steps import Batches, Step, Steps
from loader.torch.stream_fetcher import StreamFetcher, StreamTask
from workers.window import feed_from

_BATCHES_COMPARED = 3


class _Stream:
    """One worker's batches, from where the cursor stands."""

    def __init__(
        self, runner: Runner, fetcher: StreamFetcher, number: int, cursor: Cursor, prefetch: int
    ) -> None:
        self.number, self.taken = number, cursor.counts[number]
        self._received = self.taken
        self._early: deque[tuple[Step | None, bool]] = deque()  # received, and not yet taken
        self._first_checksums: list[int] = []
        self._goes_on = True
        self._runner, self._fetcher, self._cursor, self._prefetch = runner, fetcher, cursor, prefetch
        self._checksum = cursor.checksums[number]
        self._state = cursor.states[number] if fetcher.work.saves_state else ""
        self._worker_id = None if runner.pool is None else number
        self.batches = self._batches_from_here()

    def next(self) -> tuple[Step | None, bool]:
        """The next step, if there is one, and whether the stream goes on after it."""
        self.taken += 1
        return self._early.popleft() if self._early else self._receive()

    def first_checksums(self, count: int) -> list[int]:
        """Those of its first `count` batches, which it waits for."""
        while self._goes_on and len(self._first_checksums) < count:
            self._early.append(self._receive())
        return self._first_checksums[:count]

    def _receive(self) -> tuple[Step | None, bool]:
        while (fetched := self.batches.next()) and fetched[-1].lacks_state:
            # The worker was replaced. These tasks were sent before the state that it needs was known.
            self.batches.close()
            self.batches = self._batches_from_here()
        assert fetched is not None
        task, batch, failure, notes = fetched
        self._state = notes.state
        before = notes.checksum_before
        if before is not None and self._checksum and before != self._checksum:
            whose = "The dataset" if task.stream is None else f"The dataset of worker {task.stream}"
            cure = "Seed its shuffling, from `get_worker_info().seed` or the global generators."
            replay_differs(self._runner.settings, whose, cure)
        self._checksum = 0 if before is None else chained(before, notes.checksum)
        self._received += 1
        self._goes_on = not notes.ends_stream
        if len(self._first_checksums) < _BATCHES_COMPARED:
            self._first_checksums.append(notes.checksum)
        if notes.ends_stream and failure is None:
            self._cursor.last_states[self.number] = notes.state
            return None, False
        step = Step(self.number, task.number, self._checksum, notes.rows, batch, failure, notes.state)
        return step, self._goes_on

    def _batches_from_here(self) -> Batches[StreamTask]:
        feed = feed_from(self._tasks(self._received))
        return Batches(self._runner, self._fetcher, feed, self._prefetch, worker_id=self._worker_id)

    def _tasks(self, start: int) -> Iterator[StreamTask]:
        cursor, seeds = self._cursor, self._cursor.seeds
        first_state = cursor.first_states[self.number] if self._fetcher.work.saves_state else ""
        for number in itertools.count(start):
            state = None if self._state and number > start else self._state
            first = first_state if state == "" else ""
            yield StreamTask(self._worker_id, seeds, cursor.passes, cursor.shared_seed, number, first, state)


class StreamedEpoch:
    """One epoch of an iterable dataset: from each worker in turn or, unless `in_order`, from any."""

    def __init__(
        self, runner: Runner, fetcher: StreamFetcher, cursor: Cursor, prefetch: int, in_order: bool
    ) -> None:
        self._streams = [_Stream(runner, fetcher, n, cursor, prefetch) for n in range(len(cursor.counts))]
        self._live = list(self._streams)
        self._any_order_from = None if in_order else runner.pool
        self._compares_streams = not cursor.consumed

    def start(self) -> None:
        """Set the workers going."""
        for stream in self._streams:
            stream.batches.start()

    def steps(self) -> Steps:
        """Yield the epoch's batches."""
        self.start()
        live = self._live
        while live:
            stream = self._whose_turn(live)
            if self._compares_streams and not stream.taken:
                self._refuse_a_copy(stream)
            step, goes_on = stream.next()
            if not goes_on:
                live.remove(stream)
                stream.batches.close()
            if step is not None:
                yield step

    def has_step_ready(self) -> bool:
        """Whether the workers have already made the next step. Any stream may turn out to have ended."""
        return all(stream.batches.is_ready() for stream in self._live)

    def close(self) -> None:
        """Leave the workers free for another epoch."""
        for stream in self._streams:
            stream.batches.close()

    def _whose_turn(self, live: list[_Stream]) -> _Stream:
        if self._any_order_from is None:
            return min(live, key=lambda stream: stream.taken)
        by_ticket = {}
        for stream in sorted(live, key=lambda stream: stream.taken):
            window = stream.batches.window
            ticket = None if window is None else window.awaited()
            if ticket is None:
                return stream
            by_ticket[ticket] = stream
        return by_ticket[self._any_order_from.wait(list(by_ticket))]

    def _refuse_a_copy(self, stream: _Stream) -> None:
        """Raise if a stream begins with the same batches as one that the loop has had batches from."""
        for other in self._streams:
            if other.taken and other.first_checksums(1) == stream.first_checksums(1):
                checksums = stream.first_checksums(_BATCHES_COMPARED)
                # Batches that are all alike may be so on purpose, or be of a kind that has no checksum.
                if len(set(checksums) - {0}) > 1 and checksums == other.first_checksums(_BATCHES_COMPARED):
                    raise pipeline_error(
                        f"The workers {other.number} and {stream.number} get the same rows from their copies "
                        "of the iterable dataset, so an epoch would repeat them. In __iter__, keep one "
                        "worker's share by torch.utils.data.get_worker_info(), or pass num_workers=1."
                    )
