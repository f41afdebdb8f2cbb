"""Workers and schedulers that are killed, crash, hang or leak."""

import ctypes
import logging
import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import loader as ds
from tests.faults import soak_kills
from tests.processes import Rows, descendants, eventually, first_column, first_time, is_alive, one_epoch
from workers.pool import messages


def source(make, workers=2, length=64):
    return ds.GeneratorDataset(Rows(length, make), ["x"], shuffle=False, num_parallel_workers=workers)


def noisy(dataset):
    ds.config.set_seed(1)
    return dataset.map(lambda x: x + np.random.rand(5000)).batch(4)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def segfault():
    ctypes.string_at(1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_killed_worker_leaves_the_stream_as_it_was(tmp_path, caplog, method):
    expected = first_column(noisy(source(int)))
    ds.config.set_multiprocessing_start_method(method)
    batches = one_epoch(noisy(source(lambda i: die() if i == 21 and first_time(tmp_path / "x") else i)))
    assert [batch.tolist() for (batch,) in batches] == expected
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "SIGKILL" in record.message and "row 21" in record.message
    assert batches.stats().restarts == 1


def begins_results(data):
    """Whether a write is a whole message, after its length, with a job's results."""
    is_whole = int.from_bytes(data[:8], sys.byteorder) == len(data) - 8
    return is_whole and isinstance(messages.decode(data[8:]), messages.Results)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_worker_killed_in_the_middle_of_a_write(tmp_path, monkeypatch, caplog, shared_memory):
    expected = first_column(noisy(source(int)))
    send = socket.socket.send

    def send_half_and_die(self, data, flags):
        if begins_results(data) and first_time(tmp_path / "x"):
            self.sendall(data[: len(data) // 2])
            die()
        return send(self, data, flags)

    monkeypatch.setattr(socket.socket, "send", send_half_and_die)
    ds.config.set_enable_shared_mem(shared_memory)
    assert first_column(noisy(source(int))) == expected
    assert len(caplog.records) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_a_killed_scheduler_is_restarted(caplog, streamed):
    rows = (
        ds.GeneratorDataset(lambda: (np.full(5000, i) for i in range(400)), ["x"])
        if streamed
        else source(int, 2, 400)
    )
    data = noisy(rows.map(np.positive, python_multiprocessing=True))
    expected, found = first_column(data), []
    for number, (batch,) in enumerate(one_epoch(data)):
        found.append(batch)
        if number == 3:
            old = descendants()
            psutil.Process().children()[-1].kill()
    assert [batch.tolist() for batch in found] == expected
    assert ["scheduler" in record.message for record in caplog.records] == [True]
    assert eventually(lambda: not any(map(is_alive, old)))


@pytest.mark.parametrize(
    ("crash", "words"),
    [
        (segfault, "SIGSEGV"),
        (os.abort, "SIGABRT"),
        (lambda: os._exit(7), "exited with code 7"),
        (die, "SIGKILL"),
    ],
)
def test_a_row_that_always_crashes_is_named(tmp_path, crash, words):
    def decode(x):
        if x == 22:
            with open(tmp_path / "tries", "a") as tries:
                tries.write(".")
            crash()
        return x

    found = []
    with pytest.raises(ds.DatasetError, match=words) as caught:
        found.extend(one_epoch(source(int).map(decode).batch(4)))
    assert len(found) == 5 and (caught.value.stage, caught.value.index) == ("map(decode)", 22)
    assert ("in decode" in str(caught.value)) == (words in ("SIGSEGV", "SIGABRT"))
    assert 2 <= len((tmp_path / "tries").read_text()) <= 5
    assert not descendants()


def test_a_collator_that_always_crashes_names_its_batch():
    data = source(int).batch(4, per_batch_map=lambda rows, info: segfault() if rows[0] == 8 else rows)
    with pytest.raises(ds.DatasetError, match="SIGSEGV") as caught:
        list(data)
    assert caught.value.indices == [8, 9, 10, 11] and caught.value.stage.startswith("batch")


@pytest.mark.parametrize(
    ("hook", "words"), [(lambda _: segfault(), "keep dying"), (lambda _: 1 / 0, "ZeroDivision")]
)
def test_workers_that_cannot_start(hook, words):
    ds.config.set_worker_init_fn(hook)
    with pytest.raises(ds.DatasetError, match=words):
        list(source(int))


def hang_on_9(release):
    def fetch(index):
        if index == 9:
            release()
        return index

    return fetch


@pytest.fixture
def forever():
    event = threading.Event()
    yield event.wait
    event.set()


@pytest.mark.parametrize("place", ["workers", "thread", "threads", "generator"])
def test_a_row_that_hangs_times_out(place, forever):
    ds.config.set_task_timeout(0.5)
    fetch = hang_on_9(forever)
    data = {
        "workers": source(fetch),
        "thread": source(fetch, 1),
        "threads": source(int, 1).map(fetch, num_parallel_workers=2, python_multiprocessing=False),
        "generator": ds.GeneratorDataset(lambda: map(fetch, range(20)), ["x"]),
    }[place]
    found = []
    with pytest.raises(ds.DatasetError, match="timed out") as caught:
        found.extend(one_epoch(data.batch(4)))
    assert len(found) == 2 and caught.value.index == 9 and "in fetch" in str(caught.value)


def test_a_hang_in_c_code_that_holds_the_interpreter_times_out():
    ds.config.set_task_timeout(0.5)
    with pytest.raises(ds.DatasetError, match="in fetch"):
        list(source(hang_on_9(lambda: sum(range(10**12)))))


def test_waiting_for_a_slow_trainer_is_no_timeout():
    ds.config.set_task_timeout(0.5)
    ds.config.set_enable_shared_mem(False)  # so that the workers block on a full socket
    batches = one_epoch(source(lambda i: np.zeros(100_000)))
    next(batches)
    time.sleep(2)
    assert len(list(batches)) == 63 and not batches.stats().restarts


def test_a_worker_that_freezes_while_it_sends_is_replaced(tmp_path, monkeypatch, caplog):
    send = socket.socket.send

    def freeze_once(self, data, flags):
        if begins_results(data) and first_time(tmp_path / "frozen"):
            sum(range(10**12))  # keeps the interpreter lock, and no signal ends it
        return send(self, data, flags)

    monkeypatch.setattr(socket.socket, "send", freeze_once)
    ds.config.set_task_timeout(0.5)
    assert first_column(source(int)) == list(range(64))
    assert "was unresponsive" in caplog.text


@pytest.mark.parametrize("workers", [1, 2])
def test_without_a_timeout_a_slow_row_is_warned_of(tmp_path, caplog, workers):
    class Releases(logging.Handler):
        def emit(self, record):
            (tmp_path / "warned").touch()

    ds.config.set_multiprocessing_timeout_interval(1)
    logging.getLogger("loader").addHandler(handler := Releases())
    try:
        data = source(hang_on_9(lambda: eventually((tmp_path / "warned").exists)), workers)
        assert first_column(data) == list(range(64))
    finally:
        logging.getLogger("loader").removeHandler(handler)
    (record,) = caplog.records
    assert "row 9" in record.message and "source(" in record.message and "in fetch" in record.message


def test_a_leaking_worker_is_recycled_between_tasks(caplog):
    leak = []

    def leaky(index):
        leak.append(np.ones(1 << 20))
        return np.array([index, len(leak)])

    ds.config.set_worker_memory_limit(30 << 20)
    rows = np.array(first_column(source(leaky)))
    assert rows[:, 0].tolist() == list(range(64)) and rows[:, 1].max() < 16
    assert not caplog.records


def test_a_short_soak():
    report = soak_kills.run(kills=30, seed=0)
    assert report.problems() == []
