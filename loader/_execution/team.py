"""`Team`: the ranks that run one sharded pipeline, and what they settle before and during an epoch."""

from __future__ import annotations

import zlib
from typing import Any

from loader._checkpoint.state import Cursor
from loader._core import ranks
from loader._core.errors import DatasetError, pipeline_error
from loader._core.seeds import Seed
from loader._execution.job import GRACE_SECONDS, Job, current_job, wait_for
from loader._operators.base.node import Node, shards_of
from loader._operators.scan.node import Scan
from loader._plan.sharding import shares_of

LOOK_STEPS = 2
"""A loop of no more steps is only a look at a batch. Trainers read one ahead."""

# A step's counter has the ranks that have that step in its low bits, and those that do not above them.
_LACKS = 1 << 24


class Team:
    """The ranks of a job that share a pipeline's rows. `size` processes take its steps together."""

    def __init__(self, job: Job, root: Node, group: Any) -> None:
        self.members = () if group is None else ranks.members_of(group)
        self.job, self.size, self.group = job, len(self.members) or job.size, group
        # Lengths and files are left out, since they are what is compared.
        self._topic = str(zlib.crc32(" ".join(node.signature for node in root.walk()).encode()))
        self._sources = "; ".join(_described(node) for node in root.walk() if not node.inputs)

    @classmethod
    def of(cls, root: Node) -> Team | None:
        """None without a process group, or if the pipeline's shards are not that group's."""
        job, shares = current_job(), shares_of(root)
        count = max((count for count, _ in shards_of(root)), default=1)
        if job is None or job.size % count or not (count > 1 or any(share.is_found for share in shares)):
            return None
        return cls(job, root, next((share.group for share in shares), None))

    def settle(self, seed: Seed) -> int:
        """Return the seed of all ranks, or raise if they have found different data."""
        topic = f"{self._topic}/{self.members[:1]}/sources"
        is_compared = not self.members or 0 in self.members  # another group may have other data
        if is_compared:
            self.job.show(topic, self._sources)
        lasting = seed.lasting()
        agreed = self.job.agreed(f"{self._topic}/seed", lasting, seed.value() if lasting is None else lasting)
        if is_compared and (theirs := self.job.differing(topic, self._sources)) is not None:
            pairs = zip(self._sources.split("; "), theirs.split("; "), strict=True)
            own, other = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                f"The ranks have found different data, so their shards would overlap. Rank {self.job.rank} "
                f"has {own}, and rank 0 has {other}. Give all of them the same files, in the same order."
            )
        return agreed

    def note_going_on(self, first: Cursor) -> None:
        """Say that this rank's loop, which began at `first`, is more than a look."""
        self.job.arrive(f"{self.topic_of(first)}/went on")

    def went_on_together(self, first: Cursor) -> bool:
        """Whether all ranks have said so."""
        return wait_for(lambda: self.job.add(f"{self.topic_of(first)}/went on") >= self.size, GRACE_SECONDS)

    def topic_of(self, cursor: Cursor) -> str:
        """What names an epoch on all ranks."""
        return f"{self._topic}/{self.members[:1]}/{zlib.crc32(self._sources.encode())}/{cursor.epoch}"


class Steps:
    """Tells a rank whether its epoch has a step, so that all ranks end together.

    Args:
        pads: Whether the epoch lasts while any rank has a batch, and not only while all have one.
        patience: How many seconds to wait for ranks that are known to be in this epoch.
    """

    def __init__(self, team: Team, cursor: Cursor, pads: bool, patience: float) -> None:
        self._job, self._size, self._pads, self._patience = team.job, team.size, pads, patience
        self._epoch = f"{team.topic_of(cursor)}/{cursor.generation}"
        self._topic = f"{self._epoch}/{team.job.marks[self._epoch]}"
        self._first, self._is_alone = cursor.position, False

    def goes_on(self, step: int, has_batch: bool) -> bool:
        """Whether the epoch has this step, counted from 0. Under `pads`, a rank with a batch never waits."""
        job, topic = self._job, f"{self._topic}/{step}"
        if job.marks[self._topic] <= step:  # a look at a batch has counted its steps already
            job.marks[self._topic] = step + 1
            job.add(topic, 1 if has_batch else _LACKS)
        if has_batch and self._pads:
            return True
        self._wait(topic, step)
        lacking, having = divmod(job.add(topic), _LACKS)
        goes_on = having > 0 if self._pads else not lacking
        if not goes_on and not self._is_alone:
            job.marks[self._epoch] += 1  # the same epoch may be run again, as for an evaluation
        return goes_on

    def _wait(self, topic: str, step: int) -> None:
        def is_decided() -> bool:
            lacking, having = divmod(self._job.add(topic), _LACKS)
            return lacking + having >= self._size or (having if self._pads else lacking) > 0

        if self._is_alone or wait_for(is_decided, GRACE_SECONDS):
            return
        early = min(step, self._first + LOOK_STEPS)
        if sum(divmod(self._job.add(f"{self._topic}/{early}"), _LACKS)) >= self._size:
            wait_for(is_decided, self._patience)
        else:
            self._is_alone = step > early or self._pads


def unequal_steps(cause: str) -> DatasetError:
    """The error for ranks that asked for equal steps, and have no process group to agree through."""
    return pipeline_error(
        f"The ranks may take different numbers of steps, because {cause}, and training would then hang. "
        "With a torch process group they end together. Without one, use repeat() and take(steps), or pass "
        "even=None to shard() if the steps need not be equal."
    )


def _described(source: Node) -> str:
    if not isinstance(source, Scan):
        return f"{source.label} of {source.length} rows" if source.indexed else source.label
    checksum = zlib.crc32(repr(list(map(int, source.corpus.checksums))).encode())
    return f"{source.label} of {len(source.corpus.files)} files with the checksum {checksum:08x}"
