"""Names the stage and the rows that a plan's task had got to."""

from __future__ import annotations

from collections.abc import Iterator

from loader._execution.results import Location
from loader._operators.base.refs import BadRow, BatchRef, origin_of
from loader._operators.base.tasks import Task
from loader._operators.batch.node import Batch
from loader._operators.sample.node import Sample
from loader._operators.source.kinds import IndexedSource
from loader._operators.source.node import Read
from loader._plan.planner import Plan
from workers.executor import TaskStatus


def locate(plan: Plan, task: Task | None, status: TaskStatus | None) -> Location:
    """Without a status, as for a result that cannot be pickled, that is the last stage and all rows."""
    stage, origin, source = _locate(plan, task, status)
    origin, place = plan.resolved(origin)
    return Location(stage, origin, place or source)


def _locate(plan: Plan, task: Task | None, status: TaskStatus | None) -> Location:
    if status is None:
        return Location() if task is None else _whole_task(plan, task)
    if status.stage < 0:
        return Location()
    node = plan.nodes[status.stage]
    if isinstance(node, Sample) or any(isinstance(member, Batch) for member in node.walk()):
        ref = list(task.refs)[status.item] if task is not None and status.item < len(task.refs) else None
        return Location(node.label, None if ref is None or isinstance(ref, BadRow) else origin_of(ref))
    sources = [member.source for member in node.walk() if isinstance(member, Read)]
    if len(sources) == 1 and isinstance(sources[0], IndexedSource):
        return Location(node.label, status.row, sources[0].describe(status.row))
    return Location(node.label, status.row)


def _whole_task(plan: Plan, task: Task) -> Location:
    subplan = list(plan.subplans.values())[task.subplan]
    stages = [
        node for node, fused in subplan.fused_stage_of.items() if fused == task.fused and node in plan.places
    ]
    good = [ref for ref in task.refs if not isinstance(ref, BadRow)]
    return Location(stages[-1].label, origin_of(good[0] if len(good) == 1 else BatchRef(0, 0, good)))


def users_objects(plan: Plan) -> Iterator[tuple[str, object]]:
    """What the workers need of the user's, each with its stage's label."""
    for node, place in plan.places.items():
        if place.in_workers:
            yield from ((node.label, each) for each in node.users_objects)
    yield "worker_init_fn", plan.settings.worker_init_fn
