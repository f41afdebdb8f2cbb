import os
import random
import resource
import signal
import time

import numpy as np
import psutil
import pytest

from workers.shm import store
from workers.shm.store import Store


def test_the_index_grows_past_its_first_levels(monkeypatch):
    monkeypatch.setattr(store, "_FIRST_LEVEL_BUCKETS", 2)
    values = Store(1 << 30, None)
    for key in range(2000):
        values.add(key, [key])
    assert all(values[key] == [key] for key in range(2000))
    assert values.totals().memory_rows == 2000
    with pytest.raises(KeyError):
        values[2000]


def test_writers_killed_at_any_moment_leave_whole_values_or_none():
    values, rng = Store(1 << 28, None), random.Random(0)
    for _ in range(30):
        if (pid := os.fork()) == 0:
            try:
                for key in range(values.totals().memory_rows, 600):
                    values.add(key, [np.full(50_000, key)])
            finally:
                os._exit(0)
        time.sleep(rng.uniform(0.002, 0.01))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    values.add(600, [np.full(50_000, 600)])  # a dead writer holds no lock
    held = [key for key in range(601) if key in values]
    assert held[-1] == 600
    for key in held:
        assert (values[key][0] == key).all()


@pytest.mark.parametrize("spills", [False, True])
def test_rows_come_back_as_they_were_while_the_store_grows(tmp_path, spills):
    values = Store(0 if spills else 1 << 24, str(tmp_path))
    grid = np.arange(12.0).reshape(3, 4)
    rows = [
        [np.ones(3, np.uint8), grid.T, np.array(5)],
        [np.array("é"), grid, np.empty((0, 2)), grid.astype(">f4")],
    ]
    kept = []
    for key, row in enumerate(rows * 50):
        values.add(key, row)
        kept.append(values[key])
    for row, read in zip(rows * 50, kept, strict=True):
        for given, got in zip(row, read, strict=True):
            assert got.dtype == given.dtype and got.flags.aligned and np.array_equal(got, given)


def test_a_row_in_memory_cannot_be_changed_through_what_is_read():
    values = Store(1 << 20, None)
    values.add("key", [np.arange(3)])
    with pytest.raises(ValueError, match="read-only"):
        values["key"][0][0] = 1


def test_memory_that_is_set_aside_ahead_stays_within_the_limit_and_changes_no_row():
    limit = 15_000_000
    values = Store(limit, None)
    sizes = [700_001] * 8 + [5_000_000] + [700_001] * 8
    for key, size in enumerate(sizes):
        values.add(key, [np.full(size, key + 1, np.uint8)])
    assert values.totals().memory_rows == 15
    assert all((values[key][0] == key + 1).all() for key in range(15))
    assert os.fstat(values._memory.descriptor).st_size <= limit


def test_a_store_larger_than_the_address_space_that_is_left_is_still_read():
    values = Store(1 << 28, None)
    for key in range(64):
        values.add(key, [np.full(1 << 20, key, np.uint8)])
    if (pid := os.fork()) == 0:
        try:
            room = psutil.Process().memory_info().vms + (32 << 20)
            resource.setrlimit(resource.RLIMIT_AS, (room, room))
            os._exit(int(values[63][0][-1]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 63
