"""The stream of a corpus. It reads blocks side by side, and shuffles their rows a window at a time."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loader._core.checksums import chained
from loader._core.dtypes import Array
from loader._core.errors import DatasetError, library_error
from loader._engine.checkpoints import Checkpoint, Wanted
from loader._engine.corpora import bookmarks
from loader._engine.corpora.bookmarks import Bookmark, NumberedWindow
from loader._engine.corpora.part_reader import Fetched
from loader._engine.corpora.shares import short_seed, work_of
from loader._engine.corpora.work import Piece, ShuffleWindow, Work
from loader._engine.epochs import EpochContext
from loader._engine.recovery import Recovery
from loader._engine.refs import Block, Refs
from loader._engine.streams.base import Stream, close_unless_running
from loader._engine.streams.fetching import Fetcher, Lane
from loader._plan.scan import Scan

# These three decide the order of a shuffled corpus, so they must never change.
LANES = 16
WINDOW_BYTES = 64 << 20
WINDOW_PARTS = 128

_RUN_BYTES = 1 << 20
_BYTES_AHEAD_PER_WORKER = 16 << 20


class ScanTools(NamedTuple):
    """What a pass over a scan works with."""

    fetcher: Fetcher
    recovery: Recovery
    on_difference: Callable[[], None]


class ScanStream(Stream):
    """The rows of one rank. It resumes by reading again the windows that still hold wanted rows."""

    def __init__(
        self, start: Checkpoint, node: Scan, current: EpochContext, seed: int, tools: ScanTools, logs: bool
    ) -> None:
        super().__init__(start)
        self._node, self._current, self._seed, self._tools, self._logs = node, current, seed, tools, logs
        self._log = bookmarks.from_fields(start.fields)
        self._lanes = LANES if node.shuffled else 1
        self._runs = self._all_runs(self._log.copy())
        self.held_bytes = 0

    def close(self) -> None:
        super().close()
        close_unless_running(self._runs)

    def _more(self, count: int) -> Refs:
        return next(filter(None, self._runs), [])

    def _all_runs(self, resumed: Sequence[NumberedWindow]) -> Generator[Block, None, None]:
        node, recovery = self._node, self._tools.recovery
        if node.corpus.faults and not recovery.goes_on:
            raise library_error(node.corpus.faults[0], node.label)
        bookmark = resumed[-1].bookmark if resumed else Bookmark()
        recovery.count(bookmark.bad, self._current.epoch)
        fetcher = self._tools.fetcher
        try:
            for each in resumed:
                numbers = np.arange(each.first, each.end)
                is_wanted = self.start.wanted.has(numbers)
                if self._current.is_tail:
                    is_wanted &= numbers < self.start.wanted.start
                yield from self._read_again(fetcher, each.window, np.flatnonzero(is_wanted))
            if self._current.is_tail:
                return
            work = work_of(node, self._current, self._seed)
            for window in work.windows[bookmark.windows_begun :]:
                bookmark = bookmark._replace(windows_begun=bookmark.windows_begun + 1)
                self._note(window, bookmark)
                yield from self._read_again(fetcher, window, np.arange(window.stop - window.start))
            yield from self._new_windows(fetcher, work, bookmark)
        finally:
            self.held_bytes = 0
            fetcher.close()

    def _read_again(self, fetcher: Fetcher, window: ShuffleWindow, places: Array) -> Iterator[Block]:
        """Yield the rows at some places of a window, counted from its `start`."""
        if not len(places):
            return
        fetcher.expect(window.parts)
        lanes = [Lane(piece, 1) for piece in window.parts]
        parts = []
        for number, lane in enumerate(lanes):
            fetcher.read_ahead(lanes[number:], 1, WINDOW_BYTES)
            parts.append(fetcher.next_part(lane))
        if _checksum(parts) != window.checksum:
            self._tools.on_difference()
        yield from self._rows_of(parts, window.seed, places + window.start)

    def _new_windows(self, fetcher: Fetcher, work: Work, bookmark: Bookmark) -> Iterator[Block]:
        lanes, begun, bad = deque(map(fetcher.lane, bookmark.lanes)), bookmark.pieces_begun, bookmark.bad
        later = (Piece(*line.tolist()) for line in work.pieces[begun:])
        fetcher.expect(itertools.chain(bookmark.lanes, later))
        unbegun = (fetcher.lane(Piece(*line.tolist())) for line in work.pieces[begun:])
        waiting = deque(itertools.islice(unbegun, max(self._lanes, 2 * fetcher.workers, 4)))
        most_bytes = WINDOW_BYTES if self._node.shuffled else _BYTES_AHEAD_PER_WORKER * fetcher.workers
        while lanes or waiting:
            pieces: list[Piece] = []
            parts: list[Fetched] = []
            while (lanes or waiting) and not self._is_full(parts):
                while waiting and len(lanes) < self._lanes:
                    lanes.append(waiting.popleft())
                    waiting.extend(itertools.islice(unbegun, 1))
                    begun += 1
                fetcher.read_ahead(itertools.chain(lanes, waiting), len(lanes), most_bytes)
                lane = lanes.popleft()
                piece, part = lane.piece, fetcher.next_part(lane)
                if part.rest is not None:
                    lanes.append(lane)
                bad += self._report(part.bad)
                if part.rows or part.bad:
                    pieces.append(piece)
                    parts.append(part)
            fetcher.read_ahead(itertools.chain(lanes, waiting), max(1, len(lanes)), most_bytes)
            count = sum(len(part.rows) for part in parts)
            seed = short_seed(self._seed, pieces[0]) if self._node.shuffled and pieces else 0
            # A row that ends the pass with an error counts, so that a resumed pass comes to it again.
            window = ShuffleWindow(0, count + bool(self._error_in(parts)), seed, _checksum(parts), (*pieces,))
            open_pieces = tuple(lane.piece for lane in lanes)
            self._note(window, Bookmark(bookmark.windows_begun, begun, bad, open_pieces))
            yield from self._rows_of(parts, seed, np.arange(count))

    def _is_full(self, parts: Sequence[Fetched]) -> bool:
        if not self._node.shuffled:
            return bool(parts)
        return len(parts) == WINDOW_PARTS or sum(part.nbytes for part in parts) >= WINDOW_BYTES

    def _report(self, errors: Sequence[DatasetError]) -> int:
        recovery = self._tools.recovery
        if errors and not recovery.goes_on and self._node.shuffled:
            raise errors[0]
        for error in errors if recovery.goes_on else ():
            recovery.note(error, self._current.epoch)
        return len(errors) if recovery.goes_on else 0

    def _error_in(self, parts: Sequence[Fetched]) -> DatasetError | None:
        errors = (error for part in parts for error in part.bad)
        return None if self._tools.recovery.goes_on else next(errors, None)

    def _rows_of(self, parts: list[Fetched], seed: int, places: Array) -> Iterator[Block]:
        """Yield some rows of a window. It takes the `parts` out of their list, to free their memory."""
        error, nbytes = self._error_in(parts), sum(part.nbytes for part in parts)
        blocks = [part.rows for part in parts if part.rows]
        parts.clear()
        if blocks:
            rows = blocks.pop() if len(blocks) == 1 else Block.joining(blocks)
            del blocks
            self.held_bytes, places = nbytes, places[places < len(rows)]
            if not seed and len(places) == len(rows):
                yield rows
            else:
                places = np.random.default_rng(seed).permutation(len(rows))[places] if seed else places
                size = max(1, len(rows) * _RUN_BYTES // nbytes)
                yield from (rows.take(places[at : at + size]) for at in range(0, len(places), size))
        if error is not None:
            raise error

    def _note(self, window: ShuffleWindow, bookmark: Bookmark) -> None:
        if self._logs and window.start < window.stop:
            self._log.append(NumberedWindow(self._next_number(), window, bookmark))

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        log = self._log.copy()
        firsts = np.array([each.first for each in log])
        needed = np.unique(firsts.searchsorted(np.append(wanted.pending, wanted.start - 1), "right") - 1)
        windows = [log[number] for number in needed.tolist()]
        if forgets:
            self._log[: needed[-1] + 1] = windows
        names = {"source": [self._node.draw_id], "repetition": [self._current.latest_repetition]}
        return Checkpoint(wanted, {**names, "seed": [self._seed], **bookmarks.to_fields(windows)})


def _checksum(parts: Sequence[Fetched]) -> int:
    numbers = (number for part in parts for number in (len(part.rows), *part.end))
    return functools.reduce(chained, numbers, 0)
