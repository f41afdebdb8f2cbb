import contextlib
import gc
import itertools
import os
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.processes import eventually, segments_mapped
from workers.executor import Executor, ExecutorError, JobResult, Options, WorkerFailure
from workers.pool.local import Pool
from workers.shm import segment
from workers.window import Window, feed_from


class Calls:
    """Each task is a function and its arguments."""

    def start(self, worker_id, worker_count):
        pass

    def run(self, task, status):
        status.row = 7
        return task[0](*task[1:])


def echo(value, delay=0):
    time.sleep(delay)
    return value


def pool_of(size=2, **options):
    return contextlib.closing(Pool(Calls(), Options(size, **options), lambda failure, task: None))


def results(pool, tasks, in_order=True):
    with contextlib.closing(Window(pool, feed_from(tasks), 16, 16, in_order=in_order)) as window:
        yield from (result for _, result in window)


def test_workers_package_knows_nothing_of_the_loader():
    code = "import sys, workers.pool.local, workers.window, workers.shm.store; print('loader' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_results_come_in_order_whatever_each_task_takes():
    with pool_of(3) as pool:
        assert list(results(pool, [(echo, n, 0.02 * (n % 7 == 0)) for n in range(100)])) == list(range(100))


class Instant(Executor):
    """Finishes each job at once, and says that its tasks took so long and made 8 MiB each."""

    def __init__(self, task_seconds):
        super().__init__(2)
        self.task_seconds, self.sent = task_seconds, 0

    def _pack(self, tasks):
        return None

    def _send(self, job):
        count = len(job.tasks)
        self.sent += count
        self._deliver(JobResult(job.ticket, deque(job.tasks), count * self.task_seconds, count << 23))

    def _stop(self):
        pass


@pytest.mark.parametrize(("task_seconds", "depth"), [(0.001, 8), (0.1, 32)])
def test_the_window_is_shallow_for_tasks_that_only_write_memory(task_seconds, depth):
    executor = Instant(task_seconds)
    assert list(itertools.islice(results(executor, range(200)), 50)) == list(range(50))
    assert executor.sent - 50 == depth


def wait_for(path):
    return eventually(lambda: os.path.exists(path))


def test_a_slow_first_task_does_not_idle_the_other_workers(tmp_path):
    # The first task only ends once a task far behind it has run.
    tasks = [(wait_for, tmp_path / "far"), *[(echo, None, 0.002)] * 16, (os.mkdir, tmp_path / "far")]
    with pool_of() as pool:
        assert next(results(pool, tasks)) is True


def test_out_of_order_results_overtake_a_slow_task(tmp_path):
    with pool_of() as pool:
        stream = results(pool, [(wait_for, tmp_path / "go"), (echo, "quick")], in_order=False)
        assert next(stream) == "quick"
        (tmp_path / "go").touch()
        assert list(stream) == [True]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_arrays_of_any_type_and_layout_arrive_whole_aligned_and_writable(shared_memory):
    types = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.array_dtypes()
    with pool_of(shared_memory=shared_memory) as pool:

        @settings(max_examples=40)
        @given(arrays.arrays(types, arrays.array_shapes(min_dims=0, min_side=0)), st.sampled_from([1, 9000]))
        def check(array, copies):
            sent = np.broadcast_to(array, (copies, *array.shape)).T
            ((received,),) = results(pool, [(echo, [sent])])
            assert (received.dtype, received.shape) == (sent.dtype, sent.shape)
            assert received.tobytes() == sent.tobytes()
            assert received.flags.c_contiguous and received.flags.writeable
            assert not received.size or received.ctypes.data % 64 == 0

        check()


def test_segments_are_used_again_and_unmapped_at_the_end():
    gc.collect()
    before = segments_mapped()
    with pool_of() as pool:
        addresses = {array.ctypes.data for array in results(pool, [(np.ones, 1 << 20)] * 300)}
        assert len(addresses) < 75
        assert pool.shared_bytes > 0
    assert segments_mapped() == before


def test_segments_that_are_outgrown_do_not_pile_up():
    with pool_of(1) as pool:
        for n in range(100):
            assert next(results(pool, [(np.ones, 10_000 + 3000 * n)])).sum() == 10_000 + 3000 * n
        assert pool.shared_bytes < 3 * 8 * 310_000


def test_a_python_built_without_memfd_create_still_shares_memory(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with pool_of() as pool:
        assert next(results(pool, [(np.ones, 100_000)])).sum() == 100_000
        assert pool.shared_bytes >= 800_000


def test_without_memfd_the_portable_transport_carries_jobs_and_results(monkeypatch):
    monkeypatch.setattr(segment, "_memfd_create", None)
    assert not segment.supported()
    with pool_of() as pool:
        sums = [array.sum() for array in results(pool, [(echo, np.full(100_000, n)) for n in range(20)])]
        assert sums == [100_000 * n for n in range(20)]
        assert pool.shared_bytes == 0


def test_a_task_that_always_crashes_is_given_up_and_its_neighbours_are_not():
    tasks = [(echo, n) for n in range(200)]
    tasks[150] = (os._exit, 3)
    with pool_of() as pool:
        found = list(results(pool, tasks))
    failure = found.pop(150)
    assert (
        isinstance(failure, WorkerFailure)
        and "exited with code 3" in failure.message
        and failure.status.row == 7
    )
    assert found == [n for n in range(200) if n != 150]


def test_an_exception_comes_back_with_its_frames():
    with pool_of() as pool:
        (raised,) = results(pool, [(echo, 1, "soon")])
    assert isinstance(raised, WorkerFailure) and "in echo" in raised.error.text
    assert isinstance(raised.error.restore(), TypeError)


def test_jobs_for_one_worker_run_there_and_in_order():
    with pool_of(3) as pool:
        windows = [Window(pool, feed_from([(pid_and_time,)] * 50), 4, 4, worker_id=n) for n in range(3)]
        for window in windows:
            window.fill()
        seen = [[result for _, result in window] for window in windows]
    assert all(each == sorted(each) and each[0][0] == each[-1][0] for each in seen)
    assert len({each[0][0] for each in seen}) == 3


def pid_and_time():
    return os.getpid(), time.monotonic()


def test_several_threads_share_one_pool():
    with pool_of() as pool, ThreadPoolExecutor(4) as threads:
        streams = threads.map(lambda k: list(results(pool, [(echo, (k, n)) for n in range(200)])), range(4))
        assert list(streams) == [[(k, n) for n in range(200)] for k in range(4)]


def test_closing_wakes_a_thread_that_waits():
    with ThreadPoolExecutor(1) as threads:
        with pool_of() as pool:
            waiting = threads.submit(pool.collect, [pool.submit([(time.sleep, 1000)])])
            time.sleep(0.05)
        with pytest.raises(ExecutorError, match="closed"):
            waiting.result()
