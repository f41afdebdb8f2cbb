"""Items stay what they are, through every operator and iterator."""

import collections
import dataclasses
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import loader as ds
from loader import vision
from loader._core import columnar
from loader._core.items import Item
from loader._core.table import Table
from tests.items.corpora import plain, run

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Example:
    text: str
    label: int


def rows_of(dataset, workers=0):
    return run(dataset, workers=workers)[0]


ODD = [
    None,
    "text\0",
    b"\0",
    (1, "a"),
    Point(1, [2]),
    Example("a", 1),
    [[1], [2, 3]],
    2**80,
    {},
    {1: {2: None}},
]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("source", [list, iter, lambda rows: lambda: iter(rows)])
def test_any_value_is_a_row(source, workers):
    found = rows_of(ds.from_items(source(ODD)).map(lambda row: row).filter(lambda row: True), workers)
    assert found == ODD and list(map(type, found)) == list(map(type, ODD))


def test_a_loop_over_the_dataset_gives_items_in_the_stored_order():
    data = ds.from_items([{"n": n} for n in range(20)])
    assert list(data) == [{"n": n} for n in range(20)] and len(data) == 20


@pytest.mark.parametrize("workers", [0, 1])
def test_a_map_that_changes_its_row_does_not_change_the_source(workers):
    def grow(row):
        row["ids"].append(0)
        row["x"] += 1
        return row

    data = ds.from_items([{"ids": [1], "x": np.zeros(2)}]).repeat(3).map(grow)
    assert plain(rows_of(data, workers)) == [{"ids": [1, 0], "x": ("float64", [1, 1])}] * 3


@pytest.mark.parametrize("make", [ds.from_items, lambda rows: ds.from_shards([0], lambda _: rows())])
def test_a_generator_may_refill_its_row(make):
    def rows():
        row = {"x": np.zeros(1, int)}
        for row["n"] in range(3):
            row["x"][0] = row["n"]
            yield row

    assert plain(rows_of(make(rows).batch(3))) == [
        {"x": ("int64", [[0], [1], [2]]), "n": ("int64", [0, 1, 2])}
    ]


@pytest.mark.parametrize("barrier", [False, True])
def test_a_batch_stacks_numbers_and_arrays_and_lists_the_rest(barrier):
    def row(n):
        meta = {"pair": (n, "a"), "example": Example(str(n), n), "point": Point(np.float32(n), None)}
        return {"x": np.full(2, n, "u1"), "text": str(n), "ids": [1] * n, "maybe": n or None, "meta": meta}

    data = ds.from_items([row(0), row(1)])
    (batch,) = rows_of((data.filter(bool) if barrier else data).batch(2), 2)
    meta = batch.pop("meta")
    assert plain(batch) == {
        "x": ("uint8", [[0, 0], [1, 1]]),
        "text": ["0", "1"],
        "ids": [[], [1]],
        "maybe": [None, 1],
    }
    assert plain(list(meta["pair"])) == [("int64", [0, 1]), ["a", "a"]]
    assert (meta["example"].text, meta["example"].label.tolist()) == (["0", "1"], [0, 1])
    assert (meta["point"].x.dtype, meta["point"].y) == (np.float32, [None, None])


def test_a_key_that_some_rows_lack_is_none_in_a_batch():
    assert rows_of(ds.from_items([{"a": "x"}, {"b": "y"}]).batch(2)) == [{"a": ["x", None], "b": [None, "y"]}]


def test_arrays_of_different_shapes_are_refused_by_name():
    with pytest.raises(ds.DatasetError, match=r"different shapes in column 'x'.*padded_batch"):
        rows_of(ds.from_items([{"x": np.zeros(n)} for n in (1, 2)]).batch(2))


def test_what_a_collator_returns_is_the_batch():
    data = ds.from_items(range(5)).batch(2, collate_fn=lambda rows, info: (rows, info.get_batch_num()))
    assert rows_of(data, 2) == [([0, 1], 0), ([2, 3], 1), ([4], 2)]


def test_per_batch_map_takes_keys():
    data = ds.from_items([{"a": 1, "t": "x"}, {"a": 2, "t": "y"}])
    doubled = data.batch(
        2, per_batch_map=lambda a, info: ([2 * n for n in a],), input_columns="a", output_columns="b"
    )
    assert plain(rows_of(doubled)) == [{"b": ("int64", [2, 4]), "t": ["x", "y"]}]


@pytest.mark.parametrize("barrier", [False, True])
def test_padding(barrier):
    data = ds.from_items([{"ids": [1] * n, "more": [2] * n, "t": "x"} for n in (1, 2, 5)])
    data = data.filter(bool) if barrier else data
    first = {"ids": ("int64", [[1, 0], [1, 1]]), "more": ("int64", [[2, 0], [2, 2]]), "t": ["x", "x"]}
    assert plain(rows_of(data.padded_batch(2))[0]) == first
    assert plain(rows_of(data.bucket_batch_by_length("ids", [3], [2, 2]))[0]) == first
    named = rows_of(data.padded_batch(2, pad_info={"ids": ([3], -1)}))[0]
    assert plain(named) == {
        "ids": ("int64", [[1, -1, -1], [1, 1, -1]]),
        "more": [[2], [2, 2]],
        "t": ["x", "x"],
    }
    with pytest.raises(ds.DatasetError, match="no key 'idz'"):
        rows_of(data.padded_batch(2, pad_info={"idz": None}))


def test_operators_take_keys():
    data = ds.from_items([{"a": n, "b": str(n), "c": None} for n in range(4)])
    changed = data.map(str.zfill, ["b", "a"], "z").filter(lambda z: z != "1", "z").rename("c", "d")
    assert rows_of(changed) == [{"d": None, "z": z} for z in ("0", "02", "003")]
    assert rows_of(data.map(lambda a: (a, -a), "a", ["p", "q"]).project(["q", "b"]).skip(3)) == [
        {"q": -3, "b": "3"}
    ]
    assert rows_of(ds.from_items([Example("a", 1)]).map(str.upper, "text")) == [Example("A", 1)]
    with pytest.raises(ds.DatasetError, match=r"no key 'x'. Its keys are \['a', 'b', 'c'\]"):
        rows_of(data.map(str, "x"))


def test_zip_concat_split_flat_map_and_cache():
    letters, numbers = ds.from_items(["a", "b", "c"]), ds.from_items([{"n": n} for n in range(3)])
    assert rows_of(letters.zip(numbers))[1] == ("b", {"n": 1})
    assert rows_of(numbers.zip(numbers.rename("n", "m")), 2)[2] == {"n": 2, "m": 2}
    assert rows_of(letters + numbers.take(1)) == ["a", "b", "c", {"n": 0}]
    assert sorted(row for part in letters.split([2, 1]) for row in part) == ["a", "b", "c"]
    assert rows_of(letters.flat_map(lambda row: ds.from_items([row] * 2)).take(3)) == ["a", "a", "b"]
    cached = ds.mix([letters, letters.map(str.upper)], [1, 1]).map(lambda row: row * 2).cache()
    assert list(cached) == list(cached) == ["aa", "AA", "bb", "BB", "cc", "CC"]
    with pytest.raises(TypeError, match="items and datasets of columns"):
        letters + ds.NumpySlicesDataset([1])


def test_map_batches_gets_arrays_and_lists():
    def look(rows):
        assert (rows["n"].dtype, rows["x"].shape[1:]) == (np.int64, (2,))
        assert type(rows["text"][0]) is str and type(rows["ids"][0]) is list
        return {"n": np.repeat(rows["n"], 2), "ids": [[*ids, 9] for ids in rows["ids"] for _ in "ab"]}

    data = ds.from_items([{"n": n, "x": np.zeros(2), "text": "t", "ids": [n]} for n in range(3)])
    expected = [{"n": n, "ids": [n, 9]} for n in (0, 0, 1, 1, 2, 2)]
    assert (
        rows_of(data.map_batches(look, 2), 2) == rows_of(data.filter(bool).map_batches(look, 2)) == expected
    )
    assert rows_of(ds.from_items(["a b", "c"]).map_batches(lambda texts: " ".join(texts).split())) == [*"abc"]
    with pytest.raises(ds.DatasetError, match="equally long"):
        rows_of(data.map_batches(lambda rows: {"a": [1], "b": []}))


def test_a_source_with_getitems_is_read_a_batch_at_a_time():
    class Bulk:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index, "alone"

        def __getitems__(self, indices):
            return [(index, f"of {len(indices)}") for index in indices]

    assert [labels for _, labels in rows_of(ds.from_items(Bulk()).batch(2))] == [["of 2", "of 2"]] * 2


def test_pandas_is_read_by_position():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index=[7, 3])
    assert rows_of(ds.from_items(frame)) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    assert rows_of(ds.from_items(frame["b"])) == ["x", "y"]


@pytest.mark.parametrize("source", ["text", {"a": [1]}, 3])
def test_what_holds_no_rows_is_refused(source):
    with pytest.raises(TypeError, match=r"iterable"):
        ds.from_items(source)


def jpeg(seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (60, 80, 3), "u1")).save(file, "JPEG")
    return file.getvalue()


def test_built_in_operations_on_a_key_fuse_and_give_the_pixels_of_columns():
    ds.config.set_seed(1)
    steps = [vision.Decode(), vision.CenterCrop(32), vision.Normalize([9] * 3, [50] * 3), vision.HWC2CHW()]
    images = [jpeg(n) for n in range(4)]
    columns = ds.GeneratorDataset([(each,) for each in images], ["jpg"], shuffle=False).map(steps)
    items = (
        ds.from_items([{"jpg": each, "name": "x"} for each in images])
        .map(steps[:1], "jpg")
        .map(steps[1:], "jpg")
    )
    assert [row["jpg"].tolist() for row in rows_of(items, 2)] == [
        row["jpg"].tolist() for row in rows_of(columns)
    ]
    (batch,), (expected,) = rows_of(items.batch(4), 2), rows_of(columns.batch(4))
    assert plain(batch) == {"jpg": plain(expected["jpg"]), "name": ["x"] * 4}
    assert columns.explain().split("map(")[1].split(")")[0] + " on jpg" in items.explain()


def test_random_operations_draw_anew_for_each_row_and_alike_on_any_workers():
    ds.config.set_seed(1)
    steps = [vision.Decode(), vision.RandomResizedCrop(8), vision.RandomHorizontalFlip()]
    data = ds.from_items([{"jpg": jpeg(0)}] * 6).map(steps, "jpg", "image").batch(3)
    batches = rows_of(data)
    assert plain(batches) == plain(rows_of(data, 2))
    assert len({image.tobytes() for batch in batches for image in batch["image"]}) == 6


def test_pil_images_are_rows_and_are_listed():
    data = ds.from_items([{"image": Image.new("RGB", (4, n))} for n in (2, 3)]).filter(bool)
    assert [image.size for image in rows_of(data.batch(2), 2)[0]["image"]] == [(4, 2), (4, 3)]
    assert rows_of(data.map([vision.Resize((2, 2)), vision.ToTensor()], "image").batch(2))[0][
        "image"
    ].shape == (2, 3, 2, 2)


def test_the_getters_the_other_iterators_and_save_see_keys_as_columns(tmp_path):
    data = ds.from_items([{"x": np.ones(2, "f4"), "text": "a"}] * 2)
    assert (data.get_col_names(), data.output_shapes()) == (["x", "text"], [[2], []])
    assert [text for (text,) in data.create_tuple_iterator(["text"], 1)] == ["a", "a"]
    assert next(data.batch(2).create_dict_iterator())["x"].asnumpy().shape == (2, 2)
    data.save(tmp_path / "saved")
    assert [row["text"] for row in ds.MindDataset(tmp_path / "saved").iterator(1)] == ["a", "a"]
    assert ds.testing.check_resume(lambda: data.shuffle().filter(bool)) == 6


SCALARS = st.one_of(st.integers(), st.floats(allow_nan=False), st.booleans(), st.none(), st.text(max_size=2))
KINDS = [
    *(SCALARS, st.integers(0, 9), st.lists(st.integers(), max_size=3), st.lists(SCALARS, max_size=2)),
    st.integers(0, 9).map(np.int32),
    st.lists(st.integers(0, 9), max_size=3).map(lambda numbers: np.array(numbers, "i2")),
]
VALUES = st.sampled_from(KINDS).flatmap(lambda kind: st.lists(kind, min_size=1, max_size=4))


@given(st.lists(VALUES, min_size=1, max_size=3), st.randoms())
def test_a_table_only_stores_its_rows(groups, rng):
    tables = [columnar.joined([Item({"a": value}) for value in group]) for group in groups]
    assert set(map(type, tables)) == {Table}
    values = [value for group in groups for value in group]
    order = rng.sample(range(len(values)), len(values))
    table = pickle.loads(pickle.dumps(columnar.concatenated(tables).take(np.array(order))[1:]))
    assert repr([row["a"] for row in table.rows()]) == repr([values[place] for place in order[1:]])


def test_repr_shows_the_pipeline_and_runs_nothing():
    def tokenize(rows):
        raise AssertionError

    data = (
        ds.mix([ds.from_items([1]).shuffle(), ds.from_items([2])], [3, 1]).map_batches(tokenize, 4).batch(2)
    )
    assert repr(data).splitlines() == [
        "mix([from_items(<list>).shuffle(), from_items(<list>)], [3.0, 1.0], stop='first')",
        "  .map_batches(tokenize, 4)",
        "  .batch(2)",
    ]
    assert (
        repr(ds.NumpySlicesDataset([1]).map_batches(tokenize))
        == "NumpySlicesDataset(...)\n  .map_batches(tokenize)"
    )


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda data: data.map(str, num_workers=2), "num_parallel_workers="),
        (lambda data: data.batch(2, drop_last=True), "drop_remainder="),
        (lambda data: data.iterator(drop_last=True), r"batch\(..., drop_remainder=True\)"),
        (lambda data: data.create_dict_iterator(num_workers=2), r"iterator\(num_workers"),
        (lambda data: ds.from_items([1], num_workers=2), r"iterator\(num_workers"),
        (lambda data: ds.GeneratorDataset([1], "a", num_workers=2), "num_parallel_workers="),
    ],
)
def test_other_loaders_names_get_advice(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(ds.from_items([1]))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_map_on_a_key_owns_that_key_and_leaves_the_others_right(workers):
    def grow(ids):
        ids.append(0)
        return ids

    rows = [{"image": np.full((4, 4, 3), n, np.uint8), "ids": [n]} for n in range(4)]
    data = ds.from_items(rows).map([vision.Rescale(0.5, 0), vision.HWC2CHW()], "image").map(grow, "ids")
    expected = [(n / 2, [n, 0]) for n in range(4)]
    for _ in range(2):
        assert [(row["image"].mean(), row["ids"]) for row in rows_of(data, workers)] == expected
        (batch,) = rows_of(data.batch(4), workers)
        assert list(zip(batch["image"].mean((1, 2, 3)), batch["ids"], strict=True)) == expected
    assert [row["ids"] for row in rows] == [[0], [1], [2], [3]]


class Refilled:
    """Gives its one large array again and again, in the container that `wrap` makes."""

    def __init__(self, wrap):
        self.array, self.wrap = np.zeros(2000), wrap

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.array[:] = index
        return self.wrap(self.array)


def add_one(array):
    array += 1
    return array


@pytest.mark.parametrize("wrap", [lambda a: {"a": a}, lambda a: {"a": a[:]}, lambda a: {"a": a, "b": [a]}])
@pytest.mark.parametrize("steps", [(add_one, "a"), (lambda row: {"a": add_one(row["a"])},)])
def test_an_array_that_something_else_holds_is_copied(wrap, steps):
    source = Refilled(wrap)
    (batch,) = ds.from_items(source).map(*steps).batch(4).iterator(1, num_workers=0)
    assert batch["a"][:, 0].tolist() == [1, 2, 3, 4] and source.array[0] == 3


@pytest.mark.parametrize("steps", [(add_one, "a"), (lambda row: {"a": add_one(row["a"])},)])
def test_an_array_in_a_container_that_something_else_holds_is_copied(steps):
    rows = [{"a": np.zeros(2000)} for _ in range(2)]
    list(ds.from_items(rows).map(*steps).batch(2).iterator(1, num_workers=0))
    assert not any(row["a"].any() for row in rows)


def test_tuples_stay_tuples_across_a_barrier():
    rows = [(np.full(2, n), n, f"w{n}") for n in range(4)]
    kept = ds.from_items(rows).filter(len)
    assert repr(list(kept.iterator(1))) == repr(rows)
    assert repr(list(kept.batch(4).iterator(1))) == repr(list(ds.from_items(rows).batch(4).iterator(1)))
    assert list(kept.map_batches(lambda given: [type(row).__name__ for row in given])) == ["tuple"] * 4


@pytest.mark.parametrize("kind", ["items", "columns"])
def test_an_image_that_a_function_changes_stays_as_it_was(kind, tmp_path):
    def shrunk(row):
        assert row["image"].format == "PNG"
        row["image"].load()[0, 0] = 9
        row["image"].thumbnail((2, 2))
        return row["image"].width

    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    (image := Image.open(tmp_path / "a.png")).load()
    rows = [{"image": image}]
    data = ds.from_items(rows) if kind == "items" else ds.GeneratorDataset(rows, "row")
    assert len(list(data.map(shrunk).iterator(1, num_workers=0))) == 1
    assert (image.size, image.getpixel((0, 0))) == ((8, 8), 0)


def test_per_batch_map_cannot_drop_rows_of_some_keys():
    data = ds.from_items([{"a": 1, "b": 2}] * 2).batch(
        2, per_batch_map=lambda a, info: a[1:], input_columns="a"
    )
    with pytest.raises(ds.DatasetError, match="only if all columns drop as many"):
        list(data)


def test_an_async_predicate_is_refused():
    async def never(row):
        return False

    with pytest.raises(ds.DatasetError, match="cannot be `async def`"):
        list(ds.from_items([1]).filter(never))
