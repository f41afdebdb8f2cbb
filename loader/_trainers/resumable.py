"""What trainers need of a loader beyond `state_dict`, and the files in which each rank keeps its state."""

from __future__ import annotations

import json
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

State = dict[str, Any]

Mark = Callable[[], State]
"""A position, which is cheap to take. Calling it gives the state for that position."""


class Resumable:
    """The base of both of this library's subclasses of PyTorch's `DataLoader`."""

    _makes_own_batches = False
    """Whether it is a pipeline's, which no trainer may rebuild around a sampler."""

    @abstractmethod
    def state_dict(self) -> State:
        """Return how far the latest loop has got."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> object:
        """Have the next loop go on from `state`."""

    @abstractmethod
    def _mark(self, one_back: bool = False) -> Mark:
        """The present position or, for a trainer that has read ahead, that before the latest batch."""

    @abstractmethod
    def _state_after_break(self) -> State:
        """The state from which a new loop would start if the trainer left this one now."""

    @abstractmethod
    def _next_epoch(self) -> int:
        """The epoch of the next loop."""

    @abstractmethod
    def _skip_to(self, batch: int) -> None:
        """Have the next loop start no earlier than this batch of its epoch."""

    def _count_unread(self, batches: int | None) -> None:
        """Count batches that another rank read in this loader's place. None is the end of the epoch."""
        raise NotImplementedError

    def _stand_in(self, theirs: Any) -> Resumable:
        """A loader of this kind, with the attributes of one that Accelerate has made in this one's place."""
        raise NotImplementedError

    def _hand_over(self, prepared: Any) -> None:
        """Hear that the position is now that of the loader which Accelerate has prepared."""
        raise NotImplementedError

    def _state_among(self, states: Sequence[State]) -> Any:
        """What to load, given the states of all ranks of a run that had another number of them."""
        return states[0]


def length_of(loader: Any) -> int | None:
    """A loader's length, if it has one."""
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


class RankFiles:
    """One loader's files in a checkpoint folder. Each rank has its own, so none waits for another."""

    def __init__(self, folder: str | os.PathLike[str], name: str, rank: int, world_size: int) -> None:
        self._folder, self._name, self._rank, self._world_size = Path(folder), name, rank, world_size

    def save(self, state: State) -> None:
        """Write this rank's state."""
        self._path(self._rank).write_text(json.dumps({"world_size": self._world_size, "state": state}))

    def load(self, loader: Any) -> bool:
        """Load this rank's state into `loader`, and return whether the folder had one."""
        # A program may save on its main process alone.
        rank = next((rank for rank in (self._rank, 0) if self._path(rank).exists()), None)
        if rank is None:
            return False
        world_size, state = self._read(rank)
        if world_size != self._world_size:
            ranks = [rank for rank in range(world_size) if self._path(rank).exists()]
            state = loader._state_among([self._read(rank)[1] for rank in ranks])
        loader.load_state_dict(state)
        return True

    def _path(self, rank: int) -> Path:
        return self._folder / f"{self._name}_rank_{rank}.json"

    def _read(self, rank: int) -> tuple[int, State]:
        try:
            stored = json.loads(self._path(rank).read_bytes())
            return int(stored["world_size"]), stored["state"]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The loader's state in {self._path(rank)} is damaged: {error!r}") from error
