"""The errors of item pipelines: the stage and the row, the user's frames, and the cause on the last line."""

from __future__ import annotations

import os
import re

import workers
from loader._core.errors import LIBRARY_FOLDER, DatasetError, locate
from loader._engine.corpora.origins import resolved
from loader._plan.planner import Plan

# Cython's paths are relative.
_OWN_FOLDERS = LIBRARY_FOLDER, os.path.dirname(workers.__file__) + os.sep, "loader/_native/"
_OWN_FRAME = re.compile(
    rf'^  File "(?:{"|".join(map(re.escape, _OWN_FOLDERS))}).*\n(?:    .*\n)*', re.MULTILINE
)
_PREAMBLE = re.compile(r"\A.*Traceback \(most recent call last\):\n")


def worded_for(plan: Plan, error: DatasetError) -> DatasetError:
    """An error as the users of a plan see it. That of a pipeline of columns stays in MindSpore's layout."""
    if error._is_short or not any(node.has_items for node in plan.nodes):
        return error
    origin, place = resolved(plan, error.index if error.indices is None else error.indices)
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
    if isinstance(cause, DatasetError):
        short.__cause__ = worded_for(plan, cause)
    elif cause is not None:
        frames = cause.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDERS):
            frames = frames.tb_next
        cause.__traceback__ = frames
    return short
