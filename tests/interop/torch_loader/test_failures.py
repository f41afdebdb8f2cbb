import ctypes
import itertools
import json
import pickle
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import loader as ds
from loader.torch import DataLoader
from tests.interop.torch_loader.support import (
    Shards,
    assert_same,
    die,
    outcomes,
    seeded,
    side_by_side,
    with_draws,
)
from tests.processes import (
    Rows,
    Swallowed,
    descendants,
    finish_despite_interrupt,
    first_time,
    interrupted_at_call,
    run_script,
)


def failing(bad, fail, make=int):
    return lambda row: fail() if row == bad else make(row)


def raising(error):
    def fail():
        raise error

    return fail


class NeedsArguments(Exception):
    def __init__(self, path, line):
        super().__init__(f"{path}:{line}")


class HoldsALock(LookupError):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "error",
    [
        KeyError("label"),
        RuntimeError("plain"),
        NotImplementedError(),
        FileNotFoundError(2, "No such file", "a.jpg"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        json.JSONDecodeError("bad", "{", 1),
        SyntaxError("not a PNG file"),
        NeedsArguments("a.txt", 3),
        HoldsALock(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_type_and_names_its_row(error, workers):
    first, caught, last = outcomes(DataLoader(Rows(12, failing(6, raising(error))), 4, num_workers=workers))
    assert (first.tolist(), last.tolist()) == ([0, 1, 2, 3], [8, 9, 10, 11])
    for copy in (caught, pickle.loads(pickle.dumps(caught))):
        assert isinstance(copy, type(error)) and isinstance(copy, ds.DatasetError)
        assert (copy.stage, copy.index) == ("dataset(Rows)", 6)
        assert "source row 6.\n" in "".join(traceback.format_exception_only(copy))
        assert "in fail" in str(copy) and "C++" not in str(copy) and "loader/torch" not in str(copy)
    if isinstance(error, OSError):
        assert (caught.errno, caught.filename, type(caught.__cause__)) == (2, "a.jpg", FileNotFoundError)


def test_a_type_that_cannot_be_joined_is_raised_itself_with_a_note():
    group = ExceptionGroup("several", [ValueError(1)])
    with pytest.raises(ExceptionGroup) as caught:
        list(DataLoader(Rows(3, failing(1, raising(group))), num_workers=1))
    assert "source row 1" in caught.value.__notes__[0]


def test_stop_iteration_from_a_map_style_dataset_does_not_end_the_epoch():
    with pytest.raises(ds.DatasetError, match="StopIteration"):
        list(DataLoader(Rows(3, failing(1, raising(StopIteration()))), num_workers=1))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("streamed", [False, True])
def test_iteration_goes_on_after_an_error_as_in_pytorch(streamed, workers):
    make = failing(3, raising(ValueError()))
    rows = Shards([6, 6], make) if streamed else Rows(9, make)
    side_by_side(
        lambda kind: [isinstance(x, ValueError) or x for x in outcomes(kind(rows, 2, num_workers=workers))]
    )


def only_error(loader):
    (error,) = [outcome for outcome in outcomes(loader) if isinstance(outcome, Exception)]
    return error


def test_where_errors_are_placed():
    def ragged(row):
        return np.ones(1 + (row % 100 == 3))

    error = only_error(DataLoader(Rows(6, ragged), 2, num_workers=1))
    assert (error.stage, error.indices) == ("collate_fn(default_collate)", [2, 3])
    error = only_error(DataLoader(Shards([2, 6], ragged), 2, num_workers=2))
    assert (error.stage, error.indices) == ("collate_fn(default_collate) of worker 1", [2, 3])
    error = only_error(DataLoader(Shards([6, 6], failing(103, raising(OSError()))), 2, num_workers=2))
    assert (error.stage, error.index) == ("dataset(Shards) of worker 1", 3)
    error = only_error(DataLoader({"a": 1}, 2, sampler=["a", "b"], num_workers=1))
    assert error.index == "b"
    error = only_error(DataLoader(Rows(4, failing(2, threading.Lock)), 2, num_workers=1, collate_fn=list))
    assert error.indices == [2, 3] and "pickling a result" in str(error)


@pytest.mark.parametrize("rows", [Rows(1, int), Shards([3])])
def test_an_error_in_worker_init_fn(rows):
    error = only_error(DataLoader(rows, num_workers=1, worker_init_fn=lambda _: {}["key"]))
    assert isinstance(error, KeyError) and error.stage == "worker_init_fn"


def test_a_samplers_error_follows_the_batches_before_it():
    *batches, error = outcomes(DataLoader(range(9), None, sampler=(6 // i for i in (3, 2, 0)), num_workers=2))
    assert batches == [2, 3] and isinstance(error, ZeroDivisionError) and error.stage == "sampler"


def test_what_cannot_be_sent_to_a_new_interpreter_is_named():
    rows = Rows(3, int)
    rows.handle = threading.Lock()
    with pytest.raises(ds.DatasetError, match=r"Rows\.handle, of type lock") as caught:
        iter(DataLoader(rows, num_workers=1, multiprocessing_context="spawn"))
    assert "C++" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_killed_workers_change_nothing(streamed, persistent, tmp_path, caplog):
    def run(crashes):
        def make(row):
            if (
                crashes
                and row in (0, 37, 55, 140)
                and (tmp_path / "armed").exists()
                and first_time(tmp_path / str(row))
            ):
                die()
            return with_draws(row)

        rows = Shards([70, 50], make) if streamed else Rows(150, make)
        loader = DataLoader(rows, 4, num_workers=2, generator=seeded(), persistent_workers=persistent)
        first = list(loader)
        if crashes:
            (tmp_path / "armed").touch()
        iterator = iter(loader)
        return (first, list(iterator)), iterator.stats().restarts

    (expected, _), (batches, restarts) = run(False), run(True)
    assert_same(batches, expected)
    assert restarts == 4
    assert "SIGKILL" in caplog.text and "source row 37" in caplog.text and "replay" not in caplog.text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("bad", [1, 61])
def test_a_row_that_always_crashes_is_named_after_every_batch_before_it(streamed, bad):
    make = failing(bad, lambda: ctypes.string_at(0))
    seen = outcomes(DataLoader(Shards([80], make) if streamed else Rows(80, make), 2, num_workers=1))
    error = seen[bad // 2]
    assert [batch.tolist() for batch in seen[: bad // 2]] == [[i, i + 1] for i in range(0, bad - 1, 2)]
    assert isinstance(error, RuntimeError) and error.index == bad
    assert "SIGSEGV" in str(error) and "3 tries" in str(error) and "string_at" in str(error)
    assert "C++" not in str(error)
    assert len(seen) == (bad // 2 + 1 if streamed else 40)


@pytest.mark.parametrize("checks", [True, False])
def test_a_stream_that_does_not_repeat_after_a_crash(tmp_path, caplog, checks):
    def make(row):
        if row == 50 and first_time(tmp_path / "died"):
            die()
        return time.time_ns() if row > 5 else row

    ds.config.set_check_replay(checks)
    seen = outcomes(DataLoader(Shards([60], make), num_workers=1, prefetch_factor=2))
    if checks:
        assert len(seen) < 60 and "worker 0 gave other rows in a replay" in str(seen[-1])
    else:
        assert len(seen) == 60 and caplog.text.count("other rows in a replay") == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_timeout(streamed):
    make = failing(20, lambda: time.sleep(100))
    seen = outcomes(DataLoader(Shards([30], make) if streamed else Rows(30, make), num_workers=1, timeout=1))
    assert torch.cat(seen[:20]).tolist() == list(range(20))
    assert isinstance(seen[20], RuntimeError) and "timed out" in str(seen[20]) and seen[20].index == 20


def test_timeout_covers_worker_init_fn():
    loader = DataLoader([1], num_workers=1, timeout=0.5, worker_init_fn=lambda _: time.sleep(100))
    with pytest.raises(RuntimeError, match=r"(?s)timed out.*worker_init_fn"):
        list(loader)


def test_workers_that_die_at_once_end_the_loop():
    before = descendants()
    with pytest.raises(ds.DatasetError, match="keep dying") as caught:
        list(DataLoader([1], num_workers=1, worker_init_fn=lambda _: die()))
    assert "C++" not in "".join(traceback.format_exception(caught.value))
    assert set(descendants()) <= set(before)


@pytest.mark.parametrize("streamed", [False, True])
def test_an_interrupted_iterator_goes_on(tmp_path, streamed):
    def make(row):
        if row == 2 and first_time(tmp_path / "interrupted"):
            raise KeyboardInterrupt
        return row

    iterator, seen = iter(DataLoader(Shards([5], make) if streamed else Rows(5, make), None)), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(iterator)
    assert seen + list(iterator) == [0, 1, 2, 3, 4]


def test_an_interrupted_sampler_that_cannot_start_over_is_refused():
    rows = Rows(5, failing(0, raising(KeyboardInterrupt())))
    iterator = iter(DataLoader(rows, None, sampler=iter(range(5))))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    with pytest.raises(ds.DatasetError, match="sampler gave other rows"):
        next(iterator)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("streamed", [False, True])
def test_an_interrupt_at_each_call_of_a_step(streamed, workers):
    def start():
        rows = Shards([6, 4], with_draws) if streamed else Rows(8, with_draws)
        iterator = iter(DataLoader(rows, 2, not streamed, num_workers=workers, generator=seeded()))
        return iterator, [next(iterator)]

    iterator, expected = start()
    expected += iterator
    for number in itertools.count(0, 13):
        iterator, seen = start()
        try:
            interrupted_at_call(number, iterator.__next__)
            break
        except KeyboardInterrupt:
            assert_same(seen + list(iterator), expected)
        except Swallowed as swallowed:
            assert_same([*seen, swallowed.result, *iterator], expected)
    assert number


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_does_not_turn_a_fatal_error_into_the_end_of_the_epoch():
    def fail():
        with pytest.raises(ds.DatasetError, match="interrupted in its first batch"):
            next(iterator)

    for number in itertools.count():
        iterator = iter(DataLoader(Shards([5], failing(0, raising(KeyboardInterrupt()))), None))
        with pytest.raises(KeyboardInterrupt):
            next(iterator)
        if not finish_despite_interrupt(number, fail):
            break
        assert list(iterator) == []
    assert number > 10


@pytest.mark.parametrize("rows", [range(400), Shards([100, 100, 100, 100])])
def test_threads_that_share_an_iterator_get_each_batch_once(rows):
    iterator = iter(DataLoader(rows, None, num_workers=4))
    with ThreadPoolExecutor(3) as threads:
        assert sorted(row for part in threads.map(list, [iterator] * 3) for row in part) == list(range(400))


def test_a_file_that_the_dataset_opened_has_an_offset_in_each_worker(tmp_path):
    def read(index):
        file.seek(index)
        time.sleep(0.003)
        return file.read(1)[0]

    (tmp_path / "rows").write_bytes(bytes(range(40)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:
        assert list(DataLoader(Rows(40, read), None, num_workers=2)) == list(range(40))


def test_only_a_start_method_that_the_program_chose_is_obeyed(tmp_path):
    script = """
        import multiprocessing
        import tqdm
        from loader.torch import DataLoader

        def is_forked():
            return next(iter(DataLoader(Rows(1, lambda i: hasattr(sys, "inherited")), None, num_workers=1)))

        sys.inherited = True
        multiprocessing.set_start_method("forkserver" if sys.version_info < (3, 14) else "spawn")
        print(is_forked())

        # As on Python 3.14.
        multiprocessing.set_start_method(None, force=True)
        multiprocessing.context._default_context._default_context = multiprocessing.get_context("forkserver")
        multiprocessing.get_all_start_methods = lambda: ["forkserver", "fork", "spawn"]
        tqdm.tqdm(disable=True)
        print(multiprocessing.get_start_method(allow_none=True), is_forked())
    """
    assert run_script(tmp_path, script).split() == ["False", "forkserver", "True"]
