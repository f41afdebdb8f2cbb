"""Tells user code which worker it is running in."""

from loader._core.worker_info import WorkerInfo, get_worker_info

__all__ = ["WorkerInfo", "get_worker_info"]
