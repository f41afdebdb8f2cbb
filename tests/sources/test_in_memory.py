import numpy as np
import pandas as pd
import pytest

from loader._core.errors import DatasetError
from loader.samplers import DistributedSampler
from loader.sources.in_memory import MemorySource, NumpySlicesDataset, PaddedDataset
from tests.processes import first_column
from tests.sources.reading import arrays, values

GRID = np.arange(12, dtype=np.int16).reshape(4, 3)
FRAME = pd.DataFrame({"n": [1.5, 2.5], "word": ["x", "yy"]}, index=[5, 3])


@pytest.mark.parametrize(
    ("data", "names", "rows"),
    [
        ([1, 2], ["column_0"], [[1], [2]]),
        ([(1, 2), (3, 4)], ["column_0"], [[[1, 2]], [[3, 4]]]),
        ([[1, 2], [3]], ["column_0"], [[[1, 2]], [[3]]]),
        (GRID[:2], ["column_0"], [[[0, 1, 2]], [[3, 4, 5]]]),
        (([1, 2], np.array(["a", "bc"])), ["column_0", "column_1"], [[1, "a"], [2, "bc"]]),
        ({"z": range(2), "a": [b"x\0", b"y"]}, ["z", "a"], [[0, b"x\0"], [1, b"y"]]),
        (dict(FRAME), ["n", "word"], [[1.5, "x"], [2.5, "yy"]]),
        (FRAME, ["n", "word"], [[1.5, "x"], [2.5, "yy"]]),
        (FRAME["n"], ["column_0"], [[1.5], [2.5]]),
    ],
)
def test_forms_of_data(data, names, rows):
    dataset = NumpySlicesDataset(data, shuffle=False)
    assert dataset.get_col_names() == names
    assert values(dataset) == rows


@pytest.mark.parametrize("data", [[1, 2.5], [[1], [2.5]], [True, 1], [1, 2**63], [np.int8(1), np.int16(1)]])
def test_each_row_keeps_its_own_type(data):
    rows = arrays(NumpySlicesDataset(data, shuffle=False))
    assert [row[0].dtype for row in rows] == [np.array(item).dtype for item in data]


@pytest.mark.parametrize("data", [[True, 1], [1, 2**63], [np.int8(1), np.int16(1)], [2**53 + 1, 0.5]])
def test_other_mixtures_than_ints_among_floats_do_not_batch(data):
    with pytest.raises(DatasetError):
        arrays(NumpySlicesDataset(data).batch(2))


@pytest.mark.parametrize(
    "data", [[1, 2, 2.5, 3], [[1], [2], [2.5], [3]], pd.Series([1, 2, 2.5, 3], dtype=object)]
)
def test_a_batch_that_drew_only_the_ints_of_a_float_column_is_of_floats(data):
    batches = [batch for (batch,) in arrays(NumpySlicesDataset(data, shuffle=False).batch(2))]
    assert [(batch.dtype, batch.ravel().tolist()) for batch in batches] == [
        (float, [1, 2]),
        (float, [2.5, 3]),
    ]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_batch_is_one_gather(monkeypatch, workers):
    monkeypatch.setattr(MemorySource, "read", None)
    data = {"grid": GRID, "gaps": GRID.T[::-1].T, "list": [[0.5], [1.5], [2.5], [3.5]], "word": list("abcd")}
    dataset = NumpySlicesDataset(data, sampler=[3, 0, 3], num_parallel_workers=workers).batch(3)
    (batch,) = arrays(dataset)
    for column, given in zip(batch, data.values(), strict=True):
        np.testing.assert_array_equal(column, np.array(given)[[3, 0, 3]], strict=True)
        assert column.flags.carray


def test_nothing_downstream_changes_the_data():
    def clear(row):
        row[...] = 0
        return row

    data = np.ones((3, 2000))
    dataset = NumpySlicesDataset(data)
    for pipeline in (dataset, dataset.batch(3), dataset.map(clear), NumpySlicesDataset(list(data))):
        for (column,) in arrays(pipeline):
            clear(column)
    assert data.all()


def test_shards_shuffling_and_indexing():
    assert first_column(NumpySlicesDataset(list(range(5)), shuffle=False, num_shards=2, shard_id=1)) == [
        1,
        3,
        0,
    ]
    shuffled = first_column(NumpySlicesDataset(np.arange(50)))
    assert shuffled != sorted(shuffled) == list(range(50))
    dataset = NumpySlicesDataset({"a": GRID}, "b")
    assert (dataset.get_col_names(), dataset.output_shapes(), dataset[2][0].tolist()) == (
        ["b"],
        [[3]],
        [6, 7, 8],
    )


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((None,), TypeError, "data must be"),
        (("text",), TypeError, "data must be"),
        (((1, 2),), TypeError, "'column_0' of data"),
        (({1: [1]},), TypeError, "column_names"),
        (([],), ValueError, "empty"),
        (({"a": []},), RuntimeError, "no rows"),
        (([(1, 2)], ["a", "b"]), ValueError, "2 names, but data has 1"),
        (({"a": [1], "b": [1, 2]},), ValueError, "'a': 1, 'b': 2"),
        ((pd.DataFrame([[1, 2]], columns=["a", "a"]),), ValueError, "duplicate"),
    ],
)
def test_bad_data_is_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        NumpySlicesDataset(*arguments)


def test_a_value_that_fits_no_column_names_its_row():
    with pytest.raises(DatasetError, match="NoneType") as caught:
        arrays(NumpySlicesDataset(["a", None], shuffle=False).batch(2))
    assert caught.value.index == 1


def test_padding_evens_out_shards():
    shards = []
    for shard_id in range(2):
        dataset = NumpySlicesDataset({"x": [1, 2, 3]}, shuffle=False) + PaddedDataset([{"x": -1}])
        dataset.use_sampler(DistributedSampler(2, shard_id, shuffle=False))
        shards.append(first_column(dataset))
    assert shards == [[1, 3], [2, -1]]


def test_padded_rows_follow_the_first_one_s_keys():
    assert values(PaddedDataset([{"a": 1, "b": "x"}, {"b": "y", "a": 2, "c": 3}])) == [[1, "x"], [2, "y"]]


@pytest.mark.parametrize(
    ("samples", "error"),
    [
        ([], ValueError),
        ([{}], ValueError),
        ([1], TypeError),
        ({"a": 1}, TypeError),
        ([{"a": 1}, {}], RuntimeError),
    ],
)
def test_bad_padded_samples(samples, error):
    with pytest.raises(error, match="padded_samples"):
        PaddedDataset(samples)
