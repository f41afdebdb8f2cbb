"""The process-wide settings behind `loader.config`. An iterator keeps those it was created under."""

from __future__ import annotations

import dataclasses
import enum
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loader._core import checks

UNSEEDED = 5489
"""MindSpore's default seed. Whatever must be the same in every process uses it where no seed is set."""

_MOST_DEFAULT_WORKERS = 8


class ErrorSamplesMode(enum.IntEnum):
    """What happens to a bad row: RETURN raises, SKIP leaves it out, and REPLACE repeats a good one."""

    RETURN = 0
    REPLACE = 1
    SKIP = 2


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores that this process may use, under CPU affinity and cgroup quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = next((word[4:] for word in _words(membership) if word.startswith("0::/")), "")
    quotas = [_words(cgroups / group / "cpu.max") for group in (Path(own), *Path(own).parents)]
    quotas.append(_words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us"))
    limits = [math.ceil(int(quota[0]) / int(quota[1])) for quota in quotas if quota and quota[0].isdigit()]
    return min([cores, *limits])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def check_worker_count(name: str, value: object) -> int | None:
    """Check an optional worker count. It may exceed the cores, which helps on slow storage."""
    return checks.optional_integer(name, value, 1, max(64, 4 * (os.cpu_count() or 1)))


@dataclass(frozen=True)
class Settings:
    """The values of all settings at one moment. The setters in `loader.config` explain them."""

    seed: int | None = None
    prefetch_size: int = 16
    num_parallel_workers: int = field(default_factory=lambda: min(usable_cores(), _MOST_DEFAULT_WORKERS))
    enable_shared_mem: bool = True
    enable_watchdog: bool = True
    multiprocessing_timeout_interval: int = 300
    multiprocessing_start_method: str = "fork" if sys.platform == "linux" else "spawn"
    error_samples_mode: ErrorSamplesMode = ErrorSamplesMode.RETURN
    error_samples_budget: int | None = None
    task_timeout: float | None = None
    worker_memory_limit: int | None = None
    worker_init_fn: Callable[[int], object] | None = None
    check_replay: bool = True
    debug_mode: bool = False
    do_copy: bool = False
    pool_size: int | None = None  # only `Dataset.iterator` sets it
    prefers_workers: bool = True  # the datasets of `loader.mindspore` do not
    # Kept for programs that set them. They have no effect.
    parallel_convert: bool = False
    fast_recovery: bool = True
    callback_timeout: int = 60
    monitor_sampling_interval: int = 1000
    autotune_interval: int = 0
    numa_enable: bool = False
    auto_num_workers: bool = False
    enable_autotune: bool = False
    auto_offload: bool = False


current = Settings()


def change(**values: Any) -> None:
    """Replace some of the current settings."""
    global current
    current = dataclasses.replace(current, **values)
