"""Where a new iterator starts: each loop over a dataset goes on from the one before."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from loader._checkpoint.carrying import carries_on
from loader._checkpoint.state import Cursor
from loader._execution.progress import Progress
from loader._operators.base.node import shards_of

_MOST_LOOKS = 2


class Loops:
    """The loops over one dataset. It holds the latest one's progress, which keeps no worker alive."""

    def __init__(self) -> None:
        self._latest: Progress | None = None
        self._looks = 0

    def __reduce__(self) -> tuple[object, ...]:
        return Loops, ()

    def next_start(self, progress: Progress, fresh: Cursor) -> Cursor | None:
        """Where `progress` starts, or None if it is the first. `fresh` has its seed."""
        latest, self._latest = self._latest, progress
        if latest is None:
            return None
        # One rank may look at a batch, or iterate alone, and must then be in the others' epoch again.
        self._looks = self._looks + 1 if latest.was_a_look() else 0
        is_undone = 0 < self._looks <= _MOST_LOOKS or (not self._looks and latest.was_alone())
        start = dataclasses.replace(latest.first) if is_undone else latest.after_leaving()
        root = progress.binding.plan().root
        is_midway = bool(start.position)
        if not is_undone and latest.is_waiting():  # two loops side by side must differ
            return fresh.at_epoch(start.epoch + 1, root)
        can_go_on = (is_midway or carries_on(root)) and (is_undone or not root.has_replay)
        if can_go_on and progress.is_like(latest):
            return dataclasses.replace(start, epochs_done=0, start=start.place(), locate=None)
        return dataclasses.replace(fresh, lanes=start.lanes).at_epoch(start.epoch + is_midway, root)


class Start(NamedTuple):
    """What a dataset asks of a new iterator.

    Attributes:
        epoch: That which `set_epoch` has pinned.
        steps: The epochs and the steps that `set_init_step` passes over.
        loaded: The cursor of a state that the dataset itself was given.
        goes_on: Whether it starts after the dataset's latest loop. One of several shards always does.
        is_loop: Whether it is a `for` over the dataset, which is one epoch wherever it starts.
    """

    loops: Loops
    epoch: int | None
    steps: tuple[int, int]
    loaded: Cursor | None
    goes_on: bool
    is_loop: bool

    def cursor_for(self, progress: Progress, fresh: Cursor) -> Cursor:
        """The cursor that it starts at. `fresh` has its seed."""
        root, (epochs, position) = progress.root, self.steps
        goes_on = self.goes_on or any(count > 1 for count, _ in shards_of(root))
        later = self.loops.next_start(progress, fresh) if goes_on else None
        if self.loaded is not None:
            start = dataclasses.replace(self.loaded)
        elif later is not None and (self.epoch is None or (self.epoch == later.epoch and not later.position)):
            start = later
        else:
            start = dataclasses.replace(fresh, epoch=epochs, epochs_done=epochs)
            start = start if self.epoch is None else start.at_epoch(self.epoch, root)
            start.position = position if later is None else 0
        return dataclasses.replace(start, epochs_done=0) if self.is_loop else start
