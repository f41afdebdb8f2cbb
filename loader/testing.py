"""Helpers for the tests of programs that use this library."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from loader._checkpoint.state import essence
from loader._core import checks
from loader._core.dtypes import is_float
from loader._operators.base.node import ENDLESS
from loader.dataset import Dataset
from loader.iterators import DictIterator

__all__ = ["check_resume"]

Yielded = dict[str, Any] | None
"""A row, or None for the end of an epoch."""


def check_resume(
    make_dataset: Callable[[], Dataset],
    num_epochs: int = 2,
    *,
    max_steps: int | None = None,
    lookahead: int | None = None,
) -> int:
    """Check that a pipeline resumes exactly from every step, and return the number of states tried.

    It records an unbroken run, with the state before each step. Then it loads each state, by way of JSON,
    into a new pipeline, and raises AssertionError if any later row or epoch end differs.

    Args:
        make_dataset: Builds the pipeline from nothing, samplers included, as a restarted job would.
        num_epochs: The epochs of the run.
        max_steps: Where to stop the run, which is held in memory. An endless pipeline needs it.
        lookahead: How many steps to compare after each state. By default all, which takes quadratic time.
    """
    checks.function("make_dataset", make_dataset)
    checks.integer("num_epochs", num_epochs, 1)
    checks.optional_integer("max_steps", max_steps, 1)
    checks.optional_integer("lookahead", lookahead, 1)

    def start() -> DictIterator:
        dataset = checks.instance("The result of make_dataset", make_dataset(), Dataset)
        if max_steps is None and dataset._node().length == ENDLESS:
            raise ValueError("The pipeline never ends, so check_resume needs max_steps.")
        return dataset.create_dict_iterator(num_epochs, output_numpy=True, do_copy=True)

    states: list[str] = []
    steps: list[Yielded] = []
    with start() as unbroken:
        epochs_done = 0
        while epochs_done < num_epochs and len(steps) != max_steps:
            states.append(json.dumps(unbroken.state_dict()))
            steps.append(next(unbroken, None))
            epochs_done += steps[-1] is None
    for first, state in enumerate(states):
        with start() as resumed:
            resumed.load_state_dict(json.loads(state))
            for number, expected in enumerate(steps[first : lookahead and first + lookahead], first):
                # Equal states make every chain of resumes as good as the single ones.
                same_state = essence(resumed.state_dict()) == essence(json.loads(states[number]))
                problem = _difference(expected, next(resumed, None))
                if problem or not same_state:
                    raise AssertionError(
                        f"Resumed at step {first}, step {number} {problem or 'starts from another state'}. "
                        "Is there a stage that keeps state, or one that draws from a generator of its own "
                        f"or in the trainer process? The state was {state}."
                    )
    return len(states)


def _difference(expected: Yielded, found: Yielded) -> str | None:
    if expected is None or found is None:
        if expected is found:
            return None
        return "is a row where the epoch had ended" if expected is None else "ends the epoch too early"
    for name, value in expected.items():
        if not _same(value, found[name]):
            return f"differs in column '{name}': {value!r:.200} became {found[name]!r:.200}"
    return None


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=is_float(first.dtype))
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)
