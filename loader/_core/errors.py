"""`DatasetError`, and the two layouts of its message: a short one for items, and MindSpore's for columns."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import workers
from workers.remote_error import RemoteError
from workers.shm import packing

USER_HEADLINE = "Exception thrown from user defined Python function in dataset."
PIPELINE_HEADLINE = "Exception thrown from dataset pipeline. Refer to 'Dataset Pipeline Error Message'."
SHAPE_HEADLINE = "Shape is incorrect."
SYNTAX_HEADLINE = "Syntax error."

_RULE = "-" * 66
_PYTHON_TITLE = "Python Call Stack:"
_MESSAGE_TITLE = "Dataset Pipeline Error Message:"
# There is no C++ here. The title stays because tests written for MindSpore match it.
_LIBRARY_TITLE = "C++ Call Stack: (For framework developers)"
LIBRARY_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_INDICES_SHOWN = 64

# Cython's paths are relative.
_OWN_FOLDERS = LIBRARY_FOLDER, os.path.dirname(workers.__file__) + os.sep, "loader/_native/"
_OWN_FRAME = re.compile(
    rf'^  File "(?:{"|".join(map(re.escape, _OWN_FOLDERS))}).*\n(?:    .*\n)*', re.MULTILINE
)
_PREAMBLE = re.compile(r"\A.*Traceback \(most recent call last\):\n")

Origin = int | list[int] | None
"""The source row that a value came from, or the source rows of a batch."""


class DatasetError(RuntimeError):
    """The error of a pipeline that failed while it ran. It is a `RuntimeError`.

    The exception that caused it is `__cause__`, unless that could not be pickled. The message of a source
    class's pipeline has MindSpore's headings, because tests written for MindSpore match them.

    Attributes:
        stage: The stage that failed, as `explain()` names it, such as `"map(augment)"`.
        index: The source row that it failed on, if it was working on one row.
        indices: The source rows of the batch, if it was working on a batch.
    """

    __module__ = "loader.errors"  # the name that tracebacks show

    stage: str | None = None
    index: int | None = None
    indices: list[int] | None = None
    _reason = ""  # the fault in a line or two, for a log
    _stack: str | None = None  # the Python stack in its message
    _is_short = False  # whether it has the layout of `shortened`, and not MindSpore's

    def __reduce__(self) -> tuple[Any, ...]:
        cause = None if self.__cause__ is None else RemoteError.capture(self.__cause__)
        return _rebuild, (type(self), self.args, vars(self), cause)


def _rebuild(
    kind: type[DatasetError], args: tuple[Any, ...], attributes: dict[str, Any], cause: RemoteError | None
) -> DatasetError:
    error = kind(*args)
    vars(error).update(attributes)
    error.__cause__ = None if cause is None else cause.restore()
    return error


def copier(error: DatasetError) -> Callable[[], DatasetError]:
    """A function that makes copies of an error and its cause. It holds none of their frames."""
    rebuild, arguments = error.__reduce__()
    return functools.partial(rebuild, *arguments)


# Importing TensorFlow has tblib take over the pickling of all exceptions, which fails if a cause's does.
packing.reducers[DatasetError] = DatasetError.__reduce__


class DataError(RuntimeError):
    """Bad data that the library found. It becomes a `DatasetError` that names the stage and the row."""

    headline = PIPELINE_HEADLINE


class ShapeError(DataError):
    """An array is too small for an operation, or has the wrong number of dimensions."""

    headline = SHAPE_HEADLINE


def pipeline_error(
    message: str, stage: str | None = None, origin: Origin = None, *, headline: str = PIPELINE_HEADLINE
) -> DatasetError:
    """Build the error for a fault that the library found itself."""
    frames = traceback.extract_stack()[:-1]
    return _build(headline, None, message, frames, stage, origin)


def library_error(
    cause: BaseException,
    stage: str | None = None,
    origin: Origin = None,
    *,
    prefix: str = "",
    advice: str = "",
) -> DatasetError:
    """Build the error for an exception from a built-in source or operation."""
    if isinstance(cause, DataError):
        headline, message = cause.headline, str(cause)
    else:
        headline, message = PIPELINE_HEADLINE, f"{type(cause).__name__}: {cause}"
    message = f"{prefix}{message}\n{advice}".rstrip()
    error = _build(headline, None, message, traceback.extract_tb(cause.__traceback__), stage, origin)
    error.__cause__ = cause
    return error


def user_error(
    cause: BaseException, stage: str | None, origin: Origin = None, *, prefix: str = "", advice: str = ""
) -> DatasetError:
    """Build the error for an exception from the user's code."""
    stack = prefix + "".join(traceback.format_exception(cause)).rstrip()
    message = f"Execute user Python code failed, check 'Python Call Stack' above.\n{advice}".rstrip()
    error = _build(USER_HEADLINE, stack, message, traceback.extract_tb(cause.__traceback__), stage, origin)
    error.__cause__, error._reason = cause, "".join(traceback.format_exception_only(cause)).strip()
    return error


def stuck_error(message: str, stack: str, stage: str | None, origin: Origin) -> DatasetError:
    """Build the error for code that crashed or hung, and so left a stack but no exception."""
    headline = USER_HEADLINE if stack else PIPELINE_HEADLINE
    return _build(headline, stack.rstrip() or None, message, traceback.extract_stack()[:-1], stage, origin)


def shortened(error: DatasetError, origin: Origin = None, place: str = "") -> DatasetError:
    """The same error in plain words: the stage and the row, the user's frames, and the cause.

    `origin` replaces its rows, and `place` the words for them.
    """
    if error._is_short:
        return error
    if origin is None:
        origin = error.index if error.indices is None else error.indices
    where = place or locate(None, origin)
    lines = [f"{error.stage or 'The pipeline'} failed{where and f' at {where}'}."]
    if error._stack:
        lines.append(_OWN_FRAME.sub("", _PREAMBLE.sub("", error._stack) + "\n").rstrip())
    if not lines[-1].endswith(error._reason):
        lines.append(error._reason)
    short = DatasetError("\n".join(filter(None, lines)))
    short.stage, short._reason, short._is_short = error.stage, error._reason, True
    short.index, short.indices = (None, origin) if isinstance(origin, list) else (origin, None)
    cause = short.__cause__ = error.__cause__
    if cause is not None and not isinstance(cause, DatasetError):
        frames = cause.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDERS):
            frames = frames.tb_next
        cause.__traceback__ = frames
    return short


def locate(stage: str | None, origin: Origin) -> str:
    """Say in words which stage was working on which rows."""
    parts = [] if stage is None else [f"stage {stage}"]
    if isinstance(origin, list):
        shown = ", ".join(map(str, origin[:_MOST_INDICES_SHOWN]))
        more = ", ..." if len(origin) > _MOST_INDICES_SHOWN else ""
        parts.append(f"source rows [{shown}{more}]")
    elif origin is not None:
        parts.append(f"source row {origin}")
    return ", ".join(parts)


def _build(
    headline: str,
    python_stack: str | None,
    message: str,
    frames: Iterable[traceback.FrameSummary],
    stage: str | None,
    origin: Origin,
) -> DatasetError:
    reason = message
    if place := locate(stage, origin):
        message += f"\nFailed at {place}."
    own_frames = [
        f"{frame.filename.replace(LIBRARY_FOLDER, 'loader/', 1)}({frame.lineno}) in {frame.name}."
        for frame in frames
        if frame.filename.startswith((LIBRARY_FOLDER, "loader/_native/"))  # Cython's paths are relative.
    ]
    sections = [(_MESSAGE_TITLE, f"[ERROR] {message}"), (_LIBRARY_TITLE, "\n".join(own_frames[-4:]))]
    if python_stack is not None:
        sections.insert(0, (_PYTHON_TITLE, python_stack))
    error = DatasetError(_lay_out(headline, sections))
    error.stage, error._reason, error._stack = stage, reason, python_stack
    if isinstance(origin, list):
        error.indices = origin
    else:
        error.index = origin
    return error


def _lay_out(headline: str, sections: Sequence[tuple[str, str]]) -> str:
    return f"{headline} \n\n" + "".join(
        f"{_RULE}\n- {title} \n{_RULE}\n{body}\n\n" for title, body in sections
    )
