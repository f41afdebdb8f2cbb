"""Copies batches to pinned memory."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from loader._execution.runner import Runner
from loader.torch.failures import Failure
from loader.torch.internals import pin_memory
from loader.torch.steps import Epoch, Step, Steps
from workers.threads import Threads


def pinner(runner: Runner, device: str | None) -> Callable[[Epoch], Steps]:
    """Return a function that pins an epoch's batches. With workers, a thread pins one batch ahead."""
    if runner.pool is None:
        return lambda epoch: (_pinned(step, device) for step in epoch.steps())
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


def _one_ahead(thread: Threads, epoch: Epoch) -> Steps:
    """Pin the next batch while the loop has this one, if it is made already. Never wait for it."""
    steps = epoch.steps()
    tickets: list[int] = []

    def submit_next() -> None:
        if (step := next(steps, None)) is not None:
            tickets.append(thread.submit([step]))

    try:
        submit_next()
        while tickets:
            if epoch.has_step_ready():
                submit_next()
            yield thread.collect([tickets.pop(0)]).results[0]
            if not tickets:
                submit_next()
    finally:
        for ticket in tickets:
            thread.cancel(ticket)
