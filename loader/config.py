"""Process-wide settings. An iterator keeps those that it was created under."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from loader._core import checks, mindspore_seed, randomness, settings, unbuilt
from loader._core.checks import INT32_MAX
from loader._core.foreign import enum_member
from loader._core.settings import ErrorSamplesMode

__all__ = [
    "ErrorSamplesMode",
    "get_auto_num_workers",
    "get_auto_offload",
    "get_autotune_interval",
    "get_callback_timeout",
    "get_check_replay",
    "get_debug_mode",
    "get_enable_autotune",
    "get_enable_shared_mem",
    "get_enable_watchdog",
    "get_error_samples_budget",
    "get_error_samples_mode",
    "get_fast_recovery",
    "get_iterator_mode",
    "get_monitor_sampling_interval",
    "get_multiprocessing_start_method",
    "get_multiprocessing_timeout_interval",
    "get_num_parallel_workers",
    "get_numa_enable",
    "get_prefetch_size",
    "get_seed",
    "get_task_timeout",
    "get_worker_init_fn",
    "get_worker_memory_limit",
    "set_auto_num_workers",
    "set_auto_offload",
    "set_autotune_interval",
    "set_callback_timeout",
    "set_check_replay",
    "set_debug_mode",
    "set_enable_autotune",
    "set_enable_shared_mem",
    "set_enable_watchdog",
    "set_error_samples_budget",
    "set_error_samples_mode",
    "set_fast_recovery",
    "set_iterator_mode",
    "set_monitor_sampling_interval",
    "set_multiprocessing_start_method",
    "set_multiprocessing_timeout_interval",
    "set_num_parallel_workers",
    "set_numa_enable",
    "set_prefetch_size",
    "set_seed",
    "set_task_timeout",
    "set_worker_init_fn",
    "set_worker_memory_limit",
]


def set_seed(seed: int) -> None:
    """Make orders and random draws repeatable, and seed `random` and `numpy.random`."""
    seed = checks.integer("seed", seed, 0, 2**32 - 1)
    settings.change(seed=seed)
    random.seed(seed)
    np.random.seed(seed)
    randomness.seed_direct_calls(seed)


def get_seed() -> int:
    """The seed, or else the one that `mindspore.set_seed` was given, or 5489 if there is none."""
    seed = mindspore_seed.own_or_mindspores(settings.current.seed)
    return settings.UNSEEDED if seed is None else seed


def set_prefetch_size(size: int) -> None:
    """Set how many batches each worker may make ahead of the trainer."""
    settings.change(prefetch_size=checks.integer("size", size, 1, INT32_MAX))


def get_prefetch_size() -> int:
    """How many batches each worker may make ahead of the trainer. At first 16."""
    return settings.current.prefetch_size


def set_num_parallel_workers(num: int) -> None:
    """Set the worker count of stages that state none: up to 64, or 4 for each core."""
    settings.change(num_parallel_workers=settings.check_worker_count("num", checks.integer("num", num, 1)))


def get_num_parallel_workers() -> int:
    """The worker count of stages that state none. At first, the usable cores, up to 8."""
    return settings.current.num_parallel_workers


def set_enable_shared_mem(enable: bool) -> None:
    """Choose shared memory, or with False the slower portable transport through sockets."""
    settings.change(enable_shared_mem=checks.boolean("enable", enable))


def get_enable_shared_mem() -> bool:
    """Whether batches travel through shared memory. At first True."""
    return settings.current.enable_shared_mem


def set_enable_watchdog(enable: bool) -> None:
    """Turn warnings about slow tasks on or off. Dead workers are replaced either way."""
    settings.change(enable_watchdog=checks.boolean("enable", enable))


def get_enable_watchdog() -> bool:
    """Whether slow tasks are warned of. At first True."""
    return settings.current.enable_watchdog


def set_multiprocessing_timeout_interval(interval: int) -> None:
    """Set the seconds after which a task that is still running is warned of."""
    settings.change(multiprocessing_timeout_interval=checks.integer("interval", interval, 1, INT32_MAX))


def get_multiprocessing_timeout_interval() -> int:
    """The seconds after which a task that is still running is warned of. At first 300."""
    return settings.current.multiprocessing_timeout_interval


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    """Start workers by "fork", or by "spawn" in a new interpreter.

    "spawn" does not run your script again. On Linux, memory-mapped arrays, shared tensors and
    `multiprocessing` values stay shared. Make such a value's lock with `get_context("spawn")`, or pass
    `lock=False`.
    """
    if checks.instance("start_method", start_method, str) not in ("fork", "spawn"):
        raise ValueError(f"start_method must be 'fork' or 'spawn', got {start_method!r}.")
    settings.change(multiprocessing_start_method=start_method)


def get_multiprocessing_start_method() -> str:
    """How workers are started. At first "fork" on Linux."""
    return settings.current.multiprocessing_start_method


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    """Choose whether a bad row raises, is replaced by a good one, or is skipped."""
    settings.change(
        error_samples_mode=enum_member("error_samples_mode", error_samples_mode, ErrorSamplesMode)
    )


def get_error_samples_mode() -> ErrorSamplesMode:
    """What happens to a bad row."""
    return settings.current.error_samples_mode


def set_error_samples_budget(budget: int | None) -> None:
    """Raise once an epoch has skipped or replaced more rows than this. None means no limit.

    After a resume, the rows that finished passes of a `repeat` had lost no longer count.
    """
    settings.change(error_samples_budget=checks.optional_integer("budget", budget))


def get_error_samples_budget() -> int | None:
    """How many rows an epoch may skip or replace."""
    return settings.current.error_samples_budget


def set_task_timeout(seconds: float | None) -> None:
    """Raise when a batch, a row or a worker's set-up takes longer than this. None means no limit.

    Before a filter or buckets, and under an error mode, each row has all of that time. A thread of the
    trainer process that passes it cannot be stopped, and is left behind.
    """
    settings.change(
        task_timeout=None if seconds is None else checks.number("seconds", seconds, 0.001, INT32_MAX)
    )


def get_task_timeout() -> float | None:
    """The seconds that one task may take."""
    return settings.current.task_timeout


def set_worker_memory_limit(nbytes: int | None) -> None:
    """Replace a worker, between tasks, once its private memory has grown by this much. Linux only."""
    if nbytes is not None and sys.platform != "linux":
        raise NotImplementedError("A worker memory limit is only supported on Linux.")
    settings.change(worker_memory_limit=checks.optional_integer("nbytes", nbytes, 1))


def get_worker_memory_limit() -> int | None:
    """The bytes by which a worker may grow."""
    return settings.current.worker_memory_limit


def set_worker_init_fn(function: Callable[[int], object] | None) -> None:
    """Have `function(worker_id)` called in each new worker process, replacements included.

    It is not called for stages that run in the trainer process, where `get_worker_info()` is None.
    """
    settings.change(worker_init_fn=None if function is None else checks.function("function", function))


def get_worker_init_fn() -> Callable[[int], object] | None:
    """The function that sets up each worker process."""
    return settings.current.worker_init_fn


def set_check_replay(enable: bool) -> None:
    """Choose whether a replay that gives other rows than before raises, or is only warned of."""
    settings.change(check_replay=checks.boolean("enable", enable))


def get_check_replay() -> bool:
    """Whether a replay that gives other rows raises. At first True."""
    return settings.current.check_replay


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: list[object] | None = None) -> None:
    """Run every stage in the calling thread, so that `pdb` works."""
    if debug_hook_list is not None and checks.instance("debug_hook_list", debug_hook_list, list):
        raise NotImplementedError("Debug hooks are not built. Add a map() that looks at the row.")
    settings.change(debug_mode=checks.boolean("debug_mode_flag", debug_mode_flag))


def get_debug_mode() -> bool:
    """Whether every stage runs in the calling thread."""
    return settings.current.debug_mode


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """With `do_copy`, iterators yield copies. `parallel_convert` has no effect: nothing is converted."""
    settings.change(
        do_copy=checks.boolean("do_copy", do_copy),
        parallel_convert=checks.boolean("parallel_convert", parallel_convert),
    )


def get_iterator_mode() -> dict[str, bool]:
    """The arguments of `set_iterator_mode`."""
    return {"do_copy": settings.current.do_copy, "parallel_convert": settings.current.parallel_convert}


def set_fast_recovery(fast_recovery: bool) -> None:
    """No effect: a resumed iterator always gives the batches of an unbroken run."""
    settings.change(fast_recovery=checks.boolean("fast_recovery", fast_recovery))


def get_fast_recovery() -> bool:
    """What `set_fast_recovery` was given."""
    return settings.current.fast_recovery


def set_callback_timeout(timeout: int) -> None:
    """No effect: there are no dataset callbacks."""
    settings.change(callback_timeout=checks.integer("timeout", timeout, 1, INT32_MAX))


def get_callback_timeout() -> int:
    """What `set_callback_timeout` was given."""
    return settings.current.callback_timeout


def set_monitor_sampling_interval(interval: int) -> None:
    """No effect: nothing is sampled in the background."""
    settings.change(monitor_sampling_interval=checks.integer("interval", interval, 1, INT32_MAX))


def get_monitor_sampling_interval() -> int:
    """What `set_monitor_sampling_interval` was given."""
    return settings.current.monitor_sampling_interval


def set_enable_autotune(enable: bool, filepath_prefix: str | None = None) -> None:
    """No effect: prefetching always tunes itself, and no file is written."""
    if filepath_prefix is not None:
        checks.instance("filepath_prefix", filepath_prefix, str)
    settings.change(enable_autotune=checks.boolean("enable", enable))


def get_enable_autotune() -> bool:
    """What `set_enable_autotune` was given."""
    return settings.current.enable_autotune


def set_autotune_interval(interval: int) -> None:
    """No effect: prefetching tunes itself all the time."""
    settings.change(autotune_interval=checks.integer("interval", interval, 0, INT32_MAX))


def get_autotune_interval() -> int:
    """What `set_autotune_interval` was given."""
    return settings.current.autotune_interval


def set_numa_enable(numa_enable: bool) -> None:
    """No effect: workers inherit the trainer's CPU affinity and memory policy."""
    settings.change(numa_enable=checks.boolean("numa_enable", numa_enable))


def get_numa_enable() -> bool:
    """What `set_numa_enable` was given."""
    return settings.current.numa_enable


def set_auto_num_workers(enable: bool) -> None:
    """No effect: all stages share one pool, so there is nothing to divide among them."""
    settings.change(auto_num_workers=checks.boolean("enable", enable))


def get_auto_num_workers() -> bool:
    """What `set_auto_num_workers` was given."""
    return settings.current.auto_num_workers


def set_auto_offload(offload: bool) -> None:
    """No effect: operations always run on the CPU."""
    settings.change(auto_offload=checks.boolean("offload", offload))


def get_auto_offload() -> bool:
    """What `set_auto_offload` was given."""
    return settings.current.auto_offload


if not TYPE_CHECKING:
    __path__ = []  # see `ExplainingFinder`

    def __getattr__(name: str) -> object:
        raise unbuilt.not_built(__name__, name, unbuilt.CONFIG)
