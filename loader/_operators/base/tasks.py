"""`Task`: a unit of work, whose result depends only on the plan and on what the task holds."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol, cast

from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._core.randomness import DrawState
from loader._operators.base.refs import Block
from workers.executor import Executor

LARGEST_TASK_BYTES = 40 << 20
"""Rows of one chunk that take more than this travel in parts."""


class Made(NamedTuple):
    """The result of a task before a barrier: what became of its `total` rows.

    Attributes:
        block: The good rows that no filter dropped.
        kept: Their places among all. None if there are no others.
        bad: The place and the error of each row that failed, under an error mode that goes on.
    """

    total: int
    block: Block
    kept: Array | None
    bad: list[tuple[int, DatasetError]]


class Task(NamedTuple):
    """Row references and their seed, which a fused stage turns into rows.

    One delivered batch or row, or some chunks before a barrier, on their way to fused stage `fused`.

    Attributes:
        seed: The pass's. With the subplan and a chunk's position, it seeds that chunk's draws.
        chunks: The position at which each starts, and how many of `refs` it has.
        refs: Row references. After the last fused stage, the delivered row or one `Made`.
        error: What follows them in the stream.
        nbytes: The size of the rows in them that are loaded already.
        continues: Whether its first chunk began in the task before, whose `draws` it must go on with.
        is_unfinished: Whether its last chunk may go on in the next task.
        by_chunk: Whether each chunk is a part of its own, to find the one that cannot be sent.
        weighs_rows: Whether to find `largest_row`, at every stage.
        seconds: The time that its last fused stage took.
    """

    subplan: int
    fused: int
    seed: object
    chunks: list[tuple[int, int]]
    refs: Any
    error: DatasetError | None = None
    nbytes: int = 0
    reads_in_bulk: bool = True
    continues: bool = False
    is_unfinished: bool = False
    draws: DrawState | None = None
    by_chunk: bool = False
    weighs_rows: bool = False
    largest_row: int = 0
    seconds: float = 0.0

    def made(self) -> list[Made]:
        """What came of a finished task before a barrier: one `Made`, or none after an error."""
        return cast(list[Made], self.refs)

    def split(self, count: int) -> tuple[Task, Task]:
        """Its first `count` rows, and the rest."""
        first, rest, seen = [], [], 0
        for position, rows in self.chunks:
            if (early := min(rows, max(0, count - seen))) > 0:
                first.append((position, early))
            if early < rows:
                rest.append((position, rows - early))
            seen += rows
        in_chunk = bool(first and rest) and first[-1][0] == rest[0][0]
        return (
            self._replace(chunks=first, refs=self.refs[:count], error=None, is_unfinished=in_chunk),
            self._replace(chunks=rest, refs=self.refs[count:], continues=in_chunk, draws=None),
        )


Tasks = Generator[Task, None, None]


class Workplace(Protocol):
    """What a barrier's stream sends its tasks to."""

    @property
    def subplan(self) -> int:
        """Its number."""

    @property
    def pool(self) -> Executor[Any] | None:
        """The workers, if the run has any."""

    def finished(self, tasks: Tasks) -> Tasks:
        """Yield each task in order, perhaps in parts, once all stages have worked on it."""

    def collect(self, task: Task, ticket: int) -> list[Made]:
        """Wait for a task that was given to the pool directly, and raise its error if it has one."""
