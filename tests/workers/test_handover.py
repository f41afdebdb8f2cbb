"""What a spawned worker maps again. Loading in this process takes the same steps, and sees the same."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import pickle
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from tests.processes import Rows, descriptors, first_column, first_time, run_script
from workers.shm import handover, mappings

VALUES = np.arange(60_000).reshape(200, 100, 3)
SMALL = 2000
"""Bytes that a pickle of no data stays below."""


@pytest.fixture
def path(tmp_path):
    np.save(path := tmp_path / "a name\nwith gaps.npy", VALUES)
    return path


def handed_over(value):
    pickled = handover.dumps(value)
    assert len(pickled) < SMALL
    return pickle.loads(pickled)


def steps(size):
    return st.one_of(st.integers(0, size - 1), st.slices(size))


@given(st.tuples(st.slices(200), steps(100), steps(3)), st.booleans(), st.booleans())
def test_any_view_of_a_mapped_file_is_mapped_again(tmp_path_factory, index, transposed, plain):
    if not (path := tmp_path_factory.getbasetemp() / "views.npy").exists():
        np.save(path, VALUES)
    view = np.load(path, "r")[index]
    view = np.asarray(view) if plain else view
    view = view.T if transposed else view
    found = handed_over(view)
    np.testing.assert_array_equal(found, view, strict=True)
    if view.size:
        assert (type(found), found.strides, found.flags.writeable) == (type(view), view.strides, False)


@pytest.mark.parametrize("offset", [0, 8, mmap.ALLOCATIONGRANULARITY, 3 * mmap.ALLOCATIONGRANULARITY + 24])
@pytest.mark.parametrize("order", "CF")
def test_offsets_and_attributes(path, offset, order):
    array = np.memmap(path, np.int64, "r", offset, (100, 50), order)
    found = handed_over(array)
    np.testing.assert_array_equal(found, array)
    assert (found.filename, found.offset, found.mode) == (array.filename, offset, "r")
    assert type(found[3:]) is np.memmap


def test_other_kinds_of_view(path):
    flat = np.load(path, "r").reshape(-1)
    with open(path, "rb") as file:
        raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    raw.madvise(mmap.MADV_RANDOM, 4 * mmap.PAGESIZE, 4 * mmap.PAGESIZE)
    for view in (
        np.frombuffer(raw, np.uint8, offset=3),
        flat.view([("a", "<i4"), ("b", ">i4")]),
        np.broadcast_to(flat[:1000], (5, 1000)),
        np.lib.stride_tricks.sliding_window_view(flat, 7),
        flat[5:6].reshape(()),
    ):
        found = handed_over(view)
        assert type(found) is type(view)
        np.testing.assert_array_equal(found, view, strict=True)


def test_views_of_one_file_share_one_mapping(path):
    rows = list(np.load(path, "r"))
    pickled = handover.dumps(rows)
    before = descriptors()
    found = pickle.loads(pickled)
    assert len(descriptors() - before) <= 1 and len(pickled) < VALUES.nbytes / 10
    np.testing.assert_array_equal(found, VALUES)


@pytest.mark.parametrize("mode", ["r+", "w+"])
def test_writes_are_shared_and_the_file_is_not_emptied(path, mode):
    array = np.memmap(path, np.int64, mode, shape=5000)
    array[:2] = 1, 2
    found = handed_over(array)
    array[2], found[3] = 3, 4
    found.flush()
    assert array[:4].tolist() == found[:4].tolist() == [1, 2, 3, 4]
    array.flags.writeable = False
    assert not handed_over(array).flags.writeable


def test_copy_on_write_stays_private_and_keeps_what_was_written(path):
    array = np.load(path, "c")
    assert array.sum() == VALUES.sum()
    handed_over(array)[0] = -1
    np.testing.assert_array_equal(array, VALUES)
    array[150] = -2
    np.testing.assert_array_equal(pickle.loads(handover.dumps(array)), array)
    np.testing.assert_array_equal(np.load(path), VALUES)


def remove(path):
    path.unlink()


def rename(path):
    path.rename(path.with_name("elsewhere"))


def replace(path):
    np.save(path.with_name("new.npy"), -VALUES)
    path.with_name("new.npy").replace(path)


@pytest.mark.parametrize("early", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("change", [remove, rename, replace])
def test_the_file_that_was_mapped_is_the_one_that_is_mapped_again(path, change, early):
    array = np.load(path, "r")
    pickled = None if early else handover.dumps(array)
    change(path)
    np.testing.assert_array_equal(handed_over(array) if early else pickle.loads(pickled), VALUES)


def test_two_removed_files_of_one_name_stay_apart(path):
    first = np.load(path, "r")
    replace(path)
    second = np.load(path, "r")
    remove(path)
    np.testing.assert_array_equal(handed_over([first, second]), [VALUES, -VALUES])


def test_the_pickle_keeps_a_file_that_the_handler_lets_go_of(path):
    handler = {"array": np.load(path, "r")}
    pickled = handover.dumps(handler)
    sent = pickle.loads(pickle.dumps(pickled))
    handler.clear()
    replace(path)
    assert type(sent) is bytes
    np.testing.assert_array_equal(pickle.loads(sent)["array"], VALUES)
    del pickled
    gc.collect()
    with pytest.raises(OSError, match=r"gaps\.npy cannot be mapped in a worker"):
        pickle.loads(sent)


def test_a_file_that_has_shrunk_is_an_error(path):
    pickled = handover.dumps(np.load(path, "r"))
    os.truncate(path, 1000)
    with pytest.raises(OSError, match=r"gaps\.npy has shrunk"):
        pickle.loads(pickled)


def test_what_no_file_holds_is_copied(path):
    array = np.load(path, "r")
    values = [
        VALUES[::2],
        array.copy(),
        array[[3, 1]],
        array[:0],
        np.frombuffer(mmap.mmap(-1, 64), np.uint8),
        np.frombuffer(b"abc", np.uint8),
        np.ma.masked_equal(array, 7, copy=False),
    ]
    pickled = bytes(handover.dumps([*values, lambda: 5]))
    os.truncate(path, 0)
    *found, function = pickle.loads(pickled)
    for copy, value in zip(found[:-1], values[:-1], strict=True):
        np.testing.assert_array_equal(copy, value, strict=True)
    assert found[-1].sum() == VALUES.sum() - 7 and function() == 5


def test_without_proc_an_array_is_copied(path, monkeypatch):
    monkeypatch.setattr(mappings, "_lines_of", lambda name: [])
    pickled = handover.dumps(np.load(path, "r"))
    np.testing.assert_array_equal(pickle.loads(pickled), VALUES)
    assert len(pickled) > VALUES.nbytes


def test_raw_multiprocessing_values_stay_shared():
    value, array = multiprocessing.RawValue("d", 1.5), multiprocessing.Array("i", 5000, lock=False)
    grid = multiprocessing.RawArray(ctypes.c_int * 2, 3)
    found = handed_over([value, array, np.frombuffer(array, np.int32), grid, ctypes.c_int(4)])
    value.value, array[4999], grid[2][1] = 2.5, 7, 8
    assert [found[0].value, found[1][4999], found[2][4999], found[3][2][1]] == [2.5, 7, 7, 8]
    assert found[4].value == 4


def test_a_lock_made_for_fork_is_refused_with_the_cure():
    with pytest.raises(RuntimeError, match=r'get_context\("spawn"\), or pass lock=False'):
        handover.dumps(multiprocessing.get_context("fork").Value("i", 0))


def test_spawned_workers_count_under_a_values_lock(tmp_path):
    # In a script, since multiprocessing starts a process that tracks its locks until the program ends.
    script = """
        import multiprocessing

        count = multiprocessing.get_context("spawn").Value("i", 0)

        def counted(index):
            with count.get_lock():
                seen = count.value
                time.sleep(0.001)
                count.value = seen + 1
            return index

        ds.config.set_multiprocessing_start_method("spawn")
        first_column(ds.GeneratorDataset(Rows(100, counted), "x", num_parallel_workers=2))
        print(count.value, "torch" in sys.modules)
    """
    assert run_script(tmp_path, script) == "100 False"


def test_spawned_workers_and_their_replacements_map_the_trainers_file(path, tmp_path):
    array = np.load(path, "r+")[::-1, 0, 0]
    killed = tmp_path / "killed"

    def read(index):
        if index == 150 and first_time(killed):
            os.kill(os.getpid(), signal.SIGKILL)
        return array[index]

    ds.config.set_multiprocessing_start_method("spawn")
    rows = ds.GeneratorDataset(Rows(200, read), "x", shuffle=False, num_parallel_workers=2)
    # The filter keeps the workers from running ahead into the next epoch.
    with rows.filter(lambda x: True).create_tuple_iterator(num_epochs=2) as iterator:
        replace(path)
        assert [int(x) for (x,) in iterator] == VALUES[::-1, 0, 0].tolist()
        assert iterator.stats().restarts == 1
        array[:] = 5
        assert [int(x) for (x,) in iterator] == [5] * 200


def test_slices_of_a_mapped_file_are_not_copied_for_spawned_workers(path):
    ds.config.set_multiprocessing_start_method("spawn")
    data = ds.NumpySlicesDataset({"x": np.load(path, "r")}, shuffle=False, num_parallel_workers=2)

    def is_mapped(x):
        with open("/proc/self/maps") as maps:
            return np.array([x[0, 0], "gaps.npy" in maps.read()])

    assert first_column(data.take(3).map(is_mapped)) == [[0, 1], [300, 1], [600, 1]]
