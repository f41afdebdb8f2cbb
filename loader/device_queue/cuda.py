"""Copies arrays to a CUDA device on a side stream, straight from the pooled shared memory."""

from __future__ import annotations

import ctypes
import os
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from loader.frameworks import as_torch

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device

_pinned_addresses: set[int] = set()


class CudaSender:
    """The side stream and the pinning for copies to one GPU."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self._stream = torch.cuda.Stream(device)
        self._may_register = True

    def send(self, array: Any, waits: list[Callable[[], None]]) -> Any:
        """Start the copy and return its target, which is ready after `waits` have been called."""
        source = as_torch(self._torch, array)
        # Entering the stream also selects its device, so no other GPU gets a context.
        with self._torch.cuda.stream(self._stream):
            if source.is_cpu and not self._pin_in_place(array):
                source = source.pin_memory()
            copy = _Copy(self._torch, source, self._stream)
        waits.append(copy.hand_over)
        return copy.target

    def _pin_in_place(self, array: Any) -> bool:
        """Register the segment under `array`, once. Return whether `array` is now in pinned memory."""
        segment = _segment_under(array)
        if segment is None:
            return False
        address = ctypes.addressof(segment)
        if self._may_register and address not in _pinned_addresses:
            status = int(self._torch.cuda.cudart().cudaHostRegister(address, len(segment), _PORTABLE))
            if status:
                self._stop_registering(status)
            else:
                _pinned_addresses.add(address)
                # An object's weak references are cleared before its attributes, one of which unmaps it.
                undo = weakref.finalize(segment, _unregister, self._torch, self._device, address, os.getpid())
                undo.atexit = False
        return address in _pinned_addresses

    def _stop_registering(self, status: int) -> None:
        self._may_register = False
        # CUDA keeps the error for the check after the next kernel, which must not be one of the user's.
        try:
            self._torch.ones(1, device=self._device)
        except RuntimeError:
            self._torch.ones(1, device=self._device)  # fails again if the device itself is broken
        warnings.warn(
            f"CUDA refused to pin the loader's shared memory (cudaError {status}). "
            "Batches take one more copy on their way to the device.",
            RuntimeWarning,
            stacklevel=2,
        )


class _Copy:
    """A copy under way. It holds its source, so that no worker refills the segment before the copy ends."""

    _done: Any = None

    def __init__(self, torch: Any, source: Any, stream: Any) -> None:
        self._torch, self._source, self._pid = torch, source, os.getpid()
        self._done = torch.cuda.Event()
        self.target = source.to(stream.device, non_blocking=True)
        self._done.record(stream)

    def hand_over(self) -> None:
        # Waiting on the host bounds the copies under way. This one began `prefetch` steps ago.
        self._done.synchronize()
        self._done = self._source = None
        # Or the side stream could reuse the target's memory while the trainer's kernels still read it.
        self.target.record_stream(self._torch.cuda.current_stream(self.target.device))

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._done is not None and self._pid == getpid():
            self._done.synchronize()


def _segment_under(array: object) -> ctypes.Array[ctypes.c_char] | None:
    """Follow a view down to the whole mapping of a `workers.segment.Segment`, if it is on one."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, ctypes.Array) and hasattr(array, "mapping") else None


def _unregister(torch: Any, device: Any, address: int, pid: int) -> None:
    _pinned_addresses.discard(address)
    if pid == os.getpid():  # a forked child must not touch CUDA
        with torch.cuda.device(device):
            torch.cuda.cudart().cudaHostUnregister(address)
