"""Names the stage and the row behind a crash, a hang, or something that would not pickle."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cloudpickle

from loader.engine.keys import BATCH, Bad, Key, origin_of
from loader.engine.readers import ITEM, ROW, STAGE
from loader.errors import DatasetError, Origin, locate, pipeline_error, stuck_error
from loader.plan import nodes
from loader.plan.batching import Batch, Measure, is_batched
from loader.plan.planner import Plan
from loader.plan.source import IndexedSource
from workers.executor import Incident, Raised

logger = logging.getLogger("loader")

_DEEPEST_ATTRIBUTE = 8


def error_for(plan: Plan, incident: Incident, keys: Sequence[Key] | None) -> DatasetError:
    """Build the error for a task that was given up."""
    stage, origin, whence = _whereabouts(plan, incident, keys)
    return stuck_error(f"{incident.message}.{whence}", incident.stack, stage, origin)


def warn_of(plan: Plan, incident: Incident, keys: Sequence[Key] | None) -> None:
    """Log an incident in a plan's task."""
    log_incident(incident, *_whereabouts(plan, incident, keys))


def log_incident(incident: Incident, stage: str | None, origin: Origin, whence: str = "") -> None:
    """Log an incident that the stream survives."""
    place = locate(stage, origin)
    logger.warning(
        "%s", f"{incident.message}.{place and f' It was at {place}.'}{whence}\n{incident.stack}".strip()
    )


def error_for_raised(raised: Raised, stage: str, keys: Sequence[Key]) -> DatasetError:
    """Build the error for an exception in a plan's task that no reader could catch."""
    good = [key for key in keys if type(key) is not Bad]
    return raised_error(raised, stage, origin_of(good[0] if len(good) == 1 else (BATCH, 0, 0, good)))


def raised_error(raised: Raised, stage: str | None, origin: Origin) -> DatasetError:
    """Build the error for an exception that the executor caught."""
    error = stuck_error(f"An exception was raised while {raised.during}.", raised.error.text, stage, origin)
    error.__cause__ = raised.error.restore()
    return error


def _whereabouts(
    plan: Plan, incident: Incident, keys: Sequence[Key] | None
) -> tuple[str | None, Origin, str]:
    marks = incident.marks
    if not marks or marks[STAGE] < 0:
        return None, None, ""
    node = plan.nodes[marks[STAGE]]
    if is_batched(node):
        return node.label, origin_of(keys[marks[ITEM]]) if keys and marks[ITEM] < len(keys) else None, ""
    sources = [member.source for member in node.walk() if isinstance(member, nodes.Read)]
    whence = (
        sources[0].describe(marks[ROW]) if len(sources) == 1 and isinstance(sources[0], IndexedSource) else ""
    )
    return node.label, marks[ROW], whence and f" The row comes from {whence}."


def error_for_unpicklable(plan: Plan, error: Exception) -> DatasetError:
    """Find what keeps a plan from being sent to a new interpreter."""
    stages = [
        (node.label, part) for node, place in plan.places.items() if place.in_workers for part in _parts(node)
    ]
    advice = (
        "Open such handles on first use or in config.set_worker_init_fn(), "
        "or keep the stage here with python_multiprocessing=False."
    )
    return unpicklable_error([*stages, ("worker_init_fn", plan.settings.worker_init_fn)], error, advice)


def unpicklable_error(parts: Iterable[tuple[str, object]], error: Exception, advice: str) -> DatasetError:
    """Name the first of some labelled objects that cannot be pickled, and the attribute that is to blame."""
    for label, part in parts:
        if not _pickles(part):
            path, culprit = _culprit(nodes.name_of(part), part)
            return pipeline_error(
                f"{label} cannot be sent to a worker process, because {path}, of type "
                f"{type(culprit).__name__}, cannot be pickled: {error}. {advice}",
                label,
            )
    return pipeline_error(f"The pipeline cannot be pickled to be sent to a worker process: {error}")


def _parts(node: nodes.Node) -> Sequence[Any]:
    match node:
        case nodes.Read(source=source):
            return [getattr(source, "data", source)]
        case nodes.Map():
            return node.steps
        case nodes.Filter():
            return [node.predicate]
        case Measure():
            return [node.function]
        case Batch(collator=collator) if collator:
            return [collator.function]
        case _:
            return []


def _pickles(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _culprit(path: str, value: Any) -> tuple[str, Any]:
    seen = {id(value)}
    for _ in range(_DEEPEST_ATTRIBUTE):
        members = ((step, member) for step, member in _members(value) if id(member) not in seen)
        found = next(((step, member) for step, member in members if not _pickles(member)), None)
        if found is None:
            break
        path, value = path + found[0], found[1]
        seen.add(id(value))
    return path, value


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{position}]", item) for position, item in enumerate(value))
    elif inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        yield from (
            (f"'s variable {name}", item) for name, item in {**used.globals, **used.nonlocals}.items()
        )
    else:
        # A bound method and a partial keep their parts outside `__dict__`.
        names = [*getattr(value, "__dict__", ()), "__self__", "func", "args", "keywords"]
        yield from ((f".{name}", getattr(value, name, None)) for name in names)
