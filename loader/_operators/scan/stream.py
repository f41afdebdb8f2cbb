"""The stream of a corpus. It reads blocks side by side into a buffer, which gives its rows in rounds."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from loader._core.checksums import chained
from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._formats.corpus import Corpus
from loader._operators.base.positions import Locate, Position
from loader._operators.base.refs import Block
from loader._operators.base.streams import GeneratedStream, Stretch
from loader._operators.base.tasks import Workplace
from loader._operators.scan.buffer import Held, ScanState
from loader._operators.scan.fetching import Fetcher, Pins
from loader._operators.scan.part_reader import Fetched
from loader._operators.scan.rounds import round_of
from loader._operators.scan.sizing import Sizing
from loader._operators.scan.work import Piece, Portion, Work

_STRETCH_BYTES = 1 << 20
_SEEDS_PER_ROUND = 1024


class Loaded:
    """The rows of a portion's parts, shuffled."""

    def __init__(self, parts: Sequence[Fetched], seed: int) -> None:
        blocks = [part.rows for part in parts if part.rows] or [parts[0].rows]
        rows = blocks[0] if len(blocks) == 1 else Block.joining(blocks)
        self.rows = rows.take(np.random.default_rng(seed).permutation(len(rows))) if seed else rows
        self.count, self.nbytes = len(rows), sum(part.nbytes for part in parts)
        self.checksum = functools.reduce(
            chained, (n for part in parts for n in (len(part.rows), *part.end)), 0
        )


class Shared:
    """What the streams of one scan share, so that opening it again nearby reads little."""

    def __init__(self) -> None:
        self.pins = Pins()
        self.loaded: WeakValueDictionary[object, Loaded] = WeakValueDictionary()

    @property
    def held_bytes(self) -> int:
        """The size of the rows in their buffers."""
        return sum(loaded.nbytes for ref in self.loaded.valuerefs() if (loaded := ref()))


class ScanTools(NamedTuple):
    """The objects that one pass over a corpus needs.

    Attributes:
        seed: That of its order.
        own_work: Gives the rank's rows in this pass.
        left_out: Is told how many rows have failed so far, and the error of the last.
        fails: Makes the error for a fault in the data, or is None if the error mode goes on.
    """

    corpus: Corpus
    sizing: Sizing
    seed: int
    is_shuffled: bool
    own_work: Callable[[], Work]
    workplace: Workplace
    shared: Shared
    left_out: Callable[[int, DatasetError | None], None]
    differs: Callable[[], None]
    fails: Callable[[Exception], DatasetError] | None


class ScanStream(GeneratedStream):
    """The stream of one rank's rows of a corpus. It resumes by reading the parts in its buffer again."""

    def __init__(self, start: Position, tools: ScanTools) -> None:
        super().__init__(start)
        self._tools, self._sizing = tools, tools.sizing
        self._state, self._delivered = ScanState.of(start.state)
        self._loaded: list[Loaded] = []

    def _generate(self) -> Generator[Stretch, None, None]:
        tools, state = self._tools, self._state
        if tools.corpus.faults and tools.fails:
            raise tools.fails(tools.corpus.faults[0])
        tools.left_out(state.bad, None)
        work = tools.own_work() if state.work is None else Work.of(state.work)
        fetcher = Fetcher(tools.corpus, tools.seed, self._sizing, tools.workplace, tools.shared.pins)
        try:
            self._loaded = list(_read_again([held.portion for held in state.buffer], fetcher, tools))
            supply = _Supply(work, state, fetcher, tools)
            if not state.buffer:
                state = self._refilled(state, supply)
            while state.buffer:
                givers = state.givers(tools.seed)
                counts = np.bincount(givers, minlength=len(state.buffer)).tolist()
                yield from self._round(state, givers, counts, None if state.work is None else work)
                state = self._refilled(self._after_round(state, counts), supply)
        finally:
            self._loaded = []
            fetcher.close()

    def _round(
        self, state: ScanState, givers: Array, counts: list[int], dealt: Work | None
    ) -> Iterator[Stretch]:
        first, self._delivered = self._delivered, 0
        if first >= len(givers):
            return
        giving = [
            (loaded, slice(portion.start, min(portion.start + count, loaded.count)))
            for loaded, (portion, _), count in zip(self._loaded, state.buffer, counts, strict=True)
            if count and portion.start < loaded.count
        ]
        if len(giving) <= 1:
            for loaded, span in giving:
                yield Stretch(loaded.rows[span][first:], _locator(self.made, state, first, dealt))
            return
        # There are fewer rows only if a replay has differed, and the user chose to go on.
        givers = givers[: sum(span.stop - span.start for _, span in giving)]
        places = np.empty(len(givers), np.int64)
        places[givers.argsort(kind="stable")] = np.arange(len(givers))
        take = round_of([loaded.rows for loaded, _ in giving], [span for _, span in giving])
        row_bytes = sum(each.nbytes for each in self._loaded) // sum(each.count for each in self._loaded)
        size = max(1, _STRETCH_BYTES // (row_bytes + 1))
        for used in range(first, len(places), size):
            yield Stretch(take(places[used : used + size]), _locator(self.made, state, used, dealt))

    def _after_round(self, state: ScanState, counts: list[int]) -> ScanState:
        buffer, kept = [], []
        for loaded, (portion, rounds), count in zip(self._loaded, state.buffer, counts, strict=True):
            if portion.start + count < portion.stop:
                buffer.append(Held(Portion(portion.start + count, *portion[1:]), rounds - 1))
                kept.append(loaded)
        self._loaded = kept
        return state._replace(round=state.round + 1, buffer=tuple(buffer))

    def _refilled(self, state: ScanState, supply: _Supply) -> ScanState:
        """Fill the buffer for a round."""
        sizing, buffer = self._sizing, list(state.buffer)
        nbytes = sum(loaded.nbytes for loaded in self._loaded)
        while len(buffer) < sizing.most_parts and nbytes < sizing.bytes_in(state.round):
            seed = self._tools.seed + state.round * _SEEDS_PER_ROUND + len(buffer)
            if (found := supply.next_portion(seed if self._tools.is_shuffled else 0)) is None:
                break
            portion, loaded = found
            # Parts stay for different times, so that they are replaced a few in each round.
            rounds = (
                1 if sizing.rounds == 1 else sizing.rounds // 2 + chained(seed % 2**32, 0) % sizing.rounds
            )
            buffer.append(Held(portion, rounds))
            self._loaded.append(loaded)
            nbytes += loaded.nbytes
        if supply.is_empty and buffer:
            # The last rows leave evenly, so a corpus that is read at once is shuffled perfectly.
            left = sum(
                loaded.nbytes * (portion.stop - portion.start) // max(1, loaded.count)
                for loaded, (portion, _) in zip(self._loaded, buffer, strict=True)
            )
            rounds = min(sizing.rounds, 1 + left * sizing.rounds // sizing.buffer_bytes)
            buffer = [held._replace(rounds=rounds) for held in buffer]
        supply.read_ahead()
        return state._replace(
            begun=supply.begun, bad=supply.bad, open=supply.open_pieces, buffer=tuple(buffer)
        )


def _locator(made: int, state: ScanState, used: int, dealt: Work | None) -> Locate:
    def at(count: int) -> Position:
        own = state if dealt is None else state._replace(begun=0, work=dealt.after(state.begun).to_state())
        return Position(made + count, (own, used + count))

    return at


def _read_again(portions: Sequence[Portion], fetcher: Fetcher, tools: ScanTools) -> Iterator[Loaded]:
    known = tools.shared.loaded
    found = [known.get((tools.seed, portion.parts, portion.seed)) for portion in portions]
    missing = [portion for portion, loaded in zip(portions, found, strict=True) if loaded is None]
    parts = fetcher.up_to(part for each in missing for part in zip(each.parts, each.ends, strict=True))
    for number, portion in enumerate(portions):
        loaded, found[number] = found[number], None
        if loaded is None:
            loaded = Loaded([part for _ in portion.parts for part in next(parts)], portion.seed)
            known[tools.seed, portion.parts, portion.seed] = loaded
        if portion.checksum not in (0, loaded.checksum) or loaded.count < portion.stop:
            tools.differs()
        yield loaded


class _Supply:
    """A pass's portions: those of other ranks, and then a part of each open piece in turn."""

    def __init__(self, work: Work, state: ScanState, fetcher: Fetcher, tools: ScanTools) -> None:
        self._fetcher, self._tools, self._width = fetcher, tools, tools.sizing.width
        self.begun, self.bad = state.begun, state.bad
        rest = work.after(state.begun)
        self._portions = deque(rest.portions)
        self._loading = _read_again(rest.portions, fetcher, tools)
        self._open = deque(map(fetcher.begin, state.open))
        pieces, expected = itertools.tee(Piece(*line.tolist()) for line in rest.pieces)
        self._expected: Iterator[Piece] | None = itertools.chain(state.open, expected)
        self._unbegun = map(fetcher.begin, pieces)
        self._waiting = deque(itertools.islice(self._unbegun, max(self._width, 2 * fetcher.workers, 4)))
        self._error: DatasetError | None = None
        if not tools.corpus.is_remote:
            self._expected = None  # or the tee would keep every piece

    @property
    def is_empty(self) -> bool:
        """Whether all the work is in the buffer or behind it."""
        return not (self._portions or self._open or self._waiting)

    @property
    def open_pieces(self) -> tuple[Piece, ...]:
        """What is left of the open pieces, in the order of their turns."""
        return tuple(reading.piece for reading in self._open)

    def read_ahead(self) -> None:
        """Keep the workers busy with the parts that come next."""
        if not self._portions:
            if self._expected is not None:
                self._fetcher.expect(self._expected)
                self._expected = None
            self._fetcher.read_ahead(itertools.chain(self._open, self._waiting), max(1, len(self._open)))

    def next_portion(self, seed: int) -> tuple[Portion, Loaded] | None:
        """The next that has rows, or None at the end. `seed` shuffles it, unless it has its own."""
        if self._portions:
            self.begun += 1
            return self._portions.popleft(), next(self._loading)
        while self._error is None and (self._open or self._waiting):
            piece, part = self._next_part()
            if part.rows:
                loaded = self._tools.shared.loaded[self._tools.seed, (piece,), seed] = Loaded([part], seed)
                checksum = loaded.checksum if self._tools.corpus.user_code else 0  # files have their own
                return Portion(0, len(part.rows), seed, checksum, (piece,), (part.end.row,)), loaded
        if self._error is not None:
            raise self._error
        return None

    def _next_part(self) -> tuple[Piece, Fetched]:
        while self._waiting and len(self._open) < self._width:
            self._open.append(self._waiting.popleft())
            self._waiting.extend(itertools.islice(self._unbegun, 1))
            self.begun += 1
        self.read_ahead()
        reading = self._open.popleft()
        piece, part = reading.piece, self._fetcher.next_part(reading)
        if part.rest is not None:
            self._open.append(reading)
        for error, rows in part.bad:
            if self._tools.fails:
                self._error = error  # it follows the part's good rows
            else:
                self.bad += rows
                self._tools.left_out(self.bad, error)
        return piece, part
