"""A stand-in for torch whose copies happen as late as CUDA allows: when their event is waited for."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np


class FakeTensor:
    is_cpu = True
    __dlpack__ = None

    def __init__(self, torch, array, staged=False):
        self.torch, self.array, self.staged = torch, array, staged
        self.device = "gpu"
        self.used_on = []

    def pin_memory(self):
        self.torch.staged += 1
        return FakeTensor(self.torch, self.array.copy(), staged=True)

    def to(self, device, non_blocking):
        torch, address, size = self.torch, self.array.ctypes.data, self.array.nbytes
        assert non_blocking and torch.current is not torch.trainer_stream
        assert self.staged or torch.is_registered(address, size)
        target = FakeTensor(torch, np.full_like(self.array, -1))
        target.is_cpu = False
        # Like the real engine, the copy knows only an address, and keeps nothing alive.
        torch.current.copies.append((target.array, address, size))
        return target

    def record_stream(self, stream):
        self.used_on.append(stream)


class FakeStream:
    def __init__(self, device):
        self.device, self.copies, self.finished = device, [], 0

    @property
    def under_way(self):
        return self.copies[self.finished :]


class FakeEvent:
    def record(self, stream):
        self.stream, self.count = stream, len(stream.copies)

    def synchronize(self):
        for target, address, size in self.stream.copies[self.stream.finished : self.count]:
            ctypes.memmove(target.ctypes.data, address, size)
        self.stream.finished = max(self.stream.finished, self.count)


class FakeTorch:
    Tensor = FakeTensor

    def __init__(self, register_status=0):
        self.registered, self.registrations, self.staged = {}, 0, 0
        self.register_status, self.last_error = register_status, 0
        self.unregister_status = 0
        # The program has selected no GPU, so it is on GPU 0, and the batches go to another.
        self.selected, self.contexts = "gpu 0", set()
        self.violations = []
        self.current = self.trainer_stream = FakeStream("gpu")
        self.side_stream = FakeStream("gpu")
        self.cuda = SimpleNamespace(
            Stream=lambda device: self.side_stream,
            Event=FakeEvent,
            stream=self.on_stream,
            current_stream=lambda device: self.current,
            device=self.on_device,
            cudart=lambda: SimpleNamespace(
                cudaHostRegister=self.register, cudaHostUnregister=self.unregister
            ),
        )

    def from_numpy(self, array):
        return FakeTensor(self, array)

    def users_copy(self, array):
        """`from_numpy(array).to(gpu, non_blocking=True)`. CUDA reads pageable memory before it returns."""
        if not self.is_registered(array.ctypes.data, array.nbytes):
            return array.copy()
        target = np.full_like(array, -1)
        self.trainer_stream.copies.append((target, array.ctypes.data, array.nbytes))
        return target

    def synchronize(self):
        event = FakeEvent()
        event.record(self.trainer_stream)
        event.synchronize()

    def ones(self, size, device):
        error, self.last_error = self.last_error, 0
        if error:
            raise RuntimeError(f"CUDA error {error}")

    @contextlib.contextmanager
    def on_stream(self, stream):
        """torch's `set_stream` selects the stream's device, which opens a context, on leaving too."""
        before, self.current = self.selected, stream
        self.select(stream.device)
        yield
        self.current = self.trainer_stream
        self.select(before)

    @contextlib.contextmanager
    def on_device(self, device):
        """torch leaves by `_maybe_exchange_device`, which opens no context."""
        before = self.selected
        self.select(device)
        yield
        self.selected = before

    def select(self, device):
        self.selected = device
        self.contexts.add(device)

    def is_registered(self, address, size):
        return any(start <= address and address + size <= end for start, end in self.registered.items())

    def register(self, address, size, flags):
        assert address not in self.registered
        self.registrations += 1
        self.contexts.add(self.selected)
        self.last_error = self.register_status or self.last_error
        if not self.register_status:
            self.registered[address] = address + size
        return self.register_status

    def unregister(self, address):
        # This runs in a finalizer, where a failed assert would be lost.
        self.contexts.add(self.selected)
        if self.unregister_status:
            self.last_error = self.unregister_status
            return self.unregister_status
        end = self.registered.pop(address)
        if any(address <= source < end for _, source, _ in self.side_stream.under_way):
            self.violations.append("unregistered during a copy")
        with open("/proc/self/maps") as maps:
            if not any(line.startswith(f"{address:x}-") and "memfd" in line for line in maps):
                self.violations.append("unregistered after it was unmapped")
        return 0
