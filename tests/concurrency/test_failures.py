"""Errors, retries, timeouts, crashes and the memory bound, with many calls under way."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest

import loader as ds
from tests.concurrency.support import flat, numbers, tries_so_far
from tests.processes import Rows, first_time


def until_the_error(iterator):
    rows = []
    with pytest.raises(ds.DatasetError) as caught:
        for row in iterator:
            rows += flat([row])
    return rows, caught.value


def fail_at_37(x):
    time.sleep(0.02 if x == 37 else 0)
    if x in (37, 38, 50):
        raise KeyError("no such object")
    return x


async def fail_at_37_async(x):
    return fail_at_37(x)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("function", [fail_at_37, fail_at_37_async])
def test_the_first_bad_row_is_named_after_the_batches_before_it(function, workers):
    batches = numbers(99).map(function, concurrency=32, retries=2).batch(5).iterator(1, num_workers=workers)
    rows, error = until_the_error(batches)
    assert rows == list(range(35)) and (error.index, error.stage) == (37, f"map({function.__name__})")
    assert isinstance(error.__cause__, KeyError) and batches.stats().retries == 0


@pytest.mark.parametrize("failing", ["source", "before", "itself", "after"])
def test_the_error_mode_applies_at_any_stage(failing):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    functions = dict.fromkeys(["source", "before", "itself", "after"], abs) | {failing: fail_at_37}
    data = ds.GeneratorDataset(Rows(99, functions["source"]), ["x"], shuffle=False, concurrency=4)
    data = data.map(functions["before"]).map(functions["itself"], concurrency=16).map(functions["after"])
    batches = data.batch(5).iterator(1, num_workers=2)
    assert flat(batches) == [x for x in range(99) if x not in (37, 38, 50)]
    assert [row.index for row in batches.skipped_rows] == [37, 38, 50]


def flaky(folder, failures):
    def fetch(x):
        row = int(x)
        x += 100  # in place, which the next try must not see
        if row % 10 == 3 and tries_so_far(folder, row) < failures:
            raise ConnectionResetError("reset")
        return x

    return fetch


@pytest.mark.parametrize(("concurrency", "workers"), [(None, 0), (None, 2), (8, 0), (8, 2)])
@pytest.mark.parametrize("stage", ["source", "map"])
def test_a_row_is_tried_again_and_counted(tmp_path, stage, concurrency, workers):
    options = {"concurrency": concurrency, "retries": 2}
    data = numbers(20).map(flaky(tmp_path, 2), **options)
    if stage == "source":
        data = ds.GeneratorDataset(Rows(20, flaky(tmp_path, 2)), ["x"], shuffle=False, **options)
    batches = data.batch(4).iterator(1, num_workers=workers)
    assert flat(batches) == list(range(100, 120)) and batches.stats().retries == 4


@pytest.mark.parametrize("concurrency", [None, 8])
def test_the_error_mode_applies_after_the_last_try(tmp_path, concurrency):
    data = numbers(10).map(flaky(tmp_path, 99), concurrency=concurrency, retries=1)
    rows, error = until_the_error(data.iterator(1, num_workers=1))
    assert rows == [100, 101, 102] and error.index == 3 and "last of 2 tries" in error.__notes__[0]
    assert tries_so_far(tmp_path, 3) == 2
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    rows = data.iterator(1, num_workers=1)
    assert len(flat(rows)) == 9 and (rows.stats().retries, rows.stats().skipped_rows) == (1, 1)


def test_the_waits_between_tries_grow():
    times = []

    async def fetch(x):
        times.append(time.monotonic())
        raise TimeoutError

    until_the_error(numbers(1).map(fetch, retries=3).iterator(1, num_workers=0))
    assert len(times) == 4 and all(np.diff(times) >= [0.024, 0.049, 0.099])


def test_a_read_of_many_rows_is_tried_again_whole(tmp_path, caplog):
    class InBulk(Rows):
        def __getitems__(self, indices):
            if first_time(tmp_path / "failed"):
                raise OSError
            return indices

    batches = ds.GeneratorDataset(InBulk(8, None), ["x"], shuffle=False, retries=1).batch(4).iterator(1)
    assert flat(batches) == list(range(8)) and batches.stats().retries == 1 and not caplog.records


@pytest.fixture
def release():
    """Ends the threads that a test leaves hanging in this process."""
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(("awaits", "workers"), [(False, 0), (False, 2), (True, 2)])
def test_a_call_that_hangs_is_named_with_its_stack(awaits, workers, release):
    def hang(x):
        return release.wait() if x == 21 else x

    async def hang_async(x):
        return await asyncio.sleep(999) if x == 21 else x

    ds.config.set_task_timeout(1)
    data = numbers(64).map(hang_async if awaits else hang, concurrency=16).batch(4)
    rows, error = until_the_error(data.iterator(1, num_workers=workers))
    assert rows == list(range(20)) and error.index == 21
    assert "timed out" in str(error) and "in hang" in str(error)


@pytest.mark.parametrize("concurrency", [None, 1])
def test_a_row_that_timed_out_is_tried_again(tmp_path, concurrency):
    def hang_once(x):
        time.sleep(999 if x == 5 and first_time(tmp_path / "hung") else 0)
        return x

    ds.config.set_task_timeout(1)
    batches = (
        numbers(12).map(hang_once, concurrency=concurrency, retries=1).batch(4).iterator(1, num_workers=1)
    )
    assert flat(batches) == list(range(12)) and batches.stats().retries == 1


def test_waiting_for_a_turn_is_no_timeout():
    ds.config.set_task_timeout(1)
    batches = numbers(30).map(lambda x: time.sleep(0.08) or x, concurrency=1).batch(30).iterator(1)
    assert flat(batches) == list(range(30)) and batches.stats().restarts == 0


def test_a_slow_call_is_reported(caplog):
    ds.config.set_multiprocessing_timeout_interval(1)
    data = numbers(4).map(lambda x: time.sleep(1.5 * (x == 2)) or x, concurrency=4)
    assert flat(data.iterator(1, num_workers=0)) == list(range(4))
    assert "source row 2" in caplog.text and "<lambda>" in caplog.text


def test_a_call_that_keeps_the_interpreter_lock_is_found():
    def hang(x):
        return ctypes.PyDLL(None).sleep(999) if x == 6 else x

    ds.config.set_task_timeout(0.5)
    rows, error = until_the_error(numbers(8).map(hang, concurrency=8).batch(4).iterator(1, num_workers=1))
    assert rows == list(range(4)) and error.index == 6 and "timed out" in str(error)


def test_a_later_stage_that_hangs_is_named():
    ds.config.set_task_timeout(1)
    data = numbers(16).map(abs, concurrency=8).map(lambda x: time.sleep(999 * (x == 9)) or x).batch(4)
    rows, error = until_the_error(data.iterator(1, num_workers=1))
    assert rows == list(range(8)) and (error.index, error.stage) == (9, "map(<lambda>)")


def test_killed_workers_change_nothing(tmp_path):
    def fetch(x):
        time.sleep(0.002)
        if x % 150 == 70 and first_time(tmp_path / str(x)):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.full(10_000, x)

    batches = numbers(600).map(fetch, concurrency=16).batch(8).iterator(1, num_workers=2)
    assert [row for batch in batches for row in batch["x"][:, -1]] == list(range(600))
    assert batches.stats().restarts >= 2


def crash_at_41(x):
    time.sleep(0.002)
    return os._exit(3) if x == 41 else x


@pytest.mark.parametrize("size", [None, 8])
def test_a_row_that_always_crashes_is_found_among_the_others(size):
    data = numbers(120).map(crash_at_41, concurrency=32)
    data = data.batch(size) if size else data
    rows, error = until_the_error(data.iterator(1, num_workers=2))
    assert rows == list(range(40 if size else 41)) and (error.index, error.stage) == (41, "map(crash_at_41)")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert flat(data.iterator(1, num_workers=2)) == [x for x in range(120) if x != 41]


def test_workers_that_retire_lose_nothing():
    ds.config.set_worker_memory_limit(8 << 20)
    leak = []
    data = numbers(200).map(lambda x: leak.append(np.ones(20_000)) or x, concurrency=4).batch(5)
    batches = data.iterator(1, num_workers=1)
    assert flat(batches) == list(range(200)) and batches.stats().restarts


@pytest.mark.parametrize("large", ["results", "inputs", "batches"])
@pytest.mark.parametrize("workers", [0, 1])
def test_large_rows_are_held_within_the_bound(large, workers):
    made = multiprocessing.Value("q")
    ahead = multiprocessing.Value("q")
    used = multiprocessing.Value("q")

    def grow(x):
        with made.get_lock():
            made.value += 1
            ahead.value = max(ahead.value, made.value - used.value)
        return np.broadcast_to(x, 1 << 18)  # 2 MiB

    def shrink(x):
        used.value += 1
        return x[0]

    def wait(x):
        time.sleep(0.002)
        return x

    data = numbers(300)
    if large == "results":
        data = data.map(grow, concurrency=1000).map(shrink).batch(150)
    elif large == "inputs":
        data = data.map(grow).map(wait, concurrency=1000).map(shrink).batch(4)
    else:
        data = data.map(wait, concurrency=1000).map(grow).batch(4)
    rows = []
    for batch in data.iterator(1, num_workers=workers):
        rows += batch["x"].reshape(len(batch["x"]), -1)[:, 0].tolist()
        if large == "batches":
            used.value += 4
            time.sleep(0.005)
    assert rows == list(range(300)) and ahead.value * 2 <= 128 * 1.3


def test_ctrl_c_loses_no_batch():
    def interrupt(*_):
        raise KeyboardInterrupt

    def fetch(x):
        if x == 30 and not sent:
            sent.append(x)
            os.kill(os.getpid(), signal.SIGUSR1)
        return x

    sent, rows, interrupts = [], [], 0
    batches = numbers(64).map(fetch, concurrency=2).batch(32).iterator(1, num_workers=0)
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        while len(rows) < 64:
            try:
                rows += flat([next(batches)])
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (rows, interrupts) == (list(range(64)), 1)
