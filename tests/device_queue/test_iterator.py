"""Order, epochs, errors and state. The device is a stand-in; tests/interop has the real ones."""

import json
import sys
import weakref

import numpy as np
import pytest

import loader as ds
from loader.device_queue import iterator
from tests.held_batches import numbered_batches


class OnDevice(np.ndarray):
    pass


@pytest.fixture
def sent(monkeypatch):
    """The arrays that have been sent. The test may put an exception in `failures`, by the send's number."""

    class Sent(list):
        failures = None

    def send(array, waits):
        log.append(array.copy())
        if failure := log.failures.pop(len(log), None):
            raise failure
        return array.copy().view(OnDevice)

    log = Sent()
    log.failures = {}
    monkeypatch.setattr(iterator, "sender_for", lambda device: send)
    return log


def numbers(count=6, shuffle=False):
    return ds.NumpySlicesDataset({"n": np.arange(count)}, shuffle=shuffle)


def values(batches):
    return [batch[0].tolist() for batch in batches]


@pytest.mark.parametrize("prefetch", [0, 1, 2, 50])
def test_epochs_are_those_of_a_plain_iterator(sent, prefetch):
    ds.config.set_seed(3)
    dataset = numbers(20, shuffle=True).map(lambda n: n * 2, num_parallel_workers=2).batch(3)
    with dataset.create_tuple_iterator() as plain, dataset.to_device("it", prefetch) as queued:
        for _ in range(3):
            assert values(queued) == values(plain)
        assert (queued.stats().steps, queued.stats().rows, queued.stats().workers) == (21, 60, 2)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_it_is_prefetch_batches_ahead_but_never_in_the_next_epoch(sent, prefetch):
    for step, _ in enumerate(numbers().to_device("it", prefetch), 1):
        assert len(sent) == min(6, step + prefetch)
    assert len(sent) == 6


def test_a_loop_after_a_break_goes_on_and_an_epoch_too_many_is_an_error(sent):
    batches = numbers().to_device("it", num_epochs=1)
    assert values([next(batches)]) + values(batches) == list(range(6))
    with pytest.raises(ds.DatasetError, match="num_epochs=1"):
        next(batches)


def test_strings_and_named_columns_stay_on_the_host(sent):
    row = (np.ones(2), "name", b"raw", 7, {"mask": np.ones(2), "path": "a.png", "size": 3, "note": None})
    dataset = ds.GeneratorDataset(lambda: iter([row]), ["x", "text", "data", "id", "extra"])
    (batch,) = dataset.to_device("it", host_columns="id", as_dict=True)
    extra = batch.pop("extra")
    on_device = [name for name, value in (batch | extra).items() if isinstance(value, OnDevice)]
    assert on_device == ["x", "mask", "size"]
    assert (batch["text"], batch["data"], batch["id"], extra["path"]) == ("name", b"raw", 7, "a.png")
    (batch,) = dataset.to_device("it", host_columns=["extra"])
    assert type(batch[4]["mask"]) is np.ndarray


def test_an_error_comes_after_every_earlier_batch(sent):
    batches = numbers().map(lambda n: 12 // (3 - int(n))).to_device("it", prefetch=5)
    assert values(next(batches) for _ in range(3)) == [4, 6, 12]
    with pytest.raises(ds.DatasetError, match="ZeroDivisionError") as caught:
        next(batches)
    assert caught.value.index == 3
    with pytest.raises(ds.DatasetError, match="ZeroDivisionError"):
        list(batches)
    assert batches.state_dict()["position"] == 3


def test_an_error_of_the_device_names_the_column_and_loses_nothing(sent):
    sent.failures[3] = RuntimeError("out of memory")
    batches = numbers().to_device("it")
    assert values([next(batches), next(batches)]) == [0, 1]
    with pytest.raises(ds.DatasetError, match=r"Column 'n' cannot go to the device.*out of memory") as caught:
        next(batches)
    assert caught.value.stage == "to_device" and str(caught.value.__cause__) == "out of memory"
    assert list(batches) == []
    batches.load_state_dict(batches.state_dict())
    assert values(batches) == [2, 3, 4, 5]


def test_an_interrupt_loses_no_batch(sent):
    sent.failures[4] = KeyboardInterrupt()
    batches = numbers().to_device("it")
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert values(batches) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_state_counts_what_was_consumed_at_every_step(sent, streamed):
    ds.config.set_seed(1)
    dataset = numbers(8, shuffle=True)
    dataset = (dataset.filter(lambda n: n != 2) if streamed else dataset).batch(2)
    plain, queued = dataset.create_tuple_iterator(), dataset.to_device("it", 3)
    for _ in range(11):
        state = json.loads(json.dumps(queued.state_dict()))
        assert state == plain.state_dict()
        resumed = dataset.to_device("it")
        resumed.load_state_dict(state)
        expected, *found = (next(batches, [None])[0] for batches in (plain, queued, resumed))
        assert all(np.array_equal(batch, expected) for batch in found)


def test_close_keeps_the_state_and_loading_or_reset_drops_what_waits(sent):
    batches = numbers().to_device("it")
    next(batches)
    state = batches.state_dict()
    batches.close()
    assert list(batches) == [] and batches.state_dict() == state
    batches.load_state_dict(state)
    assert values([next(batches)]) == [1]
    with pytest.raises(ValueError, match="damaged"):
        batches.load_state_dict({})
    assert values([next(batches)]) == [2]
    batches.reset()
    assert values(batches) == list(range(6))


@pytest.mark.parametrize("steps", [2, 4])
def test_a_dropped_iterator_ends_without_the_garbage_collector(sent, steps):
    batches = numbered_batches(3).to_device("it")
    for _ in range(steps):
        next(batches, None)
    reference = weakref.ref(batches)
    del batches
    assert reference() is None


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"prefetch": -1}, ValueError, "prefetch"),
        ({"prefetch": 1.5}, TypeError, "prefetch"),
        ({"as_dict": 1}, TypeError, "as_dict"),
        ({"host_columns": ["m"]}, ValueError, r"\['m'\], but the columns are \['n'\]"),
        ({"host_columns": 3}, TypeError, "host_columns"),
        ({"device": None}, TypeError, "a torch device or its name, or a JAX device"),
        ({"device": True}, TypeError, "device"),
        ({"device": "cuda"}, ImportError, "'torch' extra"),
    ],
)
def test_bad_arguments(monkeypatch, arguments, kind, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(kind, match=message):
        numbers().to_device(**{"device": "cpu", **arguments})
