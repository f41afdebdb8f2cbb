"""Turns the deadlock of JAX in a forked worker into an error that says what to do."""

from __future__ import annotations

import os
import sys

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"

_was_running = False


def refuse_to_compile() -> None:
    """Call this in a new worker. If JAX was running before the fork, its threads did not come along."""
    listen = getattr(sys.modules.get("jax.monitoring"), "register_scalar_listener", None)
    if _was_running and listen:
        listen(_refuse)


def _note_fork() -> None:
    global _was_running
    # JAX has no public way to ask this without starting it. A release that differs just goes unguarded.
    _was_running = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _refuse(event: str, value: float, **details: object) -> None:
    if event == _COMPILE_EVENT:
        raise RuntimeError(
            "JAX was already running when this worker was forked, and computing with it here would hang. "
            "Use NumPy in this stage, or call ds.config.set_multiprocessing_start_method('spawn')."
        )


os.register_at_fork(after_in_child=_note_fork)
