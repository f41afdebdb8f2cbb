"""A wait for one descriptor. `select.select` would refuse any numbered 1,024 or more."""

from __future__ import annotations

import select
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import FileDescriptorLike


def wait_for(descriptor: FileDescriptorLike, events: int, seconds: float | None = None) -> bool:
    """Wait for one of `select.poll`'s events, or for a hang-up. False if `seconds` pass first."""
    waiter = select.poll()
    waiter.register(descriptor, events)
    return bool(waiter.poll(None if seconds is None else 1000 * max(0, seconds)))
