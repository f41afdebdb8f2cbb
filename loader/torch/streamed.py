"""The epochs of an iterable dataset, of which each worker runs its own copy.

Each copy has an executor of one worker, which keeps its tasks in order. A new worker, after a crash or on
resuming, gets to its place by making the earlier batches again and dropping them.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Sequence

from loader.engine.incidents import logger
from loader.torch.crew import Line, Step, Steps
from loader.torch.cursor import Cursor
from loader.torch.failures import Failure
from loader.torch.fetchers import StreamTask
from workers.executor import Executor, Raised

_MOST_TRIES = 3

_Turns = Generator[Step | None, None, None]
"""A stream's batches, with None for each that was consumed before the state was saved."""


class _Stream:
    def __init__(self, line: Line, number: int, cursor: Cursor) -> None:
        self.line = line
        self._number, self._passes, self._shared_seed = number, cursor.passes, cursor.shared_seed
        self._resumed_at, self._witness = cursor.counts[number], cursor.witnesses[number]
        self._dealt = self._yielded = 0
        self._has_crashed = False

    def feed(self, count: int, wait: bool) -> list[StreamTask]:
        first, wanted = self._dealt, max(self._yielded, self._resumed_at)
        if self._has_crashed and first + count > wanted:
            count = 1  # so that another crash takes no good batch with it
        self._dealt += count
        return [
            StreamTask(self._passes, self._shared_seed, n, n >= wanted) for n in range(first, self._dealt)
        ]

    def turns(self) -> _Turns:
        tries = 0
        while tries < _MOST_TRIES:
            with contextlib.closing(self.line.run(self.feed)) as results:
                for task, (batch, failure, note) in results:
                    if note.lost:
                        break
                    self._compare(note.witness)
                    if note.last:
                        if failure is not None:
                            yield self._last_step(failure)
                        return
                    if task.number == self._yielded:
                        self._yielded, tries = self._yielded + 1, 0
                        step = Step(self._number, task.number, note.witness, note.rows, batch, failure)
                        yield step if task.wanted else None
            self._dealt, self._has_crashed, tries = 0, True, tries + 1
        yield self._last_step(self.line.given_up(tries))

    def _last_step(self, failure: Failure) -> Step:
        return Step(self._number, max(self._yielded, self._resumed_at), 0, 0, None, failure)

    def _compare(self, witness: int) -> None:
        if witness and self._witness and witness != self._witness:
            logger.warning(
                "The dataset of worker %d does not start with the same row as before, so replaying it may "
                "repeat or miss rows.",
                self._number,
            )
        self._witness = witness or self._witness


class StreamedEpoch:
    """Takes a batch from each stream in turn or, given a thread for each, from whichever has one."""

    def __init__(self, lines: Sequence[Line], cursor: Cursor, threads: Executor | None) -> None:
        """`threads` run `take_turn`."""
        self._streams = [_Stream(line, number, cursor) for number, line in enumerate(lines)]
        self._turns = [stream.turns() for stream in self._streams]
        self._threads = threads
        self._waiting: dict[int, _Turns] = {}

    def prime(self) -> None:
        """Set the workers going."""
        for stream in self._streams:
            stream.line.prime(stream.feed)

    def steps(self) -> Steps:
        """Yield the epoch's batches."""
        streams = deque(self._turns)
        while streams or self._waiting:
            turns, taken = self._next_turn(streams)
            if taken:
                streams.append(turns)
                if taken[0] is not None:
                    yield taken[0]

    def abandon(self) -> None:
        """Leave the workers free for another epoch."""
        while self._threads is not None and self._waiting:
            del self._waiting[self._threads.collect(list(self._waiting)).ticket]
        for stream, turns in zip(self._streams, self._turns, strict=True):
            turns.close()  # now, or the last thread to drop it would cancel the next epoch's tasks
            stream.line.cancel()

    def _next_turn(self, streams: deque[_Turns]) -> tuple[_Turns, list[Step | None]]:
        if self._threads is None:
            return streams[0], take_turn(streams.popleft())
        while streams:
            turns = streams.popleft()
            self._waiting[self._threads.submit([turns])] = turns
        finished = self._threads.collect(list(self._waiting))
        turns, taken = self._waiting.pop(finished.ticket), finished.results[0]
        if isinstance(taken, Raised):
            raise taken.error.restore() or RuntimeError(taken.error.text)
        return turns, taken


def take_turn(turns: _Turns) -> list[Step | None]:
    """A stream's next item in a list, which is empty at its end."""
    for item in turns:
        return [item]
    return []
