import asyncio
import os
import time

import pytest

import loader as ds

FAR = ds.RayOptions(1, actor_options={"resources": {"far": 1}})


def numbers(count):
    return ds.GeneratorDataset(range(count), ["x"], shuffle=False)


def test_the_calls_of_many_batches_overlap_and_are_retried():
    arrived, failed = [], []

    async def fetch(x):
        if x == 3 and not failed:
            failed.append(x)
            raise ConnectionResetError
        arrived.append(x)
        deadline = time.monotonic() + 30
        while len(arrived) < 100 and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return x, len(arrived) >= 100

    data = numbers(400).map(fetch, "x", ["x", "met"], concurrency=100, retries=1).batch(4)
    iterator = data.iterator(1, executor=FAR)
    batches = list(iterator)
    assert [x for batch in batches for x in batch["x"]] == list(range(400))
    assert all(batch["met"].all() for batch in batches) and iterator.stats().retries == 1


def test_a_row_that_crashes_among_others_is_named():
    data = numbers(16).map(lambda x: os._exit(3) if x == 9 else x, concurrency=8).batch(4)
    with pytest.raises(ds.DatasetError, match="On the Ray node") as caught:
        list(data.iterator(1, executor=FAR))
    assert caught.value.index == 9
