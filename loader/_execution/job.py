"""`Job`: what the ranks of a process group agree on.

They leave notes in the group's store, and call no collective. So one rank may iterate alone, at the cost of
a short wait for the others.
"""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loader._core import ranks
from loader._core.worker_info import get_worker_info

GRACE_SECONDS = 5.0
"""How long a rank waits for a sign of the others, before it takes itself to be alone."""

_FIRST_RANK_SECONDS = 30.0


class Job:
    """The ranks of torch's default process group. A `topic` names what several of them are doing."""

    def __init__(self, group: Any) -> None:
        self.group, self.size, self.rank = group, int(group.size()), int(group.rank())
        self._store, self._process = group.get_group_store(), os.getpid()
        self._agreed: dict[str, dict[object, int]] = defaultdict(dict)
        self._shown: dict[str, list[str]] = defaultdict(list)
        self._arrived: set[str] = set()
        self.marks: dict[str, int] = defaultdict(int)  # for notes that last longer than an iterator

    def agreed(self, topic: str, own: object, proposal: int) -> int:
        """Rank 0's `proposal`, or that of the first rank to come if rank 0 does not.

        A new value of `own` starts a new agreement, as a new seed does on every rank.
        """
        known = self._agreed[topic]
        if own not in known:
            key = f"batchloader/{topic}/{len(known)}"
            if self.rank:
                wait_for(lambda: self._store.check([key]), _FIRST_RANK_SECONDS)
            known[own] = int(self._store.compare_set(key, "", str(proposal)))
        return known[own]

    def show(self, topic: str, fact: str) -> None:
        """Note a fact, which `differing` compares with those of rank 0."""
        if fact not in self._shown[topic]:
            self._shown[topic].append(fact)
            if not self.rank:
                self._store.set(f"batchloader/{topic}", "\n".join(self._shown[topic]))

    def differing(self, topic: str, fact: str) -> str | None:
        """What rank 0 has shown in the place of `fact`, if anything."""
        key = f"batchloader/{topic}"

        def unmatched() -> list[str]:
            theirs = self._store.get(key).decode().split("\n") if self._store.check([key]) else []
            return [] if fact in theirs else [each for each in theirs if each not in self._shown[topic]]

        wait_for(lambda: not unmatched(), GRACE_SECONDS)
        return next(iter(unmatched()), None)

    def add(self, topic: str, amount: int = 0) -> int:
        """Add to a counter that all ranks share, and return it."""
        return int(self._store.add(f"batchloader/{topic}", amount))

    def arrive(self, topic: str) -> None:
        """Count this rank at a topic, once."""
        if topic not in self._arrived:
            self._arrived.add(topic)
            self.add(topic, 1)


_latest: Job | None = None


def current_job() -> Job | None:
    """The job that this process is a rank of, if that has several. A worker is none."""
    global _latest
    group, data = ranks.world_group(), sys.modules.get("torch.utils.data")
    if group is None or group.size() == 1 or get_worker_info() or (data and data.get_worker_info()):
        _latest = None
    elif _latest is None or _latest.group is not group:
        _latest = Job(group)
    return _latest if _latest and _latest._process == os.getpid() else None


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Poll until a condition holds, and say whether it did in time."""
    deadline, pause = time.monotonic() + seconds, 1e-4
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause := min(2 * pause, 0.02))
    return True
