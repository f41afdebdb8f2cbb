"""A result's large arrays are born in shared memory, and the code that made them cannot tell."""

import contextlib
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import loader as ds
from tests.processes import Rows, one_epoch
from workers.executor import Options
from workers.pool.local import Pool
from workers.shm import arena

SIZE = 1 << 17
"""Of float32s: enough to be born in a segment."""

compiled = pytest.mark.skipif(arena.allocator is None, reason="needs the compiled module")
kept = []


class Calls:
    def start(self, worker_id, worker_count):
        pass

    def run(self, task, status):
        return task()


@pytest.fixture
def call():
    """Runs a function in a worker that has sent an array of `SIZE` before."""
    with contextlib.closing(Pool(Calls(), Options(1), lambda failure, task: None)) as pool:

        def call(function):
            return pool.collect([pool.submit([function])]).results[0]

        call(lambda: np.full(SIZE, -1, np.float32))
        yield call


def file_of(array):
    """The inode of the segment that an array is in, or None."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end and "memfd:batchloader" in line:
            return int(line.split()[4])
    return None


def filled(value):
    return np.full(SIZE, value, np.float32)


@compiled
@pytest.mark.parametrize("view", [lambda array: array, lambda array: array.reshape(8, -1)[:6].view(np.int32)])
def test_a_result_is_sent_in_the_memory_that_it_was_made_in(call, view):
    array, born_in = call(lambda: (made := view(np.zeros(SIZE, np.float32)), file_of(made)))
    assert born_in is not None and file_of(array) == born_in
    assert not array.any()  # The segment held -1s.


@pytest.mark.parametrize("where", ["collator", "stacking", "getitems"])
def test_a_pipeline_sends_its_batches_without_a_copy(where, monkeypatch, tmp_path):
    if where != "stacking" and arena.allocator is None:
        pytest.skip("needs the compiled module")
    place_copy, log = arena.Arena.place_copy, tmp_path / "copies"

    def logged(self, array):
        with log.open("a") as file:
            file.write(".")
        return place_copy(self, array)

    class InBulk(Rows):
        def __getitems__(self, indices):
            return [(self[index],) for index in indices]

    log.touch()
    monkeypatch.setattr(arena.Arena, "place_copy", logged)
    source = (InBulk if where == "getitems" else Rows)(64 * 20, lambda index: np.full(1024, index))
    data = ds.GeneratorDataset(source, ["a"], shuffle=False, num_parallel_workers=2)
    options = {"per_batch_map": lambda rows, info: (np.stack(rows),)} if where == "collator" else {}
    found = [batch[:, -1].tolist() for (batch,) in one_epoch(data.batch(64, **options))]
    assert found == np.arange(64 * 20).reshape(20, 64).tolist()
    assert len(log.read_text()) <= 2  # Each worker's first batch shows it the size.


@pytest.mark.parametrize(
    "make",
    [lambda: filled(0), lambda: arena.empty_result((SIZE,), np.dtype(np.float32))],
    ids=["NumPy", "ours"],
)
@pytest.mark.parametrize("part", [lambda array: array, lambda array: array[:5]], ids=["array", "view"])
def test_an_array_that_is_kept_and_its_result_cannot_change_each_other(call, make, part):
    def make_and_keep():
        array = make()
        array[:] = 1
        keep(part(array))
        return array

    result = call(make_and_keep)
    assert call(add_one_to_kept) == [2]
    assert (result == 1).all()
    result[:] = 9
    del result
    assert all((call(lambda: filled(5)) == 5).all() for _ in range(4))
    assert call(add_one_to_kept) == [3]


def keep(array):
    kept.append(array)


def add_one_to_kept():
    kept[-1] += 1
    return np.unique(kept[-1]).tolist()


def test_two_views_of_one_array_arrive_apart(call):
    first, second, transposed = call(lambda: (a := np.arange(SIZE, dtype="f4"), a[:], a.reshape(2, -1).T))
    first[:] = 0
    assert np.array_equal(second, np.arange(SIZE)) and transposed[0].tolist() == [0, SIZE // 2]


@compiled
def test_temporary_arrays_share_a_few_segments_and_kept_ones_take_only_so_many(call):
    assert call(lambda: len({file_of(filled(1) * 2 + filled(3)) for _ in range(50)})) <= 4

    def many():
        arrays = [filled(number) for number in range(40)]
        return [array[-1].item() for array in arrays], len(set(map(file_of, arrays)) - {None})

    assert call(many) == (list(range(40)), 16)


@compiled
def test_other_sizes_and_other_threads_get_ordinary_memory(call):
    def files():
        found = [file_of(np.zeros(SIZE * 4, np.float32)), file_of(np.zeros(SIZE // 4, np.float32))]
        thread = threading.Thread(target=lambda: found.append(file_of(filled(1))))
        thread.start()
        thread.join()
        return found

    assert call(files) == [None] * 3


@pytest.mark.parametrize("size", [3, SIZE * 3])
def test_an_array_can_be_resized(call, size):
    def resized():
        array = filled(7)
        array.resize(size, refcheck=False)
        return array

    assert call(resized).tolist() == ([7] * SIZE + [0] * size)[:size]


def test_an_exception_passes_through_the_freeing_of_an_array(call):
    def failing():
        try:
            return filled(1) + np.zeros(3)
        except ValueError as error:
            return str(error)

    assert "broadcast" in call(failing)


def test_a_fork_has_its_own_copy_of_each_array(call):
    def forking():
        array = filled(1)
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reading, 1)
            is_as_expected = (array == 1).all() and file_of(filled(4)) is None
            array[:] = 3
            os._exit(0 if is_as_expected else 1)
        array[:] = 2
        os.write(writing, b".")
        return os.waitpid(child, 0)[1], array

    status, array = call(forking)
    assert status == 0 and (array == 2).all()
