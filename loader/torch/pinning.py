"""Copies batches to pinned memory."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from loader._runtime.runner import Runner
from loader.torch.failures import Failure
from loader.torch.internals import pin_memory
from loader.torch.steps import Step, Steps
from workers.threads import Threads


def pinner(runner: Runner, device: str | None) -> Callable[[Steps], Steps]:
    """Return a function that pins an epoch's batches. With workers, a thread pins one batch ahead."""
    if runner.pool is None:
        return lambda steps: (_pinned(step, device) for step in steps)
    index = torch.accelerator.current_device_index()

    def pin(step: Step) -> Step:
        # Both hold for the calling thread. Without the second, every rank would open device 0.
        torch.set_num_threads(1)
        torch.accelerator.set_device_index(index)
        return _pinned(step, device)

    return functools.partial(_one_ahead, runner.threads(1, pin))


def _pinned(step: Step, device: str | None) -> Step:
    try:
        return step._replace(batch=pin_memory(step.batch, device))
    except Exception as error:
        return step._replace(failure=Failure.of(error, "pin_memory"))


def _one_ahead(thread: Threads, steps: Steps) -> Steps:
    tickets: list[int] = []
    try:
        for step in steps:
            tickets.append(thread.submit([step]))
            if len(tickets) > 1:
                yield thread.collect([tickets.pop(0)]).results[0]
        if tickets:
            yield thread.collect([tickets.pop()]).results[0]
    finally:
        for ticket in tickets:
            thread.cancel(ticket)
