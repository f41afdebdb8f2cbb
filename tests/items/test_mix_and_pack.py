import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from tests.items.corpora import plain, run


def named(name, count):
    return ds.from_items([(name, n) for n in range(count)])


@given(st.lists(st.tuples(st.integers(1, 40), st.sampled_from([1, 2, 3, 0.1, 0.7])), min_size=1, max_size=4))
def test_a_mix_keeps_each_order_and_knows_its_length(parts):
    counts, weights = zip(*parts, strict=True)
    datasets = [named(name, count) for name, count in enumerate(counts)]
    drained, stopped = (ds.mix(datasets, weights, stop=stop) for stop in ("last", "first"))
    (all_rows, _), (first_rows, _) = run(drained), run(stopped)
    assert sorted(all_rows, key=lambda row: row[0]) == [
        (n, k) for n, count in enumerate(counts) for k in range(count)
    ]
    assert (len(all_rows), len(first_rows)) == (len(drained), len(stopped))
    assert first_rows == all_rows[: len(first_rows)]
    assert any((name, count - 1) in first_rows for name, count in enumerate(counts))


def test_a_mix_is_in_proportion_over_every_stretch():
    weights = [0.7, 0.25, 0.05]
    rows, _ = run(ds.mix([named(name, 50).repeat() for name in range(3)], weights), steps=2000)
    for name, weight in enumerate(weights):
        surplus = np.cumsum([row[0] == name for row in rows]) - weight * np.arange(1, 2001)
        assert np.ptp(surplus) < 2


def test_a_mix_of_columns_with_a_weight_of_zero():
    parts = [ds.NumpySlicesDataset({"x": [n, n]}, shuffle=False) for n in range(3)]
    assert plain(run(ds.mix(parts, [1, 0, 1]).batch(4))[0]) == [{"x": ("int64", [0, 2, 0, 2])}]


@pytest.mark.parametrize(
    ("weights", "stop"),
    [
        ([1], "first"),
        ([0, 0], "first"),
        ([1, -1], "first"),
        ([1, np.nan], "first"),
        ([1, 1e-9], "last"),
        ([1, 1], ""),
    ],
)
def test_bad_arguments_of_mix(weights, stop):
    with pytest.raises(ValueError, match=r"weight|stop"):
        ds.mix([named(0, 1), named(1, 1)], weights, stop=stop)


def documents(lengths):
    starts = itertools.accumulate(lengths, initial=1)
    return [list(range(start, start + length)) for start, length in zip(starts, lengths, strict=False)]


def segments_of(rows, size):
    """The runs of tokens in each row, once their numbering has been checked."""
    for row in rows:
        ids, segment_ids = row["ids"], row["segment_ids"].tolist()
        assert {value.shape for value in row.values()} == {(size,)}
        lengths = np.bincount(segment_ids)
        assert lengths[1:].all() and (ids[size - lengths[0] :] == -1).all()
        assert segment_ids == [*np.arange(1, len(lengths)).repeat(lengths[1:]), *[0] * lengths[0]]
        assert row["positions"].tolist() == [*(k for n in lengths[1:] for k in range(n)), *[0] * lengths[0]]
        yield [ids[row["segment_ids"] == number].tolist() for number in range(1, len(lengths))]


LENGTHS = st.lists(st.integers(0, 25), min_size=1, max_size=40)


@given(LENGTHS, st.integers(1, 12))
def test_split_cuts_the_stream_of_tokens(lengths, size):
    docs = documents(lengths)
    rows, _ = run(ds.from_items([{"ids": doc} for doc in docs]).pack(size, "ids", pad_value=-1))
    by_place = itertools.groupby((((token - 1) // size, doc[0]), token) for doc in docs for token in doc)
    pieces = itertools.groupby((place for place, _ in by_place), key=lambda place: place[0])
    expected = [[token for _, token in piece] for _, piece in pieces]
    assert [segment for row in segments_of(rows, size) for segment in row] == expected
    assert len(rows) == -(-sum(lengths) // size)


@given(LENGTHS, st.integers(1, 30))
def test_best_fit_cuts_only_what_is_too_long(lengths, size):
    docs = documents(lengths)
    data = ds.from_items([{"ids": doc} for doc in docs]).pack(size, "ids", method="best_fit", pad_value=-1)
    found = [segment for row in segments_of(run(data)[0], size) for segment in row]
    assert sorted(found) == [doc[at : at + size] for doc in docs for at in range(0, len(doc), size)]


def test_best_fit_wastes_little():
    lengths = np.random.default_rng(0).integers(1, 200, 3000)
    rows, _ = run(
        ds.from_items([{"ids": np.ones(n, "u2")} for n in lengths]).pack(256, "ids", method="best_fit")
    )
    assert lengths.sum() / (256 * len(rows)) > 0.98


@pytest.mark.parametrize("has_items", [True, False])
def test_several_columns_are_packed_alike(has_items):
    rows = [(np.array([1, 2], "u2"), np.array([5, 6], "u2"), np.ones(2, "f4"), "other")] * 2
    names = ["ids", "labels", "weights", "other"]
    data = ds.GeneratorDataset(rows, names)
    data = ds.from_items([dict(zip(names, row, strict=True)) for row in rows]) if has_items else data
    assert plain(run(data.pack(3, names[:3], pad_value={"labels": -100}).batch(2), workers=2)[0]) == [
        {
            "ids": ("int64", [[1, 2, 1], [2, 0, 0]]),
            "labels": ("int64", [[5, 6, 5], [6, -100, -100]]),
            "weights": ("float32", [[1, 1, 1], [1, 0, 0]]),
            "segment_ids": ("int32", [[1, 1, 2], [1, 0, 0]]),
            "positions": ("int32", [[0, 1, 0], [0, 0, 0]]),
        }
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"ids": "text", "more": "text"}, "'ids' must be a list or a vector of numbers, got 'text'"),
        ({"ids": [1, None], "more": [1, 2]}, "'ids' must be a list or a vector of numbers"),
        ({"ids": [1], "more": [1, 2]}, "equally long"),
        ({"ids": [1]}, "no key 'more'"),
    ],
)
def test_a_row_that_cannot_be_packed_is_named_after_the_rows_before_it(bad, message):
    good = [{"ids": [1, 2], "more": [1, 2]}] * 50
    iterator = ds.from_items([*good, bad, *good]).pack(4, ["ids", "more"]).iterator(num_workers=0)
    assert len(list(itertools.islice(iterator, 25))) == 25
    with pytest.raises(ds.DatasetError, match=message) as caught:
        next(iterator)
    assert caught.value.index == 50


@pytest.mark.parametrize("steps", [lambda rows: rows, lambda rows: rows.map(np.negative, "ids")])
def test_a_cache_changes_no_packed_row(steps):
    def epochs(data):
        with data.iterator(3) as rows:
            return [[row["ids"].tolist() for row in rows] for _ in range(3)]

    def packed():
        return steps(ds.from_items(range(1, 6)).shuffle().map(lambda n: {"ids": [n] * 3 * n}).pack(4, "ids"))

    ds.config.set_seed(1)
    assert epochs(packed().cache()) == epochs(packed())
