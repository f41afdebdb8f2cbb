"""The errors and warnings for a crash, a hang, a replay that differs, or something that would not pickle."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from loader._core.errors import DatasetError, locate, pipeline_error, stuck_error
from loader._core.operation import name_of
from loader._core.settings import Settings
from loader._execution.results import Location
from workers.executor import ExecutorError, WorkerFailure
from workers.shm import handover

logger = logging.getLogger("loader")

_DEEPEST_ATTRIBUTE = 8


def error_for(failure: WorkerFailure, place: Location) -> DatasetError:
    """Build the error for a task that was given up."""
    error = stuck_error(f"{failure.message}.{_source(place)}", failure.stack, place.stage, place.origin)
    if failure.error is not None:
        error.__cause__ = failure.error.restore()
    return error


def as_dataset_error(error: ExecutorError | DatasetError) -> DatasetError:
    """The error that the user sees when an iterator cannot go on."""
    if isinstance(error, DatasetError):
        return error
    wrapped = pipeline_error(str(error))
    wrapped.__cause__ = error
    return wrapped


def warn_of(failure: WorkerFailure, place: Location) -> None:
    """Log a failure that the stream survives."""
    where = locate(place.stage, place.origin)
    message = f"{failure.message}.{where and f' It was at {where}.'}{_source(place)}\n{failure.stack}"
    logger.warning("%s", message.strip())


def _source(place: Location) -> str:
    return place.source and f" The row comes from {place.source}."


def replay_differs(settings: Settings, what: str, cure: str) -> None:
    """Raise, or only warn if the settings say so, that `what` did not give the same rows a second time."""
    message = (
        f"{what} gave other rows in a replay than it gave before, so going on would repeat some rows and "
        f"lose others. {cure}"
    )
    if settings.check_replay:
        raise pipeline_error(
            f"{message} If only values differ, as with unseeded augmentation, or to go on anyway, call "
            "config.set_check_replay(False)."
        )
    logger.warning("%s", message)


def unpicklable_error(parts: Iterable[tuple[str, object]], error: Exception, advice: str) -> DatasetError:
    """Name the first of some labelled objects that cannot be pickled, and the attribute that is to blame."""
    for label, part in parts:
        if not _pickles(part):
            path, culprit = _culprit(name_of(part), part)
            return pipeline_error(
                f"{label} cannot be sent to a worker process, because {path}, of type "
                f"{type(culprit).__name__}, cannot be pickled: {error}. {advice}",
                label,
            )
    return pipeline_error(f"The pipeline cannot be pickled to be sent to a worker process: {error}")


def _pickles(value: object) -> bool:
    try:
        handover.dumps(value)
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
