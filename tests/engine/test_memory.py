"""A batch, once yielded, is the trainer's; and user code cannot corrupt a batch or the source."""

import gc
import os
import tracemalloc

import numpy as np
import pytest

import loader as ds
from tests.processes import Rows, eventually, one_epoch, run_script, segments_mapped

SIZES = pytest.mark.parametrize("size", [3, 20_000], ids=["small", "large"])
WORKERS = pytest.mark.parametrize("workers", [1, 2])

ENDINGS = {
    "rows": lambda data: data,
    "batch": lambda data: data.batch(4),
    "padded": lambda data: data.padded_batch(4, pad_info={}),
    "per_batch_map": lambda data: data.batch(4, per_batch_map=lambda rows, info: np.stack(rows)),
    "collate_fn": lambda data: data.batch(4, collate_fn=lambda rows: [row[0] for row in rows]),
    "cut": lambda data: data.filter(lambda row: True).batch(4),
    "threads": lambda data: data.map(lambda row: row, None, None, 2, python_multiprocessing=False).batch(4),
    "processes": lambda data: data.map(lambda row: row, python_multiprocessing=True).batch(4),
}


def source(make, workers=2, length=120):
    return ds.GeneratorDataset(Rows(length, make), ["x"], shuffle=False, num_parallel_workers=workers)


def held_values(dataset, size):
    """The value that fills each row, read only after all have been yielded."""
    rows = np.concatenate([row[0].reshape(-1, size) for row in list(one_epoch(dataset))])
    assert (rows == rows[:, :1]).all()
    return rows[:, 0].tolist()


def refiller(size):
    buffer = np.empty(size)

    def refill(value):
        buffer[:] = value
        return buffer

    return refill


@SIZES
@WORKERS
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_source_may_refill_one_buffer(size, workers, ending):
    assert held_values(ENDINGS[ending](source(refiller(size), workers)), size) == list(range(120))


@SIZES
@pytest.mark.parametrize("ending", ["rows", "per_batch_map", "cut"])
def test_a_map_may_return_a_view_of_one_buffer(size, ending):
    refill = refiller(size)
    assert held_values(ENDINGS[ending](source(int).map(lambda i: refill(i)[:])), size) == list(range(120))


@SIZES
@pytest.mark.parametrize("as_object", [False, True])
def test_a_generator_may_refill_one_buffer(size, as_object):
    refill = refiller(size)

    def generate():
        return (refill(i) for i in range(50))

    data = ds.GeneratorDataset(generate() if as_object else generate, ["x"]).shuffle(10).batch(5)
    for _ in range(2):
        assert sorted(held_values(data, size)) == list(range(50))


@SIZES
@WORKERS
def test_a_collator_may_refill_one_buffer(size, workers):
    refill = refiller(size)
    data = source(int, workers).batch(1, per_batch_map=lambda rows, info: refill(rows[0]))
    assert held_values(data, size) == list(range(120))


@SIZES
def test_zipped_readers_of_one_buffer_stay_apart(size):
    left = source(refiller(size))
    pairs = list(one_epoch(left.zip(left.skip(1).rename("x", "y")).batch(7)))
    assert all((x + 1 == y).all() for x, y in pairs) and len(pairs) == 17


@SIZES
@WORKERS
@pytest.mark.parametrize("stored_as", ["list", "array", "dict"])
def test_work_in_place_reaches_neither_the_source_nor_the_next_epoch(size, workers, stored_as):
    stored = np.zeros((8, size)) if stored_as == "array" else [np.zeros(size) for _ in range(8)]

    def add_one(value):
        value = value["x"] if isinstance(value, dict) else value
        value += 1
        return value

    def look(value):
        add_one(value)
        return True

    rows = source((lambda i: {"x": stored[i]}) if stored_as == "dict" else stored.__getitem__, workers, 8)
    for data in (
        rows.map(add_one),
        rows.filter(look).map(add_one),
        rows.batch(2, per_batch_map=lambda values, info: np.stack(list(map(add_one, values)))),
    ):
        assert held_values(data.repeat(3), size) == [1] * 24
    for (value,) in one_epoch(rows):
        add_one(value)
    assert not np.any(stored)


def test_a_map_after_batch_may_keep_its_input():
    kept = []

    def previous(batch):
        kept.append(batch)
        return kept[0]

    data = source(lambda i: np.full(20_000, i)).batch(1).map(previous)
    assert len(set(held_values(data, 20_000))) <= 2  # one first batch for each worker


@pytest.mark.parametrize(
    "hold",
    [lambda b: b[1, 5:9], lambda b: b.T[::7], memoryview, np.from_dlpack, lambda b: b.view(ds.Tensor)[0]],
)
def test_any_view_keeps_its_batch_intact(hold):
    held = []
    for number, (batch,) in enumerate(
        one_epoch(source(lambda i: np.full(10_000, i // 2), length=400).batch(2))
    ):
        if number % 20 == 0:
            held.append(hold(batch))
    del batch
    gc.collect()
    assert [np.unique(view).tolist() for view in held] == [[number] for number in range(0, 200, 20)]


def test_batches_are_writable_contiguous_and_aligned():
    data = ds.GeneratorDataset(
        Rows(9, lambda i: (np.ones((99, 101)).T, i, "a")), list("abc"), num_parallel_workers=2
    )
    columns = [column for batch in one_epoch(data.batch(3)) for column in batch]
    assert len(columns) == 9
    assert all(c.flags.writeable and c.flags.c_contiguous and c.ctypes.data % 64 == 0 for c in columns)


def test_list_of_a_dataset_with_256_descriptors(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        rows = Rows(3000, lambda i: np.full(5000, i))
        batches = list(ds.GeneratorDataset(rows, ["x"], shuffle=False, num_parallel_workers=2).batch(2))
        intact = all((b[0][1] == 2 * n + 1).all() for n, b in enumerate(batches))
        print(intact, len(batches), segments_mapped() < 200)
    """
    assert run_script(tmp_path, script) == "True 1500 True"


def test_a_batch_held_by_a_later_fork_stays_intact(tmp_path):
    batches = one_epoch(source(lambda i: np.full(20_000, i), length=400))
    (held,) = next(batches)
    if (pid := os.fork()) == 0:
        intact = eventually((tmp_path / "done").exists) and not held.any() and segments_mapped() < 5
        os._exit(0 if intact else 1)
    del held
    assert sum(1 for _ in batches) == 399
    (tmp_path / "done").touch()
    assert os.waitpid(pid, 0)[1] == 0


def test_a_slow_consumer_bounds_the_work_done_ahead(tmp_path):
    ds.config.set_prefetch_size(4)
    data = source(lambda i: (tmp_path / str(i)).touch() or i, length=10_000).batch(2)
    with one_epoch(data) as batches:
        for _ in range(10):
            next(batches)
        eventually(lambda: len(os.listdir(tmp_path)) > 40, seconds=0.5)
        assert 20 < len(os.listdir(tmp_path)) <= 2 * (10 + 4 * 2 + 1)


def test_keeping_a_small_column_keeps_only_that_column():
    data = ds.GeneratorDataset(range(300), ["label"], num_parallel_workers=2)
    data = data.map(lambda n: (np.ones((96, 96, 3), np.uint8), n), "label", ["image", "label"])
    for rows in (data, data.filter(lambda *_: True)):
        tracemalloc.start()
        try:
            labels = [label for _, label in rows.create_tuple_iterator(num_epochs=1, output_numpy=True)]
            assert len(labels) == 300 and tracemalloc.get_traced_memory()[0] < 1 << 20
        finally:
            tracemalloc.stop()
