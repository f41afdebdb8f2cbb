"""Keeps a pool's descriptors and mappings out of processes that are forked later.

A channel's end of file is how a death is noticed, so no bystander may hold a copy of one.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Protocol, TypeVar


class Closable(Protocol):
    """Anything that can let go of what it holds."""

    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)

generation = 0
"""Changes at every fork, in both processes. Memory in use across a change may have a second reader."""

_private: weakref.WeakSet[Closable] = weakref.WeakSet()
_passing = threading.local()


def private(resource: C) -> C:
    """Have `resource` closed in every child, unless it is passed on."""
    _private.add(resource)
    return resource


@contextlib.contextmanager
def passing(*resources: Closable) -> Iterator[None]:
    """Leave `resources` open in the child that this thread forks inside the block."""
    _passing.resources = resources
    try:
        yield
    finally:
        _passing.resources = ()


def _advance() -> None:
    global generation
    generation += 1


def _close_private() -> None:
    _advance()
    passed, _passing.resources = getattr(_passing, "resources", ()), ()
    for resource in list(_private):
        if resource not in passed:
            resource.close()


os.register_at_fork(before=_advance, after_in_parent=_advance, after_in_child=_close_private)
