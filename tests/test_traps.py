"""One warning for a program that runs but is most likely wrong, and none for a correct one."""

import time

import pytest

import loader as ds
from loader._execution import traps


def sharded(**options):
    return ds.GeneratorDataset(range(40), ["x"], num_shards=2, shard_id=0, **options).batch(4)


@pytest.mark.parametrize("build", [sharded, lambda: ds.GeneratorDataset(range(40), ["x"]).shard(2, 0)])
def test_a_sharded_shuffle_that_repeats_is_warned_of_once(caplog, build):
    data = build()
    for _ in range(4):
        list(data.create_tuple_iterator(num_epochs=1))
    (message,) = caplog.messages
    assert "same order" in message and "set_epoch" in message


def test_epochs_that_differ_or_need_not_are_silent(caplog):
    looped, told, in_order, peeked, resumed = (
        sharded(),
        sharded(),
        sharded(shuffle=False),
        sharded(),
        sharded(),
    )
    batches = resumed.create_tuple_iterator()
    for epoch in range(3):
        told.set_epoch(epoch)
        list(looped), list(told.create_dict_iterator(1)), list(in_order.create_dict_iterator(1))
        next(peeked.create_dict_iterator())
        list(batches)
        state, batches = batches.state_dict(), resumed.create_tuple_iterator()
        batches.load_state_dict(state)
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "step_seconds", "warnings"),
    [
        ({}, 0, 1),
        ({}, 0.03, 0),
        ({"num_parallel_workers": 2}, 0, 0),
        ({"python_multiprocessing": False}, 0, 0),
    ],
)
def test_a_trainer_that_waits_for_one_thread(monkeypatch, caplog, options, step_seconds, warnings):
    monkeypatch.setattr(traps, "_LEAST_WAIT_SECONDS", 0.15)
    ds.config.set_num_parallel_workers(2)
    for _ in ds.GeneratorDataset(range(40), ["x"]).map(lambda x: time.sleep(0.01) or x, **options):
        time.sleep(step_seconds)
    assert ["num_parallel_workers" in message for message in caplog.messages] == [True] * warnings
