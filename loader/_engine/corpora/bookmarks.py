"""`Bookmark`: where a pass over a corpus stands, and its form in a checkpoint."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loader._core.dtypes import Array
from loader._engine.corpora.work import Piece, ShuffleWindow, Work, as_matrix, pieces_in

Fields = Mapping[str, Sequence[int] | Array]

_WINDOW_FIELDS = ("firsts", "starts", "stops", "seeds", "checksums", "sizes")


class Bookmark(NamedTuple):
    """How much of its `Work` a pass has begun.

    Attributes:
        lanes: What is left of the pieces that are open, in the order of their turns.
        bad: How many rows have failed.
    """

    windows_begun: int = 0
    pieces_begun: int = 0
    bad: int = 0
    lanes: tuple[Piece, ...] = ()


class NumberedWindow(NamedTuple):
    """A window, the number in the pass of its row `start`, and where the pass stands after it."""

    first: int
    window: ShuffleWindow
    bookmark: Bookmark

    @property
    def end(self) -> int:
        """The number of the row after it."""
        return self.first + self.window.stop - self.window.start


def to_fields(windows: Sequence[NumberedWindow]) -> dict[str, Sequence[int] | Array]:
    """The stored form of some windows, with the last one's bookmark."""
    windows_begun, pieces_begun, bad, lanes = windows[-1].bookmark
    lines = [(first, *window[:-1], len(window.parts)) for first, window, _ in windows]
    parts = [part for each in windows for part in each.window.parts]
    return {
        **dict(zip(_WINDOW_FIELDS, zip(*lines, strict=True), strict=True)),
        "parts": as_matrix(parts).ravel(),
        "begun": [windows_begun, pieces_begun, bad],
        "lanes": as_matrix(lanes).ravel(),
    }


def from_fields(fields: Fields) -> list[NumberedWindow]:
    """Undo `to_fields`."""
    if "begun" not in fields:
        return []
    windows_begun, pieces_begun, bad = map(int, fields["begun"])
    bookmark = Bookmark(windows_begun, pieces_begun, bad, pieces_in(fields["lanes"]))
    parts = iter(pieces_in(fields["parts"]))
    lines = zip(*(map(int, fields[name]) for name in _WINDOW_FIELDS), strict=True)
    return [
        NumberedWindow(
            first, ShuffleWindow(start, stop, seed, checksum, (*itertools.islice(parts, size),)), bookmark
        )
        for first, start, stop, seed, checksum, size in lines
    ]


def unread(work: Work, fields: Fields, position: int) -> Work:
    """What is left of `work` for a pass whose checkpoint has `fields`, from row `position` on."""
    first, window, bookmark = last = from_fields(fields)[-1]
    begun = [window._replace(start=window.start + position - first)] if position < last.end else []
    rest = Work(work.windows[bookmark.windows_begun :], work.pieces[bookmark.pieces_begun :])
    return Work.joining([Work(begun, as_matrix(bookmark.lanes)), rest])
