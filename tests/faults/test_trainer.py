"""Signals to the trainer and its group, and a machine that is short of something."""

import os
import signal
import subprocess
import time

import pytest

from tests.processes import descendants, eventually, is_alive, run_script, start_script

BUSY = """
    ds.config.set_multiprocessing_start_method({method!r})
    def spin(i):
        while i > 3:
            sum(range(10**12))  # never lets go of the interpreter
        return np.ones(100_000)
    batches = iter(ds.GeneratorDataset(Rows(100, spin), ["x"], shuffle=False, num_parallel_workers=2))
    held = next(batches)
    {then}
    print("ready")
    list(batches)
"""
METHODS = pytest.mark.parametrize("method", ["fork", "spawn"])


@METHODS
def test_a_killed_trainer_leaves_nothing_behind(tmp_path, method):
    named_segments = set(os.listdir("/dev/shm"))
    with start_script(tmp_path, BUSY.format(method=method, then="")) as trainer:
        assert trainer.stdout.readline() == "ready\n"
        children = descendants(trainer.pid)
        trainer.kill()
    assert len(children) == 3
    assert eventually(lambda: not any(map(is_alive, children)), seconds=2)
    assert not any("batchloader" in name for name in set(os.listdir("/dev/shm")) - named_segments)


def test_a_fork_that_outlives_the_trainer_does_not_keep_the_pool_alive(tmp_path):
    then = "print(os.fork() or time.sleep(30) or os._exit(0))"
    with start_script(tmp_path, BUSY.format(method="fork", then=then)) as trainer:
        bystander = int(trainer.stdout.readline())
        pool = [child for child in descendants(trainer.pid) if child.pid != bystander]
        trainer.kill()
    try:
        assert len(pool) == 3 and eventually(lambda: not any(map(is_alive, pool)), seconds=2)
    finally:
        os.kill(bystander, signal.SIGKILL)


@METHODS
def test_ctrl_c_gives_one_traceback(tmp_path, method):
    with start_script(
        tmp_path, BUSY.format(method=method, then="signal.signal(2, signal.default_int_handler)")
    ) as trainer:
        assert trainer.stdout.readline() == "ready\n"
        children = descendants(trainer.pid)
        time.sleep(0.1)
        os.killpg(trainer.pid, signal.SIGINT)
        _, err = trainer.communicate(timeout=20)
    assert err.count("Traceback") == 1 and err.strip().endswith("KeyboardInterrupt")
    assert not any(map(is_alive, children))


def test_an_interrupted_iterator_goes_on_where_it_was(tmp_path):
    script = """
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        trainer = os.getpid()
        def row(i):
            if i == 200 and first_time("sent"):
                eventually(lambda: os.path.exists("190"))  # later rows may be in this job
                time.sleep(0.2)
                os.kill(trainer, signal.SIGUSR1)
                time.sleep(1000)
            return i
        ds.config.set_prefetch_size(1)
        rows = one_epoch(ds.GeneratorDataset(Rows(300, row), ["x"], shuffle=False, num_parallel_workers=2))
        found = []
        try:
            for x, in rows:
                found.append([x])
                first_time(str(x))
        except KeyboardInterrupt:
            found.extend(rows)
            print([int(x) for x, in found] == list(range(300)))
    """
    assert run_script(tmp_path, script) == "True"


@METHODS
def test_batches_keep_coming_after_signals_to_the_group(tmp_path, method):
    script = f"""
        ds.config.set_multiprocessing_start_method({method!r})
        heard = []
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda number, frame: heard.append(print("handler") or number))
        data = ds.GeneratorDataset(Rows(2000, int), ["x"], shuffle=False, num_parallel_workers=2)
        rows = one_epoch(data.batch(2))
        found = []
        for batch, in rows:
            found.extend(batch.tolist())
            if len(found) in (2, 100):
                os.killpg(0, signal.SIGTERM if len(found) == 2 else signal.SIGUSR1)
        print(found == list(range(2000)), rows.stats().restarts)
    """
    assert run_script(tmp_path, script).split() == ["handler", "handler", "True", "0"]


LARGE = """
    rows = Rows(24, lambda i: np.full(1 << 19, i))
    data = ds.GeneratorDataset(rows, ["x"], shuffle=False, num_parallel_workers={workers}).batch(8)
    {limit}
    try:
        print([int(batch[-1, -1]) for batch, in data])
    except ds.DatasetError as error:
        print(error)
"""


def limited(resource, value, workers=2):
    return LARGE.format(
        workers=workers, limit=f"import resource; resource.setrlimit(resource.{resource}, [{value}] * 2)"
    )


def test_a_16_mb_dev_shm(tmp_path):
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace cannot be made here")
    assert run_script(tmp_path, LARGE.format(workers=2, limit=""), *small) == "[7, 15, 23]"


def test_no_memory_for_a_segment_falls_back_to_the_socket(tmp_path):
    assert run_script(tmp_path, limited("RLIMIT_FSIZE", 4096)) == "[7, 15, 23]"


@pytest.mark.parametrize(("descriptors", "workers"), [(5, 2), (12, 2), (32, 16)])
def test_too_few_descriptors_are_named(tmp_path, descriptors, workers):
    assert "ran out of file descriptors" in run_script(
        tmp_path, limited("RLIMIT_NOFILE", descriptors, workers)
    )


def test_32_descriptors_are_enough_for_two_workers(tmp_path):
    assert run_script(tmp_path, limited("RLIMIT_NOFILE", 32)) == "[7, 15, 23]"


def test_a_suspended_job_does_not_time_out(tmp_path):
    script = """
        ds.config.set_task_timeout(1)
        def row(i):
            print("busy")
            return eventually(lambda: os.path.exists("resumed"))
        print(first_column(ds.GeneratorDataset(Rows(1, row), ["x"], num_parallel_workers=2)))
    """
    with start_script(tmp_path, script) as trainer:
        assert trainer.stdout.readline() == "busy\n"
        os.killpg(trainer.pid, signal.SIGSTOP)
        time.sleep(1.7)
        os.killpg(trainer.pid, signal.SIGCONT)
        time.sleep(0.05)
        (tmp_path / "resumed").touch()
        assert trainer.communicate(timeout=20)[0] == "[True]\n"
