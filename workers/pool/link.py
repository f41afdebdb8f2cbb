"""The pool's end of one worker's result channel, and the segments that this worker has announced."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workers.executor import JobResult, WorkerFailure
from workers.fork import forks
from workers.pool.channel import Channel
from workers.pool.messages import NewSegment, Results, SegmentSpan
from workers.shm.leases import Leases
from workers.shm.packing import unpack
from workers.shm.segment import FREE, Segment


class PackedResults:
    """A job's results, still in their worker's segments. They stay valid when that worker dies."""

    def __init__(self, message: Results, segments: dict[int, Segment], leases: Leases) -> None:
        self.ticket = message.ticket
        self._message, self._segments, self._leases = message, segments, leases

    def open(self) -> JobResult:
        """Unpack the results onto leased segments."""
        layouts, span = self._message.layouts, self._message.blob
        blob = self._segments[span.number].data if isinstance(span, SegmentSpan) else memoryview(span)
        results: deque[object] = deque()
        for layout in layouts:
            try:
                results.append(unpack(layout, blob, self._lease))
            except Exception as error:
                results.append(WorkerFailure.raised("unpickling a result", error))
        self._free_blob()
        total = sum(nbytes for layout in layouts for _, nbytes in layout)
        return JobResult(self.ticket, results, self._message.seconds, total)

    def discard(self) -> None:
        """Give the segments back unread."""
        for layout in self._message.layouts:
            for where, _ in layout:
                if where >= 0:
                    self._segments[where].state[0] = FREE
        self._free_blob()

    def _lease(self, number: int, nbytes: int) -> NDArray[np.uint8]:
        return self._leases.buffer(self._segments[number], nbytes)

    def _free_blob(self) -> None:
        if isinstance(self._message.blob, SegmentSpan):
            self._segments[self._message.blob.number].state[0] = FREE


class Link:
    """The connection to one worker: it maps the worker's new segments and yields its results."""

    def __init__(self, descriptor: int, leases: Leases) -> None:
        self.channel = Channel(descriptor)
        self.segments: dict[int, Segment] = {}
        self._leases = leases
        forks.private(self)

    def deliveries(self) -> Iterator[PackedResults]:
        """Yield the results among the messages that have been read."""
        while self.channel.messages:
            message = self.channel.messages.popleft()
            if isinstance(message, NewSegment):
                self._map(message)
                continue
            assert isinstance(message, Results)
            for number in message.dropped:
                del self.segments[number]
            yield PackedResults(message, self.segments, self._leases)

    def close(self) -> None:
        """Close the channel. A segment is unmapped once no packed result or view needs it."""
        self.channel.close()
        self.segments = {}

    def _map(self, announced: NewSegment) -> None:
        descriptor = self.channel.take_descriptor()
        try:
            self.segments[announced.number] = Segment(descriptor, announced.capacity)
        finally:
            os.close(descriptor)
