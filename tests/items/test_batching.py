"""Like items are stacked as they are read. The batch must not show whether they were."""

import numpy as np
import pytest

import loader as ds
from tests.processes import Rows


def batch_of(rows, workers=0, then=lambda data: data):
    (batch,) = then(ds.from_items(rows)).batch(len(rows)).iterator(num_workers=workers)
    return batch


def refilling(count, wrap):
    image, nested = np.zeros(3), {"tags": []}

    def make(index):
        image[:], nested["tags"][:] = index, [str(index)]
        return wrap(image, nested, index)

    return Rows(count, make)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("wrap", [lambda *members: members, lambda *members: dict(enumerate(members))])
def test_a_source_may_refill_what_it_returned(wrap, workers):
    batch = batch_of(refilling(3, wrap), workers)
    assert batch[0].tolist() == [[0] * 3, [1] * 3, [2] * 3]
    assert (batch[1], batch[2].tolist()) == ({"tags": [["0"], ["1"], ["2"]]}, [0, 1, 2])


@pytest.mark.parametrize("place", range(3))
def test_one_row_has_other_keys(place):
    rows = [{"x": np.full(2, n), "n": n} for n in range(3)]
    rows[place] = {"n": place, "x": np.full(2, place), "note": "odd"}
    batch = batch_of(rows)
    assert (batch["x"].tolist(), batch["n"].tolist()) == ([[0, 0], [1, 1], [2, 2]], [0, 1, 2])
    assert batch["note"] == ["odd" if n == place else None for n in range(3)]


@pytest.mark.parametrize("odd", [(np.ones(2),), "text", {0: np.ones(2), 1: 1}])
def test_one_row_is_of_another_kind(odd):
    first, second, third = batch_of([(np.zeros(2), 0), odd, (np.full(2, 2.0), 2)])
    assert (first[0].tolist(), first[1], third[0].tolist(), third[1]) == ([0, 0], 0, [2, 2], 2)
    assert type(second) is type(odd) and len(second) == len(odd)


def test_one_row_lacks_its_array():
    first, second, third = batch_of([{"x": np.zeros(2)}, {"x": None}, {"x": np.ones(2)}])["x"]
    assert (first.tolist(), second, third.tolist()) == ([0, 0], None, [1, 1])


def test_arrays_of_another_shape_are_refused_by_key():
    with pytest.raises(ds.DatasetError, match=r"different shapes in column 'x'.*row 2"):
        batch_of([{"x": np.zeros(n)} for n in (2, 2, 3)])


def test_a_map_on_a_key_leaves_the_sources_dicts_alone():
    rows = [{"ids": [n]} for n in range(3)]

    def grown(ids):
        ids.append(9)
        return ids

    assert batch_of(rows, then=lambda data: data.map(grown, "ids")) == {"ids": [[0, 9], [1, 9], [2, 9]]}
    assert rows == [{"ids": [n]} for n in range(3)]


def test_map_batches_may_refill_what_it_returned():
    out = np.zeros((2, 4096))

    def into_buffer(batch):
        out[:] = batch["n"][:, None]
        return {"x": out}

    batch = batch_of([{"n": n} for n in range(6)], then=lambda data: data.map_batches(into_buffer, 2))
    assert batch["x"][:, -1].tolist() == list(range(6))


@pytest.mark.parametrize("kind", [list, np.array])
def test_buckets_measure_the_sequence_under_a_key(kind):
    rows = [{"ids": kind(range(length)), "n": length} for length in (1, 5, 2, 6, 3, 7)]
    data = ds.from_items(rows).filter(lambda row: row["n"] != 2).bucket_batch_by_length("ids", [4], [2, 3])
    assert [batch["n"].tolist() for batch in data] == [[1, 3], [5, 6, 7]]


@pytest.mark.parametrize("row", [{"ids": np.array(3)}, {"ids": 3}, {"text": [3]}, [3]])
def test_buckets_name_a_row_that_has_no_length(row):
    with pytest.raises(ds.DatasetError) as caught:
        list(ds.from_items([{"ids": [1]}, row]).bucket_batch_by_length("ids", [4], [2, 2]))
    assert (caught.value.stage, caught.value.index) == ("length(ids)", 1)
