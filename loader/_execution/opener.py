"""`Opener`: opens the streams of a plan, and gives them what they ask of the run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from loader._checkpoint.migrations.dataset_states import is_migrated, migrated_rows
from loader._execution import failures
from loader._execution.recovery import Recovery
from loader._execution.runner import Runner
from loader._execution.tasks.dispatch import Dispatcher
from loader._execution.tasks.timing import TaskTimes, timed_stream
from loader._operators.base.node import Node
from loader._operators.base.passes import Pass
from loader._operators.base.pending import PendingFirst
from loader._operators.base.positions import Position
from loader._operators.base.refs import RowRef
from loader._operators.base.streams import Stream
from loader._operators.base.tasks import Made, Task, Tasks, Workplace
from loader._operators.indexed import IndexedStream
from loader._operators.replayed import ReplayedStream
from loader._operators.scan.stream import Shared
from loader._operators.source.node import Read
from loader._plan.planner import Plan, Subplan
from workers.executor import Executor, TaskStatus

T = TypeVar("T")


_REPLAY_CURE = (
    "A generator, a sampler or a filter in it must do the same each time an epoch is run: seed it, or give "
    "the source __getitem__ and __len__ and let the loader shuffle."
)


class Opener:
    """What opens the streams of one run, as their `Engine`. Opening one runs nothing."""

    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        dispatcher: Dispatcher,
        recovery: Recovery,
        on_times: Callable[[TaskTimes], None] | None,
    ) -> None:
        self.settings, self.keeps_identities, self.left_out = (
            plan.settings,
            plan.keeps_identities,
            recovery.left_out,
        )
        self._plan, self._runner, self._dispatcher, self._on_times = plan, runner, dispatcher, on_times
        self._kept: dict[Node, Any] = {}

    @property
    def held_bytes(self) -> int:
        """The size of the rows in the buffers of corpora."""
        return sum(each.held_bytes for each in self._kept.copy().values() if isinstance(each, Shared))

    def close(self) -> None:
        """Free what the streams kept from one epoch for the next."""
        self._kept = {}

    def open(self, node: Node, current: Pass, start: Position) -> Stream:
        """The stream of a pass from any position."""
        if start.pending:
            return PendingFirst(node, current, start, self)
        if is_migrated(start):
            return migrated_rows(self._plan, start, self)
        if node.positional is not None:
            return IndexedStream(node.positional, current, start)
        if node.is_replayed:
            return ReplayedStream(start, self._replay(node, current), self.differs)
        return node.stream(current, start, self)

    def stage_of(self, node: Node) -> int:
        """A node's number in the plan."""
        return self._plan.numbers[node]

    def workplace(self, node: Node) -> Workplace:
        """Where the tasks run that make the rows of a barrier's input."""
        return _Workplace(self._plan.subplans[node], self._runner.pool, self._dispatcher)

    def watching(self, status: TaskStatus) -> contextlib.AbstractContextManager[object]:
        """A block in which the user's code is watched for hangs."""
        return self._runner.watchdog.watching(None, status)

    def differs(self) -> None:
        """Report that reading some rows again gave others than the first time."""
        failures.replay_differs(self.settings, "The pipeline", _REPLAY_CURE)

    def kept(self, node: Node, make: Callable[[], T]) -> T:
        """Something that all streams of a node share."""
        return cast(T, self._kept[node] if node in self._kept else self._kept.setdefault(node, make()))

    def _replay(self, node: Node, current: Pass) -> Generator[RowRef, None, None]:
        refs = node.replay(current, self)
        if isinstance(node, Read) and self._on_times is not None:
            refs = timed_stream(self.stage_of(node), refs, self._on_times)
        return refs


class _Workplace:
    def __init__(self, subplan: Subplan, pool: Executor[Any] | None, dispatcher: Dispatcher) -> None:
        self.subplan, self.pool = subplan.number, pool
        self._subplan, self._dispatcher = subplan, dispatcher

    def finished(self, tasks: Tasks) -> Tasks:
        return self._dispatcher.finished(self._subplan, tasks)

    def collect(self, task: Task, ticket: int) -> list[Made]:
        assert self.pool is not None
        made, error, _ = self._dispatcher.result_of(task, self.pool.collect([ticket]).results[0])
        if error is not None:
            raise error
        return made
