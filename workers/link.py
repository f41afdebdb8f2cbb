"""The pool's end of one worker's result channel, and the segments that this worker has announced."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workers import forks, messages
from workers.channel import Channel
from workers.executor import Finished, Raised
from workers.leases import Leases, aligned_copy, copy_out
from workers.packing import Parcel, unpack
from workers.remote_error import RemoteError
from workers.segment import FREE, Segment


@dataclass(slots=True)
class Delivery:
    """A job's results, still packed. They stay valid when their worker dies."""

    ticket: int
    seconds: float
    parcels: list[Parcel]
    blob: bytearray | tuple[int, int]
    segments: dict[int, Segment]

    def open(self, leases: Leases) -> Finished:
        """Unpack the results onto leased segments."""
        segments, blob = self.segments, self.blob
        small = copy_out(segments[blob[0]], blob[1]) if isinstance(blob, tuple) else aligned_copy(blob)
        total = len(small)

        def lease(number: int, nbytes: int) -> Any:
            nonlocal total
            total += nbytes
            return leases.buffer(segments[number], nbytes)

        results: deque[Any] = deque()
        for parcel in self.parcels:
            try:
                results.append(unpack(parcel, small, lease))
            except Exception as error:
                results.append(Raised("unpickling a result", RemoteError.capture(error)))
        return Finished(self.ticket, results, self.seconds, total)

    def discard(self) -> None:
        """Give the segments back unread."""
        numbers = [where for parcel in self.parcels for where, _ in parcel if where >= 0]
        for number in [*numbers, self.blob[0]] if isinstance(self.blob, tuple) else numbers:
            self.segments[number].state[0] = FREE


class Link:
    """Turns a worker's messages into deliveries."""

    def __init__(self, descriptor: int) -> None:
        self.channel = Channel(descriptor)
        self.segments: dict[int, Segment] = {}
        forks.private(self)

    def deliveries(self) -> Iterator[Delivery]:
        """Handle the messages that have been read."""
        while self.channel.messages:
            kind, *fields = self.channel.messages.popleft()
            if kind == messages.SEGMENT:
                self._map(*fields)
                continue
            ticket, seconds, parcels, blob, dropped = fields
            for number in dropped:
                del self.segments[number]
            yield Delivery(ticket, seconds, parcels, blob, self.segments)

    def close(self) -> None:
        """Close the channel. A segment is unmapped once no delivery or view needs it."""
        self.channel.close()
        self.segments = {}

    def _map(self, number: int, capacity: int) -> None:
        descriptor = self.channel.take_descriptor()
        try:
            self.segments[number] = Segment(descriptor, capacity)
        finally:
            os.close(descriptor)
