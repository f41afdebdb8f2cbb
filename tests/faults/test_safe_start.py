"""Pools that start while other threads are busy, and waits that are watched."""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import loader as ds
from tests.processes import (
    Rows,
    descendants,
    eventually,
    first_column,
    first_time,
    is_alive,
    one_epoch,
    resources,
    run_script,
    start_script,
)
from workers.pool import local as pool


def source(make=int, length=16, workers=2):
    return ds.GeneratorDataset(Rows(length, make), ["x"], shuffle=False, num_parallel_workers=workers)


def test_a_short_soak_of_pool_starts(tmp_path):
    script = """
        from tests.faults import soak_starts
        print(soak_starts.run(starts=30, seed=0))
    """
    assert run_script(tmp_path, script) == "[]"


def test_a_lock_that_a_training_stage_holds_is_free_in_new_workers(caplog):
    lock = threading.Lock()

    def guarded(value):
        with lock:
            time.sleep(0.01)
        return value

    with source(guarded, 10**6, workers=1).create_tuple_iterator() as training:
        for _ in range(5):
            next(training)
            assert first_column(source(guarded, 4)) == [0, 1, 2, 3]
    assert not caplog.records


def test_a_stage_that_is_stuck_on_a_thread_does_not_keep_a_pool_from_starting():
    release = threading.Event()
    with iter(source(lambda i: i and release.wait(), workers=1)) as stuck:
        next(stuck)
        try:
            assert first_column(source()) == list(range(16))
        finally:
            release.set()


@pytest.mark.parametrize(
    "work",
    [
        "np.random.normal(size=200_000)",
        "np.ones((400, 400)) @ np.ones((400, 400))",
        "log.warning('x' * 9000), print('y' * 9000, file=sys.stderr)",
    ],
    ids=["draws", "multiplies", "logs"],
)
def test_a_pool_starts_while_a_thread_of_the_users_is_busy(tmp_path, work):
    script = f"""
        import logging, threading
        sys.stderr = open(os.devnull, "w")
        log = logging.getLogger("mine")
        log.addHandler(logging.FileHandler(os.devnull))
        def work(i):
            {work}
            return i
        def keep_busy():
            while not done:
                work(0)
        done, restarts = False, 0
        (thread := threading.Thread(target=keep_busy, daemon=True)).start()
        for _ in range(12):
            rows = one_epoch(ds.GeneratorDataset(Rows(4, work), ["x"], num_parallel_workers=2))
            assert len(list(rows)) == 4
        done = True
        thread.join()
        print("done")
    """
    assert run_script(tmp_path, script) == "done"


def test_a_pool_that_inherits_a_held_lock_is_started_again(tmp_path, caplog):
    lock = threading.Lock()

    def guarded(value):
        (tmp_path / "forked").touch()
        with lock:
            return value

    lock.acquire()
    holder = threading.Thread(target=lambda: (eventually((tmp_path / "forked").exists), lock.release()))
    holder.start()
    assert first_column(source(guarded)) == list(range(16))
    holder.join()
    assert "deadlocked; the pool was restarted" in caplog.text and "in guarded" in caplog.text


def test_a_lock_that_is_always_held_at_the_fork_is_an_error_that_says_what_to_do(monkeypatch):
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", (0.1, 0.1))
    lock = threading.Lock()
    with lock, pytest.raises(ds.DatasetError, match=r"(?s)deadlocked.*'spawn'.*<lambda>"):
        list(source(lambda i: lock.acquire()))
    assert not descendants()


def test_a_scheduler_that_deadlocks_in_a_fork_hook_is_started_again(tmp_path):
    script = """
        import threading
        lock = threading.Lock()
        lock.acquire()
        os.register_at_fork(after_in_child=lambda: first_time("forked") and lock.acquire())
        rows = one_epoch(ds.GeneratorDataset(range(4), ["x"], num_parallel_workers=2))
        print(len(list(rows)), rows.stats().restarts)
    """
    assert run_script(tmp_path, script) == "4 1"


def test_set_up_obeys_the_timeout():
    ds.config.set_task_timeout(0.3)
    ds.config.set_worker_init_fn(lambda _: time.sleep(1000))
    with pytest.raises(ds.DatasetError, match=r"(?s)timed out: its set-up.*<lambda>"):
        list(source())
    assert not descendants()


def test_slow_set_up_is_warned_of(caplog):
    ds.config.set_multiprocessing_timeout_interval(1)
    ds.config.set_worker_init_fn(lambda _: time.sleep(2))
    assert first_column(source()) == list(range(16))
    assert "has been setting up" in caplog.text


def test_a_sampler_that_hangs_obeys_the_timeout():
    release = threading.Event()

    class Stuck:
        def __iter__(self):
            yield 0
            release.wait()

    ds.config.set_task_timeout(0.3)
    try:
        with pytest.raises(ds.DatasetError, match=r"(?s)in __iter__.*timed out.*sample\(Stuck\)"):
            list(one_epoch(ds.GeneratorDataset(range(4), ["x"], sampler=Stuck(), num_parallel_workers=2)))
    finally:
        release.set()


def stop_one(whom):
    """Stop the scheduler or a worker, once the window is full and all are idle."""
    time.sleep(0.3)
    scheduler = psutil.Process().children()[-1]
    victim = scheduler if whom == "scheduler" else scheduler.children()[0]
    victim.suspend()
    return victim


@pytest.mark.parametrize("whom", ["scheduler", "worker"])
def test_a_stopped_process_is_replaced_after_the_timeout(whom, caplog):
    ds.config.set_task_timeout(0.3)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    rows = one_epoch(source(length=20_000).batch(4))
    found = next(rows)[0].tolist()
    victim = stop_one(whom)
    assert found + [x for (batch,) in rows for x in batch.tolist()] == list(range(20_000))
    assert f"(pid {victim.pid})" in caplog.text and not is_alive(victim) and not descendants()


@pytest.mark.parametrize("whom", ["scheduler", "worker"])
def test_without_a_timeout_a_stopped_process_is_warned_of(whom, caplog):
    ds.config.set_multiprocessing_timeout_interval(1)
    rows = one_epoch(source(length=2000).batch(4))
    next(rows)
    victim = stop_one(whom)
    waker = threading.Thread(target=lambda: (eventually(lambda: caplog.records), victim.resume()))
    waker.start()
    assert len(list(rows)) == 499
    waker.join()
    assert f"(pid {victim.pid}) has been stopped" in caplog.text and not rows.stats().restarts


def test_more_workers_than_a_socket_holds_messages_for(tmp_path):
    script = """
        import resource
        from tests.workers.test_pool import echo, pool_of, results
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with pool_of(320) as pool:
            print(list(results(pool, [(echo, n) for n in range(2000)])) == list(range(2000)))
        print(descendants())
    """
    assert run_script(tmp_path, script) == "True\n[]"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_close_from_another_thread_at_any_moment_of_the_start(method):
    ds.config.set_multiprocessing_start_method(method)
    before = resources()
    for delay in (0, 0.0002, 0.0005, 0.001, 0.002, 0.004, 0.01, 0.03):
        rows = one_epoch(source(lambda i: time.sleep(1000), workers=3))
        closer = threading.Timer(delay, rows.close)
        closer.start()
        assert list(rows) == []
        closer.join()
        assert resources() <= before


@pytest.mark.parametrize("shape", ["workers", "thread", "filter"])
def test_threads_that_share_an_iterator_get_each_batch_once(shape):
    data = source(length=2000, workers=1 if shape == "thread" else 2)
    rows = (
        (data.filter(lambda x: True) if shape == "filter" else data).batch(4).create_tuple_iterator(None, 2)
    )
    looping = threading.Barrier(3)

    def loop(_):
        batches = iter(rows)
        looping.wait()
        return [x for (batch,) in iter(batches.__next__, None) for x in batch.tolist()]

    with ThreadPoolExecutor(3) as threads:
        for _ in range(2):
            assert sorted(x for part in threads.map(loop, range(3)) for x in part) == list(range(2000))


SLEEPER = ["sleep", "1000"]


@pytest.mark.parametrize("end", ["worker", "scheduler", "timeout", "close"])
def test_a_worker_takes_the_programs_that_it_started_with_it(tmp_path, end):
    def row(index):
        if index == 1 and first_time(tmp_path / "started"):
            (tmp_path / "new").write_text(str(subprocess.Popen(SLEEPER).pid))
            os.rename(tmp_path / "new", tmp_path / "pid")
            time.sleep(1000)
        return index

    ds.config.set_task_timeout(1 if end == "timeout" else None)
    with one_epoch(source(row)) as rows:
        next(rows)
        eventually((tmp_path / "pid").exists)
        program = psutil.Process(int((tmp_path / "pid").read_text()))
        if end == "close":
            rows.close()
        elif end != "timeout":
            (program.parent() if end == "worker" else program.parent().parent()).kill()
        assert eventually(lambda: not is_alive(program), seconds=10)


def test_a_killed_job_leaves_no_program_behind(tmp_path):
    script = f"""
        import subprocess
        def row(i):
            print(subprocess.Popen({SLEEPER}).pid)
            time.sleep(1000)
        list(ds.GeneratorDataset(Rows(1, row), ["x"], num_parallel_workers=2))
    """
    with start_script(tmp_path, script) as trainer:
        program = psutil.Process(int(trainer.stdout.readline()))
        os.killpg(trainer.pid, signal.SIGKILL)
    assert eventually(lambda: not is_alive(program), seconds=10)


def test_programs_and_alarm_handlers_see_normal_signals(tmp_path):
    script = f"""
        import multiprocessing, subprocess
        def too_slow(number, frame):
            raise TimeoutError
        signal.signal(signal.SIGALRM, too_slow)
        signal.signal(signal.SIGHUP, lambda *_: print("the trainer's handler"))
        def row(i):
            codes = []
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                program = subprocess.Popen({SLEEPER})
                program.send_signal(number)
                codes.append(program.wait())
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1000])
            child.start(), child.terminate(), child.join()
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                time.sleep(1000)
            except TimeoutError:
                os.kill(os.getpid(), signal.SIGTERM), os.kill(os.getpid(), signal.SIGHUP)
                return np.array([*codes, child.exitcode])
        print(first_column(ds.GeneratorDataset(Rows(1, row), ["x"], num_parallel_workers=2)))
    """
    assert run_script(tmp_path, script) == "[[-15, -2, -1, -15]]"


def contents(index):
    return bytes([index]) * 3000


class Archive:
    """Reads through a handle that is opened once: at once, or for "lazy" on first use."""

    def __init__(self, folder, kind):
        self.kind, self.path, self.handle = kind, folder / "rows", None
        for index in range(40):
            (folder / str(index)).write_bytes(contents(index))
        if kind == "tar":
            with tarfile.open(self.path, "w") as archive:
                for index in range(40):
                    archive.add(folder / str(index), str(index))
            self.handle = tarfile.open(self.path)  # noqa: SIM115
        elif kind == "zip":
            with zipfile.ZipFile(self.path, "w") as archive:
                for index in range(40):
                    archive.write(folder / str(index), str(index))
            self.handle = zipfile.ZipFile(self.path)
        elif kind == "npz":
            np.savez(
                self.path, **{str(index): np.frombuffer(contents(index), np.uint8) for index in range(40)}
            )
            self.handle = np.load(f"{self.path}.npz")
        else:
            self.path.write_bytes(b"".join(map(contents, range(40))))
            if kind == "deleted":
                self.handle = open(self.path, "rb")  # noqa: SIM115
                self.handle.read(5)
                self.path.unlink()

    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.002)
        if self.kind == "tar":
            data = self.handle.extractfile(str(index)).read()
        elif self.kind == "zip":
            data = self.handle.read(str(index))
        elif self.kind == "npz":
            data = self.handle[str(index)].tobytes()
        else:
            self.handle = self.handle or open(self.path, "rb")  # noqa: SIM115
            self.handle.seek(3000 * index)
            time.sleep(0.002)
            data = self.handle.read(3000)
        return data == contents(index)


@pytest.mark.parametrize("kind", ["deleted", "lazy", "tar", "zip", "npz"])
def test_a_file_that_was_open_at_the_fork_has_an_offset_in_each_worker(tmp_path, kind):
    rows = Archive(tmp_path, kind)
    data = ds.GeneratorDataset(rows, ["is_right"], num_parallel_workers=3)
    data.output_shapes()
    assert all(is_right and rows[number] for number, (is_right,) in enumerate(data))
    rows.handle.close()


@pytest.mark.parametrize("mode", ["w+b", "a+b", "w+"])
@pytest.mark.parametrize("make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_a_file_that_is_open_for_writing_too_has_an_offset_in_each_worker(make, mode):
    def row(index):
        file.seek(9000 * index)
        time.sleep(0.001)
        return int(file.read(9000))

    with make(mode) as file:
        text = "".join(f"{index:9000}" for index in range(60))
        file.write(text.encode() if "b" in mode else text)
        file.flush()
        assert first_column(source(row, 60, workers=3)) == list(range(60))


@pytest.mark.parametrize(("mode", "heading"), [("w", "-1\n"), ("a+", "-1\n"), ("w+", "")])
def test_workers_do_not_overwrite_each_others_lines_in_a_log(tmp_path, mode, heading):
    with open(tmp_path / "log", mode, buffering=1) as log:
        log.write(heading)
        first_column(source(lambda index: time.sleep(0.002) or log.write(f"{index}\n"), workers=3))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(-bool(heading), 16))


def test_workers_find_an_open_file_where_the_trainer_left_it(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(100)))
    with open(tmp_path / "bytes", "rb", buffering=0) as file:
        file.seek(7)
        assert set(first_column(source(lambda i: file.tell(), 4))) == {7}
        first_column(source(lambda i: len(file.read(1)), 4))
        assert file.tell() == 7


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's only")
def test_the_memory_limit_counts_pages_that_were_copied_on_write():
    inherited, touched = np.ones((40, 1 << 18)), []

    def row(index):
        time.sleep(0.02)
        inherited[index] += 1
        touched.append(index)
        return len(touched)

    ds.config.set_worker_memory_limit(10 << 20)
    assert max(first_column(source(row, 40))) <= 7
