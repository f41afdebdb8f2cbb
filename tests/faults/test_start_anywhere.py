import contextlib
import multiprocessing
import os
import sqlite3
import threading

import h5py
import numpy as np
import pytest

import loader as ds
from tests.processes import Rows, first_column, one_epoch, run_script

METHODS = pytest.mark.parametrize("method", ["fork", "spawn"])


def source(make=int, length=20):
    return ds.GeneratorDataset(Rows(length, make), ["x"], shuffle=False, num_parallel_workers=2)


def test_spawn_with_an_unguarded_script_its_classes_lambdas_and_closures(tmp_path):
    script = """
        import multiprocessing
        print("main ran")
        class Note:
            pass
        class Mine(Exception):
            pass
        class Squares:
            def __len__(self):
                return 4
            def __getitem__(self, i):
                if i == 3:
                    raise Mine
                return i * i, {"note": Note()}
        def adder(n):
            return lambda x: x + n
        ds.config.set_multiprocessing_start_method("spawn")
        data = ds.GeneratorDataset(Squares(), ["x", "meta"], shuffle=False, num_parallel_workers=2)
        try:
            for x, meta in data.map(adder(1)):
                print(x, isinstance(meta["note"], Note))
        except ds.DatasetError as error:
            print(isinstance(error.__cause__, Mine), multiprocessing.get_start_method(allow_none=True))
    """
    assert run_script(tmp_path, script).splitlines() == [
        "main ran",
        "1 True",
        "2 True",
        "5 True",
        "True None",
    ]


def test_what_cannot_be_pickled_is_named():
    class Reader:
        def __init__(self):
            self.state = {"size": 3, "guard": threading.Lock()}

        def __call__(self, x):
            return x

    lock = threading.Lock()
    ds.config.set_multiprocessing_start_method("spawn")
    with pytest.raises(ds.DatasetError, match=r"map\(Reader\).*Reader\.state\['guard'\]"):
        list(source().map(Reader()))
    with pytest.raises(ds.DatasetError, match=r"source\(GeneratorDataset\).*Rows\.make's variable lock"):
        list(source(lambda i: lock.locked()))


def test_spawn_does_not_pickle_what_stays_in_the_trainer():
    ds.config.set_multiprocessing_start_method("spawn")
    data = ds.GeneratorDataset((n for n in range(5)), ["x"]).map(lambda x: -x, python_multiprocessing=True)
    assert first_column(data) == [0, -1, -2, -3, -4]


@METHODS
def test_inside_a_daemon_process_that_ends_with_a_live_iterator(method):
    def train(results):
        ds.config.set_multiprocessing_start_method(method)
        train.left_open = iter(source())
        next(train.left_open)
        results.send(first_column(source()))

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=train, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    assert ours.recv() == list(range(20))
    process.join()
    assert process.exitcode == 0


def test_from_a_thread_that_later_ends():
    rows = one_epoch(source(length=2000))
    starter = threading.Thread(target=next, args=(rows,))
    starter.start()
    starter.join()
    assert [int(x) for (x,) in rows] == list(range(1, 2000)) and rows.stats().restarts == 0


def test_inside_a_worker_of_another_loader():
    def inner_sum(n):
        return np.sum([batch for (batch,) in source(lambda i: np.full(5000, n), 4).batch(2)], axis=(0, 1))

    assert [row[0] for row in first_column(source(inner_sum, 6))] == [4 * n for n in range(6)]


def test_several_iterators_at_once_and_closed_in_any_order():
    data = source(lambda i: np.full(5000, i), 300)
    iterators = [one_epoch(data) for _ in range(3)]
    held = [[next(iterator)[0] for iterator in iterators] for _ in range(100)]
    iterators.pop(0).close()
    held += [[x for (x,) in pair] for pair in zip(*iterators, strict=True)]
    assert [np.unique(rows).tolist() for rows in held] == [[n] for n in range(300)]


def test_a_fork_of_the_trainer_goes_on_with_an_iterator_by_itself():
    rows = one_epoch(source(length=500))
    next(rows)
    if (pid := os.fork()) == 0:
        os._exit(0 if [int(x) for (x,) in rows] == list(range(1, 500)) else 1)
    assert [int(x) for (x,) in rows] == list(range(1, 500))
    assert os.waitpid(pid, 0)[1] == 0


def test_a_fork_that_drops_its_iterator_leaves_the_parents_batches_alone():
    rows, found = one_epoch(source(lambda i: np.full(20_000, i), 400)), []
    for (row,) in rows:
        found.append(np.unique(row).tolist())
        if len(found) % 50 == 0:
            if (pid := os.fork()) == 0:
                rows.close()
                os._exit(0)
            os.waitpid(pid, 0)
    assert found == [[n] for n in range(400)]


def test_multiprocessing_objects_work_in_workers():
    context = multiprocessing.get_context("fork")  # the others start a resource tracker, which stays
    count, queue = context.Value("i"), context.Queue()

    def note(index):
        with count.get_lock():
            count.value += 1
        queue.put(index)
        return index

    assert first_column(source(note)) == sorted(queue.get(timeout=10) for _ in range(20))
    assert count.value == 20


def test_after_the_trainer_has_used_openmp_blas_and_opencv(tmp_path):
    script = """
        import cv2, threadpoolctl
        from sklearn.cluster import KMeans
        def work(i):
            KMeans(2, n_init=1).fit(np.random.rand(2000, 8))
            cv2.GaussianBlur(np.ones((900, 900), np.uint8), (9, 9), 0)
            np.ones((300, 300)) @ np.ones((300, 300))
            pools = threadpoolctl.threadpool_info()
            return max([cv2.getNumThreads(), *(pool["num_threads"] for pool in pools)])
        cv2.setNumThreads(4)
        before = work(0)
        print(first_column(ds.GeneratorDataset(Rows(4, work), ["x"], num_parallel_workers=2)))
        print(work(0) == before)
    """
    assert run_script(tmp_path, script) == "[1, 1, 1, 1]\nTrue"


def test_a_thread_that_was_just_joined_is_gone_before_the_fork(tmp_path):
    script = """
        import cv2, os, threading
        # On one core the joining thread tends to run on while the other has yet to free OpenCV's state.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        def work(i):
            return cv2.resize(np.ones((9, 9), np.uint8), (20, 20)).sum()
        lingered = []
        os.register_at_fork(before=lambda: lingered.append(os.path.exists(f"/proc/self/task/{last}")))
        for _ in range(30):
            data = ds.GeneratorDataset(Rows(4, work), ["x"], num_parallel_workers=2)
            thread = threading.Thread(target=work, args=[0])
            thread.start()
            last = thread.native_id
            thread.join()
            assert first_column(data) == [400] * 4
        print(len(lingered), sum(lingered))
    """
    assert run_script(tmp_path, script) == "30 0"


def test_a_native_thread_that_never_rests_does_not_hold_up_the_fork(tmp_path):
    script = """
        import ctypes
        from workers.fork import thread_states
        thread_states._LONGEST_WAIT_SECONDS = float("inf")
        libc, lock, thread = ctypes.CDLL(None), ctypes.byref(ctypes.c_int()), ctypes.c_ulong()
        libc.pthread_spin_init(lock, 0)
        libc.pthread_spin_lock(lock)
        assert libc.pthread_create(ctypes.byref(thread), None, libc.pthread_spin_lock, lock) == 0
        print(first_column(ds.GeneratorDataset(Rows(3, int), ["x"], shuffle=False, num_parallel_workers=2)))
        libc.pthread_spin_unlock(lock)
    """
    assert run_script(tmp_path, script) == "[0, 1, 2]"


@METHODS
def test_handles_opened_by_the_set_up_hook(tmp_path, method):
    with h5py.File(tmp_path / "images.h5", "w") as file:
        file["images"] = np.arange(60).reshape(20, 3)
    with contextlib.closing(sqlite3.connect(tmp_path / "labels.db")) as database, database:
        database.execute("CREATE TABLE labels (id, name)")
        database.executemany("INSERT INTO labels VALUES (?, ?)", [(n, f"row {n}") for n in range(20)])

    class Files:
        def open(self, worker_id):
            self.images = h5py.File(tmp_path / "images.h5")["images"]
            self.labels = sqlite3.connect(tmp_path / "labels.db")
            self.opened_by = worker_id

        def __len__(self):
            return 20

        def __getitem__(self, index):
            assert ds.get_worker_info() == ds.WorkerInfo(self.opened_by, 2)
            (name,) = self.labels.execute("SELECT name FROM labels WHERE id = ?", [index]).fetchone()
            return self.images[index], name

    files = Files()
    ds.config.set_multiprocessing_start_method(method)
    ds.config.set_worker_init_fn(files.open)
    rows = one_epoch(ds.GeneratorDataset(files, ["image", "name"], shuffle=False, num_parallel_workers=2))
    assert [(int(image[0]), str(name)) for image, name in rows] == [(3 * n, f"row {n}") for n in range(20)]
    assert ds.get_worker_info() is None and not vars(files)


def test_an_error_arrives_after_another_library_has_taken_over_the_pickling_of_exceptions(tmp_path):
    script = """
        import tblib.pickling_support, threading
        tblib.pickling_support.install()  # as importing TensorFlow does
        def row(i):
            raise LookupError("no such page", threading.Lock())
        try:
            list(ds.GeneratorDataset(Rows(1, row), ["x"], num_parallel_workers=2))
        except ds.DatasetError as error:
            print(error.index, "no such page" in str(error))
    """
    assert run_script(tmp_path, script) == "0 True"
