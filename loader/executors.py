"""The `executor` option: what runs the stages that a plan places in workers."""

from __future__ import annotations

from loader import checks
from workers.executor import Launcher
from workers.pool import Pool


def launcher(executor: object) -> Launcher:
    """Read the option. None or "local" is the pool on this machine."""
    if executor is None or executor == "local":
        return Pool
    raise ValueError(f"executor must be 'local', got {checks.instance('executor', executor, str)!r}.")
