"""Rows that travel by column, in parts, and within the memory bound."""

import os
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loader as ds
from loader._core import columnar, replay
from loader._core.columns import to_column
from loader._execution.tasks import fused_stage
from loader._operators.barrier import node as barrier

MIB = 1 << 20

KINDS = [
    st.integers(-5, 5),
    st.floats(0, 1),
    st.text("ab\0é", max_size=3),
    st.lists(st.integers(0, 9), max_size=3),
    st.lists(st.integers(0, 9), min_size=2, max_size=2),
    st.lists(st.integers(0, 9), max_size=3).map(lambda items: np.array(items, np.int32)),
    st.integers(0, 2).map(lambda rows: np.ones((rows, 2), bool)),
]
runs = st.sampled_from([*KINDS, st.one_of(KINDS)]).flatmap(
    lambda values: st.lists(st.lists(values, min_size=1, max_size=4), min_size=1, max_size=3)
)


def described(values):
    return [(value.dtype, value.dtype.metadata, value.shape, value.tolist()) for value in values]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(runs, st.randoms(use_true_random=False))
def test_columns_give_back_their_values(parts, rng):
    values = [to_column(value) for part in parts for value in part]
    column = columnar.concatenated([columnar.converted(part) for part in parts])
    assert described(columnar.values_of(column)) == described(values)
    places = rng.choices(range(len(values)), k=3)
    taken = columnar.taken(column, np.array(places))
    assert described(columnar.values_of(taken[1:3])) == described(values[place] for place in places[1:])
    changed = columnar.put(taken, np.array([1]), columnar.joined(values[:1]))
    assert described(columnar.values_of(changed)) == described(
        [values[places[0]], values[0], values[places[2]]]
    )


class Growing:
    def __init__(self, count, first_large, nbytes):
        self.count, self.first_large, self.nbytes = count, first_large, nbytes

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.full(self.nbytes if index >= self.first_large else 16, index % 251, np.uint8), index


def source(rows, workers=2):
    return ds.GeneratorDataset(rows, ["x", "n"], shuffle=False, num_parallel_workers=workers)


def generated(rows):
    return source(lambda: map(rows.__getitem__, range(len(rows))), 1)


LARGE = {
    "filtered": lambda: source(Growing(200, 0, 16 * MIB)).filter(lambda n: True, "n"),
    "small, then large": lambda: source(Growing(1100, 1000, 16 * MIB)),
    "small, then large, filtered": lambda: source(Growing(700, 600, 8 * MIB)).filter(lambda n: True, "n"),
    "generated": lambda: generated(Growing(800, 0, MIB)).map(np.copy, "x", num_parallel_workers=2).batch(8),
    "read here": lambda: (
        source(Growing(200, 0, 8 * MIB), 1)
        .map(np.max, "x", num_parallel_workers=2)
        .filter(lambda n: True, "n")
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_rows_stay_within_the_memory_bound(name):
    numbers, shared, buffered = [], 0, 0
    with LARGE[name]().iterator(1) as rows:
        for row in rows:
            numbers += np.atleast_1d(row["n"]).tolist()
            assert row["x"].ravel()[-1] == numbers[-1] % 251
            stats = rows.stats()
            shared, buffered = max(shared, stats.shared_bytes), max(buffered, stats.buffered_bytes)
    assert numbers == list(range(len(numbers))) and len(numbers) % 100 == 0
    assert 0 < shared < 350 * MIB and buffered < 150 * MIB
    assert buffered or name.startswith("small") or name == "filtered"


def drawing(rows, workers):
    ds.config.set_seed(2)
    data = rows.map(ds.transforms.RandomApply([ds.transforms.Fill(1)]), "x")
    data = data.map(lambda n: n + np.random.rand() + random.random(), "n", num_parallel_workers=workers)
    with data.filter(lambda n: n % 1 < 0.8, "n").create_tuple_iterator(num_epochs=1) as found:
        return [(int(x[0]), float(n)) for x, n in found]


@pytest.mark.parametrize("make", [source, lambda rows: source(rows, 1), generated])
def test_a_chunk_that_travels_in_parts_draws_as_a_whole_one(make, monkeypatch):
    rows = Growing(700, 100, 1000)
    whole = drawing(make(rows), 2)
    for module in (fused_stage, barrier):
        monkeypatch.setattr(module, "LARGEST_TASK_BYTES", 4500)
    assert drawing(make(rows), 3) == whole


def test_large_rows_draw_alike_wherever_their_source_runs():
    rows = Growing(40, 3, MIB)
    assert drawing(source(rows, 1), 2) == drawing(source(rows, 3), 3)


def test_the_rows_before_a_crash_come_before_its_error():
    data = source(Growing(5000, 5000, 0)).filter(lambda n: n != 4321 or os._exit(1), "n")
    found = []
    with pytest.raises(ds.DatasetError) as failure, data.iterator(1) as rows:
        found.extend(int(row["n"]) for row in rows)
    assert (failure.value.index, found) == (4321, list(range(4321)))


def test_a_generator_object_is_not_kept_in_memory_for_one_epoch():
    data = source(((np.full(MIB, n, np.uint8), n) for n in range(200)), 1)
    tracemalloc.start()
    try:
        assert sum(1 for _ in data.iterator(1)) == 200
        assert tracemalloc.get_traced_memory()[1] < 80 * MIB
    finally:
        tracemalloc.stop()
    assert [int(row["x"][-1]) for row in data.iterator(1)] == list(range(200))


def test_a_generator_object_whose_rows_could_not_be_kept_says_so(monkeypatch):
    monkeypatch.setattr(replay, "_PAGE_BYTES", 1000)
    data = source((({"f": lambda: 0}, n) for n in range(50)), 1)
    assert len(list(data.iterator(1))) == 50
    with pytest.raises(ds.DatasetError, match="generator function"):
        list(data.iterator(1))
