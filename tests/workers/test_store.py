import os
import random
import signal
import time

import numpy as np
import pytest

from workers import store
from workers.store import Store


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
    out = np.full(50_000, -1)
    for key in held:
        values[key][0].read_into(out)
        assert (out == key).all()
