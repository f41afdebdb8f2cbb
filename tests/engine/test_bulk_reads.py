"""Sources that read many rows in one call."""

import logging
import os

import numpy as np
import pytest

import loader as ds


class Squares:
    """Each row says how it was read."""

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return np.array([index, index**2]), 1

    def __getitems__(self, indices):
        return [(np.array([index, index**2]), len(indices)) for index in indices]


def rows_of(dataset):
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as rows:
        return [[column.tolist() for column in row] for row in rows]


def source(kind, workers=1):
    return ds.GeneratorDataset(kind(), ["x", "read"], shuffle=False, num_parallel_workers=workers)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("map_workers", [None, 1, 2])
def test_a_batch_is_one_call(workers, map_workers):
    data = source(Squares, workers)
    if map_workers:
        data = data.map(np.negative, num_parallel_workers=map_workers).map(np.negative)
    batches = rows_of(data.batch(8))
    assert [read for _, read in batches] == [[8] * 8, [8] * 8, [4] * 4]
    assert [row for x, _ in batches for row in x] == [[n, n * n] for n in range(20)]


def test_an_inherited_getitems_does_not_bypass_an_override():
    class Negated(Squares):
        def __getitem__(self, index):
            return -super().__getitem__(index)[0], 1

    assert rows_of(source(Negated).batch(2))[1] == [[[-2, -4], [-3, -9]], [1, 1]]


def test_a_bad_row_in_a_bulk_read_is_named(caplog):
    class Broken(Squares):
        def __getitem__(self, index):
            return 1 // (index - 11), 1

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    with pytest.raises(ds.DatasetError) as failure:
        rows_of(source(Broken).batch(8))
    assert failure.value.index == 11
    assert not caplog.records


def test_a_crash_in_a_bulk_read_names_the_row():
    class Crashing(Squares):
        def __getitem__(self, index):
            return os._exit(1) if index == 5 else (index, 1)

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    with pytest.raises(ds.DatasetError) as failure:
        rows_of(source(Crashing, 2).batch(8))
    assert failure.value.index == 5


@pytest.mark.parametrize("result", [ZeroDivisionError, [], {"x": 1}])
def test_a_bulk_read_that_fails_by_itself_is_reported_once(caplog, result):
    class OnlyInBulk(Squares):
        def __getitems__(self, indices):
            return 1 / 0 if result is ZeroDivisionError else result

    with caplog.at_level(logging.WARNING, "loader"):
        assert [read for _, read in rows_of(source(OnlyInBulk).batch(10))] == [[1] * 10] * 2
    (record,) = caplog.records
    assert record.exc_info[0] is (ZeroDivisionError if result is ZeroDivisionError else TypeError)
