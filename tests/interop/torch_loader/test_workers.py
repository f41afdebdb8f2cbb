"""What the front end adds or must not lose: pooled memory, draws, pinning, counters and a clean end."""

import gc
import itertools
import random
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, default_collate

import loader as ds
from loader.torch import DataLoader
from tests.interop.torch_loader.support import Shards, assert_same, seeded, side_by_side, with_draws
from tests.processes import Rows, descendants, eventually, resources, run_script


def image(index):
    return np.full((64, 64), index, np.float32)


def is_pooled(tensor):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "memfd:batchloader" in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


@pytest.mark.parametrize(
    "options",
    [{}, {"collate_fn": lambda rows: torch.from_numpy(np.stack(rows)).bfloat16()}, {"batch_size": 16}],
)
def test_tensors_are_writable_views_of_memory_that_is_used_again(options):
    addresses = set()
    for batch in DataLoader(
        Rows(1600, image), **{"batch_size": 8, **options}, num_workers=2, prefetch_factor=2
    ):
        assert is_pooled(batch) and batch.data_ptr() % 64 == 0
        batch += 1
        addresses.add(batch.data_ptr())
    assert len(addresses) < 20


@pytest.mark.parametrize("make", [image, lambda index: torch.from_numpy(image(index))])
def test_a_slice_keeps_its_batch_intact(make):
    kept = [batch[-1, :2] for batch in DataLoader(Rows(1200, make), 4, num_workers=2)]
    assert [part.unique().tolist() for part in kept] == [[index] for index in range(3, 1200, 4)]


def test_a_collate_fn_may_keep_what_default_collate_made():
    kept = []

    def collate(rows):
        kept.append(default_collate(rows))
        return kept[-1], kept[0][0, 0, 0].item()

    assert {first for _, first in DataLoader(Rows(400, image), 4, num_workers=1, collate_fn=collate)} == {0}


@pytest.mark.parametrize("stack", [default_collate, lambda rows: torch.from_numpy(np.stack(rows))])
def test_a_batch_does_not_change_with_a_tensor_that_the_collate_fn_kept(stack):
    kept = []

    def collate(rows):
        while kept:
            kept.pop().fill_(-1)
        kept.append(stack(rows))
        return kept[0]

    batches = list(DataLoader(Rows(320, image), 32, num_workers=1, collate_fn=collate))
    assert torch.cat(batches)[:, 0, 0].tolist() == list(range(320))


def draws(workers, **options):
    loader = DataLoader(Rows(24, with_draws), 3, True, num_workers=workers, generator=seeded(), **options)
    return [list(loader) for _ in range(2)]


def test_draws_ignore_the_worker_count():
    assert_same(draws(1), draws(3))
    assert_same(draws(1, persistent_workers=True), draws(3, persistent_workers=True))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("rows", [Rows(12, with_draws), Shards([6, 6], with_draws)])
def test_draws_never_repeat(rows, persistent):
    loader = DataLoader(rows, None, num_workers=2, persistent_workers=persistent)
    for column in list(zip(*loader, *loader, *loader, strict=True))[1:]:
        assert len(set(column)) == 36


def test_ranks_with_one_seed_draw_differently_for_different_rows():
    rows = Rows(8, with_draws)
    loaders = [
        DataLoader(rows, None, sampler=DistributedSampler(rows, 2, r), generator=seeded()) for r in (0, 1)
    ]
    assert len({row[1] for loader in loaders for row in loader}) == 8


def test_streams_that_were_seeded_alike_stay_alike():
    rows = Shards([1, 1], with_draws)
    loader = DataLoader(
        rows, None, num_workers=2, persistent_workers=True, worker_init_fn=lambda _: random.seed(1)
    )
    epochs = [list(loader) for _ in range(3)]
    assert all(left[1] == right[1] and left[2] != right[2] for left, right in epochs)
    assert len({left[1] for left, _ in epochs}) == 3


@pytest.mark.parametrize(("factor", "drawn"), [(None, 5), (1, 3), (2, 5)])
def test_prefetch_factor_sets_how_far_the_sampler_runs_ahead(factor, drawn):
    indices = itertools.count()
    iterator = iter(DataLoader(Rows(0, int), sampler=indices, num_workers=2, prefetch_factor=factor))
    next(iterator)
    assert next(indices) == drawn


@pytest.mark.parametrize("streamed", [False, True])
def test_workers_start_at_iter(streamed, tmp_path):
    def make(_):
        (tmp_path / "read").touch()

    iterator = iter(DataLoader(Shards([1], make) if streamed else Rows(1, make), None, num_workers=1))
    assert eventually((tmp_path / "read").exists)
    assert list(iterator) == [None]


class Pinnable:
    def __init__(self, rows):
        self.rows = rows

    def pin_memory(self):
        if self.rows == [4, 5]:
            raise MemoryError("no room")
        return self.rows, threading.current_thread() is threading.main_thread()


@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory_with_a_mock_accelerator(workers, monkeypatch):
    devices = []
    asked = torch.cuda if torch.__version__ < "2.7" else torch.accelerator
    monkeypatch.setattr(asked, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 3)
    monkeypatch.setattr(torch.accelerator, "set_device_index", devices.append)
    loader = DataLoader(range(7), 2, num_workers=workers, collate_fn=Pinnable, pin_memory=True)
    iterator = iter(loader)
    assert [next(iterator), next(iterator)] == [([0, 1], not workers), ([2, 3], not workers)]
    assert loader.state_dict()["batches"] == 2
    with pytest.raises(MemoryError, match="pin_memory"):
        next(iterator)
    assert list(iterator) == [([6], not workers)]
    assert set(devices) == ({3} if workers else set())


@pytest.mark.parametrize("streamed", [False, True])
def test_a_pinned_batch_does_not_wait_for_the_next(streamed, tmp_path, monkeypatch):
    asked = torch.cuda if torch.__version__ < "2.7" else torch.accelerator
    monkeypatch.setattr(asked, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    pinned = []
    monkeypatch.setattr(Pinnable, "pin_memory", lambda self: pinned.append(self.rows) or self.rows)

    def make(row):
        assert row != 1 or eventually((tmp_path / "first batch taken").exists)
        return row

    rows = Shards([40], make) if streamed else Rows(40, make)
    iterator = iter(DataLoader(rows, None, num_workers=1, collate_fn=Pinnable, pin_memory=True))
    assert next(iterator) == 0
    (tmp_path / "first batch taken").touch()
    is_ahead = []
    for row in iterator:
        time.sleep(0.01)
        is_ahead.append(pinned[-1] > row)
    assert pinned == list(range(40)) and any(is_ahead)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pin_memory_on_a_gpu():
    batches = list(DataLoader(Rows(32, image), 8, num_workers=2, pin_memory=True))
    assert [(batch.is_pinned(), batch[0, 0, 0].item()) for batch in batches] == [
        (True, i) for i in (0, 8, 16, 24)
    ]


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without an accelerator")
def test_pin_memory_without_an_accelerator_warns_as_pytorch_does(recwarn):
    def run(kind):
        recwarn.clear()
        batches = list(kind(range(4), num_workers=1, pin_memory=True))
        return batches, any("no accelerator" in str(warning.message) for warning in recwarn)

    warnings.simplefilter("always")
    batches, warned = side_by_side(run)
    assert len(batches) == 4
    assert warned or torch.__version__ < "2.7"


@pytest.mark.parametrize("rows", [Rows(30, image), Shards([16, 14], image)])
def test_stats(rows):
    iterator = iter(DataLoader(rows, 8, num_workers=2, persistent_workers=True))
    list(iterator)
    stats = iterator.stats()
    assert (stats.steps, stats.rows, stats.workers, stats.restarts) == (4, 30, 2, 0)
    assert stats.shared_bytes > 0 and 0 < stats.wait_seconds <= stats.seconds and stats.worker_utilization > 0


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    "rows", [Rows(50, lambda i: 1 / (i - 2)), Shards([50, 50], lambda i: i / (i % 100 - 2))]
)
def test_nothing_is_left_behind_even_without_the_garbage_collector(rows, in_order):
    gc.collect()
    gc.disable()
    try:
        before = resources()
        loader = DataLoader(rows, num_workers=2, in_order=in_order)
        next(iter(loader))
        assert resources() <= before
        try:
            list(loader)
        except ZeroDivisionError:
            assert descendants()
        assert resources() <= before
        loader = DataLoader(rows, num_workers=2, in_order=in_order, persistent_workers=True)
        next(iter(loader))
        assert resources() - before
        del loader
        assert resources() <= before
    finally:
        gc.enable()


def test_a_closed_persistent_iterator_is_replaced():
    loader = DataLoader(range(4), None, num_workers=1, persistent_workers=True)
    iterator = iter(loader)
    iterator._shutdown_workers()
    assert (list(iterator), list(loader)) == ([], [0, 1, 2, 3])


def test_the_configuration_reaches_the_workers():
    ds.config.set_worker_init_fn(lambda worker_id: setattr(rows, "tag", "set up"))
    ds.config.set_enable_shared_mem(False)
    rows = Rows(8, lambda index: (image(index), rows.tag, ds.get_worker_info().num_workers))
    images, tags, counts = next(iter(DataLoader(rows, 8, num_workers=2)))
    assert not is_pooled(images) and set(tags) == {"set up"} and set(counts.tolist()) == {2}


def test_executor_is_checked():
    assert list(DataLoader([5], None, num_workers=1, executor="local")) == [5]
    with pytest.raises(ValueError, match="executor must be"):
        DataLoader([5], num_workers=1, executor="elsewhere")


def test_a_script_exits_cleanly_with_live_iterators(tmp_path):
    source = """
        import torch
        from loader.torch import DataLoader

        class Stuck(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield np.full(20000, 2.0 * torch.utils.data.get_worker_info().id)
                time.sleep(1000)

        iterators = [
            iter(DataLoader(Stuck(), num_workers=2, in_order=False)),
            iter(DataLoader(Rows(99, lambda i: np.ones(20000)), num_workers=2, persistent_workers=True)),
        ]
        batches = [next(iterator) for iterator in iterators * 2]
        print(sum(batch.sum().item() for batch in batches))
    """
    assert run_script(tmp_path, source) == "80000.0"
