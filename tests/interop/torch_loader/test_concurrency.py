"""A `DataLoader` whose reads overlap gives the batches that PyTorch's gives."""

import asyncio
import itertools
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import loader as ds
from loader.torch import DataLoader, adopt
from tests.concurrency.support import Gauge, tries_so_far
from tests.interop.torch_loader.support import Shards, Theirs, assert_same, die, point, seeded
from tests.processes import Rows, eventually, resources


class AsyncRows(Rows):
    async def __getitem__(self, index):
        return await self.make(index)


def flat(batches):
    return [value for batch in batches for value in torch.as_tensor(batch).reshape(-1).tolist()]


@pytest.mark.parametrize("batch_size", [None, 3, 200])
@pytest.mark.parametrize(("workers", "awaits"), [(0, False), (0, True), (2, False), (2, True)])
def test_so_many_reads_overlap_in_all(batch_size, workers, awaits):
    gauge = Gauge(60)
    rows = AsyncRows(400, gauge.meet_async) if awaits else Rows(400, gauge.meet)
    assert flat(DataLoader(rows, batch_size, num_workers=workers, concurrency=60)) == list(range(400))
    assert (gauge.peak, gauge.calls) == (60, 400)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_the_batches_are_pytorchs(options):
    ours = DataLoader(Rows(50, point), 4, True, generator=seeded(), concurrency=16, **options)
    theirs = Theirs(Rows(50, point), 4, True, generator=seeded(), **options)
    assert_same([list(ours), list(ours)], [list(theirs), list(theirs)])


def test_an_async_dataset_is_awaited_inside_pytorchs_wrappers():
    rows = AsyncRows(10, lambda index: asyncio.sleep(0, index))
    joined = Subset(ConcatDataset([rows, Rows(5, int)]), [1, 12, 9])
    assert flat(DataLoader(joined, 2, num_workers=1)) == [1, 2, 9]


def test_a_dataset_that_reads_batches_overlaps_those():
    gauge = Gauge(12)

    class Batched(Rows):
        def __getitems__(self, indices):
            return torch.tensor(gauge.meet(indices))

    batches = DataLoader(Batched(200, None), 5, collate_fn=lambda batch: batch, num_workers=2, concurrency=12)
    assert flat(batches) == list(range(200)) and (gauge.peak, gauge.calls) == (12, 40)


def test_no_draw_depends_on_the_concurrency_or_the_workers():
    def run(concurrency, workers):
        def collate(rows):
            return [*rows, np.random.rand(), torch.rand(()).item()]

        rows = Rows(40, lambda index: np.random.rand())
        options = {"num_workers": workers, "concurrency": concurrency, "generator": seeded()}
        return flat(DataLoader(rows, 4, collate_fn=collate, **options))

    first = run(1, 1)
    assert first == run(7, 2) and run(1, 0) == run(30, 0) and len(set(first)) == len(first)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_row_is_named_and_the_loop_can_go_on(workers):
    batches = iter(
        DataLoader(
            Rows(12, lambda index: index + 0 // (index - 6)), 4, False, None, None, workers, concurrency=8
        )
    )
    assert flat([next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert caught.value.index == 6 and flat(batches) == [8, 9, 10, 11]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_read_is_tried_again_and_counted(tmp_path, workers):
    def read(index):
        if index % 10 == 0 and tries_so_far(tmp_path, index) < 2:
            raise ConnectionResetError
        return index

    batches = iter(DataLoader(Rows(30, read), 4, num_workers=workers, concurrency=8, retries=2))
    assert flat(batches) == list(range(30)) and batches.stats().retries == 6


def test_a_read_that_hangs_is_named():
    rows = Rows(40, lambda index: threading.Event().wait() if index == 21 else index)
    with pytest.raises(ds.DatasetError, match="timed out") as caught:
        list(DataLoader(rows, 4, num_workers=1, timeout=1, concurrency=16))
    assert caught.value.index == 21


def test_a_crash_loses_nothing_and_one_that_repeats_names_its_row(tmp_path):
    once = Rows(90, lambda index: die() if index == 40 and not tries_so_far(tmp_path, index) else index)
    assert flat(DataLoader(once, 4, num_workers=2, concurrency=20)) == list(range(90))
    always = Rows(90, lambda index: die() if index == 41 else index)
    with pytest.raises(ds.DatasetError) as caught:
        list(DataLoader(always, 4, num_workers=2, concurrency=20))
    assert caught.value.index == 41


def test_a_state_resumes_under_another_concurrency():
    def build(concurrency, workers):
        return DataLoader(
            Rows(300, int), 4, True, generator=seeded(), num_workers=workers, concurrency=concurrency
        )

    first, second = build(100, 2), build(None, 0)
    taken = flat(itertools.islice(first, 9))
    second.load_state_dict(first.state_dict())
    assert taken + flat(second) == flat(build(None, 0))


def test_it_outlasts_accelerate():
    from accelerate import Accelerator

    gauge = Gauge(24)
    prepared = Accelerator(cpu=True).prepare(
        DataLoader(Rows(96, gauge.meet), 4, num_workers=1, concurrency=24)
    )
    assert flat(adopt(prepared)) == list(range(96)) and gauge.peak == 24


def test_nothing_is_left_behind_in_the_trainer():
    before = resources()
    assert flat(DataLoader(Rows(50, int), 4, concurrency=20)) == list(range(50))
    assert eventually(lambda: resources() <= before), resources() - before


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (Shards([3]), {"concurrency": 4}, "not an IterableDataset"),
        ([1], {"retries": 1}, "retries needs concurrency"),
        ([1], {"concurrency": 0}, "concurrency"),
    ],
)
def test_what_cannot_work_is_refused(dataset, options, message):
    with pytest.raises(ValueError, match=message):
        DataLoader(dataset, **options)
