"""Joins the user's Ray cluster, and never starts one."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from workers.executor import ExecutorError

_NO_CLUSTER = (
    "There is no Ray cluster to join. Start one with `ray start --head`, name one in the environment "
    "variable RAY_ADDRESS, or call ray.init() first."
)

_connected_pid: int | None = None


def _shutdown_lock_of(ray: Any) -> Any:
    """The lock that `ray.shutdown()` holds. It is the one private name of Ray's that is used."""
    try:
        return ray._private.worker._connect_or_shutdown_lock
    except AttributeError as error:
        raise ExecutorError(
            f"The Ray executor needs ray._private.worker._connect_or_shutdown_lock, which Ray "
            f"{ray.__version__} does not have. Upgrade batchloader, or install Ray 2.61."
        ) from error


class Connection:
    """This process's connection to Ray, which is shared with the user and so is never closed here."""

    def __init__(self) -> None:
        import ray

        global _connected_pid
        self.ray: Any = ray
        self._shutdown_lock = _shutdown_lock_of(ray)
        if not ray.is_initialized():
            self._join()
        elif _connected_pid not in (None, os.getpid()):
            raise ExecutorError("Ray cannot be used in a process that was forked after it had connected.")
        _connected_pid = os.getpid()
        self._session = self._current_session()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep `ray.shutdown()` waiting. A call during it is fatal, and one after it starts a cluster."""
        with self._shutdown_lock:
            if not self.ray.is_initialized() or self._current_session() != self._session:
                raise ExecutorError("ray.shutdown() was called while the workers were in use.")
            yield

    def _current_session(self) -> str:
        return str(self.ray.get_runtime_context().get_worker_id())

    def _join(self) -> None:
        if os.environ.get("RAY_ADDRESS") == "local":  # to Ray this means "start one"
            raise ExecutorError(f"{_NO_CLUSTER} RAY_ADDRESS is 'local', which names none.")
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            self.ray.init(address="auto")
        except Exception as error:
            raise ExecutorError(f"{_NO_CLUSTER} Ray said: {error}") from error
        finally:
            # Ray puts in its own handler, and a trainer's is there to save a checkpoint.
            if on_sigterm is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)
