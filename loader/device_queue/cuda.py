"""Copies arrays to a CUDA device on a side stream, straight from the pooled shared memory.

Each segment of that memory is registered with CUDA as pinned when it is first seen, and goes back to its
worker only when the copy has finished. Small arrays, batches made in the trainer process and segments that
CUDA refuses first take a copy into torch's own pinned memory.
"""

from __future__ import annotations

import copy
import ctypes
import os
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from loader._core.items import mapped
from loader.frameworks import as_torch

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device

_LONGEST_PAUSE = 1024

_pinned_addresses: set[int] = set()
_mappings_kept: list[object] = []


class CudaSender:
    """The side stream and the pinning for copies to one GPU."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self._stream = torch.cuda.Stream(device)
        # After a refusal, so many arrays are staged before the next try. It doubles with each refusal.
        self._pause = self._pause_left = 0
        self._has_warned = False

    def send(self, array: Any, waits: list[Callable[[], None]]) -> Any:
        """Start the copy and return its target, which is ready after `waits` have been called."""
        source = as_torch(self._torch, array)
        # Leaving a stream selects the earlier stream's GPU, which would open a context on GPU 0. Leaving
        # `cuda.device` does not, so that goes outside.
        with self._torch.cuda.device(self._device), self._torch.cuda.stream(self._stream):
            if source.is_cpu and not self._pin_in_place(array):
                source = source.pin_memory()
            under_way = _Copy(self._torch, source, self._stream)
        waits.append(under_way.hand_over)
        return under_way.target

    def _pin_in_place(self, array: Any) -> bool:
        """Register the segment under `array`, once. Return whether `array` is now in pinned memory."""
        segment = _segment_under(array)
        if segment is None:
            return False
        address = ctypes.addressof(segment)
        if address in _pinned_addresses:
            return True
        if self._pause_left:
            self._pause_left -= 1
            return False
        if status := int(self._torch.cuda.cudart().cudaHostRegister(address, len(segment), _PORTABLE)):
            self._pause_after(status)
            return False
        self._pause = 0
        _pinned_addresses.add(address)
        mapping = vars(segment)["mapping"]  # the finalizer holds it, so it is unmapped only afterwards
        undo = weakref.finalize(
            segment, _unregister, self._torch, self._device, address, mapping, os.getpid()
        )
        undo.atexit = False
        return True

    def _pause_after(self, status: int) -> None:
        """A refusal may pass, as when lockable memory is short for a while."""
        self._pause = self._pause_left = min(2 * self._pause or 1, _LONGEST_PAUSE)
        _clear_last_error(self._torch, self._device)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"CUDA refused to pin the loader's shared memory (cudaError {status}). While it does, "
                "batches take one more copy on their way to the device.",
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


def off_pinned_memory(value: Any) -> Any:
    """Return a column, with whatever it keeps on the host copied out of the pooled segments.

    Any segment may be pinned. A user's `non_blocking` copy from one would go on after its source was dropped
    and a worker had refilled it, since torch holds back only the pinned memory of its own allocator.
    """
    return mapped(_private_copy, value) if _pinned_addresses else value


def _private_copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            return value if _segment_under(value) is None else value.copy()
    elif hasattr(value, "__dlpack__") and not getattr(value, "is_cpu", False):
        return value  # It is on a device.
    try:
        return copy.deepcopy(value)
    except (RuntimeError, TypeError):
        return value  # It cannot have been pickled either, so no worker sent it.


def _segment_under(array: object) -> ctypes.Array[ctypes.c_char] | None:
    """Follow a view down to the whole mapping of a `workers.shm.segment.Segment`, if it is on one."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, ctypes.Array) and hasattr(array, "mapping") else None


def _unregister(torch: Any, device: Any, address: int, mapping: object, pid: int) -> None:
    _pinned_addresses.discard(address)
    if pid == os.getpid():  # a forked child must not touch CUDA
        with torch.cuda.device(device):
            if int(torch.cuda.cudart().cudaHostUnregister(address)):
                # CUDA may still take these addresses for the old pages, so they must not be used again.
                _mappings_kept.append(mapping)
                _clear_last_error(torch, device)


def _clear_last_error(torch: Any, device: Any) -> None:
    """CUDA keeps an error for the check after the next kernel, which must not be one of the user's."""
    try:
        torch.ones(1, device=device)
    except RuntimeError:
        torch.ones(1, device=device)  # fails again if the device itself is broken
