"""Keeps the next batches on a torch or JAX device."""

from loader.device_queue.iterator import DeviceIterator

__all__ = ["DeviceIterator"]
