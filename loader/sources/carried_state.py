"""Tells whether an iterable carries something from one pass to the next, and so must stay in the trainer."""

from __future__ import annotations

import dis
import logging
import queue
import types
from collections.abc import Iterator

from loader._core.generators import held_generators
from loader._core.holdings import names_in, reachable
from loader.dataset import Dataset

_CHANGED_BY_READING = (Iterator, queue.Queue, queue.SimpleQueue, Dataset)  # a dataset counts its epochs


def may_carry_state(source: object) -> bool:
    """Whether reading a source may change it, so that one pass leaves something to the next.

    What a worker's copy has changed is gone with that worker, so each new iterator would repeat one epoch.
    """
    for each in reachable(source, leaves=(logging.Logger,)):
        if issubclass(type(each), _CHANGED_BY_READING) or _assigns_outside(each):
            return True
    return bool(held_generators(source))


def _assigns_outside(function: object) -> bool:
    """Whether it is a function that assigns an attribute, a global or a variable of an outer function."""
    if type(function) is not types.FunctionType or function.__name__ in ("__init__", "__post_init__"):
        return False
    # The code of installed packages has no names here. It may well set up objects that it has just made.
    lasting = {
        "STORE_ATTR": (names := names_in(function)),
        "STORE_GLOBAL": names,
        "STORE_DEREF": function.__code__.co_freevars,
    }
    return any(
        step.argval in lasting[step.opname]
        for step in dis.get_instructions(function)
        if step.opname in lasting
    )
