import numpy as np
import pytest
from PIL import Image

import loader as ds
from tests.small import count, epochs, pipeline_error, read, rows, stream, table, ten, user_error, values


class Stated:
    def __init__(self, stated, real):
        self.stated, self.real = stated, real

    def __len__(self):
        return self.stated

    def __iter__(self):
        return iter(range(self.real))


@pytest.mark.parametrize(
    ("value", "dtype", "shape"),
    [
        (1, "int64", ()),
        (2**63, "uint64", ()),
        (1.5, "float64", ()),
        (True, "bool", ()),
        ("text", "<U4", ()),
        (b"ab", "S2", ()),
        (np.float16(1), "float16", ()),
        (np.zeros((2, 3), np.uint8), "uint8", (2, 3)),
        (np.arange(2, dtype=np.int8).view(ds.Tensor), "int8", (2,)),
        ([1, 2], "int64", (2,)),
        (((1.0, 2.0),), "float64", (1, 2)),
    ],
)
def test_values_become_columns_from_sources_and_maps(value, dtype, shape):
    for dataset in (rows((value,)), rows(0).map(lambda _: (value,))):
        (row,) = read(dataset)
        assert (type(row["a"]), row["a"].dtype, row["a"].shape) == (np.ndarray, dtype, shape)


@pytest.mark.parametrize("value", [2**64, None, object(), np.array([None])], ids=type)
def test_values_that_no_column_holds(value):
    for dataset in (rows((value,)), rows(0).map(lambda _: value)):
        with user_error("only store as an object"):
            read(dataset)


def test_a_list_is_several_columns_from_a_source_and_one_from_a_map():
    assert table(rows([1, 2], {3, 4}, names="ab")) == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert values(rows(0).map(lambda _: [1, 2])) == [[1, 2]]
    with user_error("2 values for 1 columns"):
        read(rows([1, 2]))


@pytest.mark.parametrize("value", [np.arange(2), {"a": 1, "b": 2}], ids=type)
def test_arrays_and_dicts_are_never_split_over_columns(value):
    with user_error("1 values for 2 columns"):
        read(rows(value, names="ab"))


def test_a_pil_image_from_a_map_is_an_array():
    (row,) = read(rows(0).map(lambda _: Image.new("RGB", (4, 2))))
    assert (row["a"].shape, row["a"].dtype) == ((2, 4, 3), np.uint8)


def test_bytes_keep_their_trailing_nuls():
    assert values(rows(b"a\0\0", b"b")) == [b"a\0\0", b"b"]
    assert values(rows(b"a\0\0", b"b").batch(2)) == [[b"a\0\0", b"b"]]


def test_big_endian_arrays_are_refused():
    with pipeline_error("Big-endian"):
        read(rows(np.array([1], ">i4")))


def test_column_types_are_checked_and_not_cast():
    assert read(rows(np.int32(1), column_types=[np.int32]))[0]["a"].dtype == np.int32
    with user_error("declared as int32"):
        read(rows(1, column_types=[np.int32]))


def test_a_schema_gives_names_and_types():
    schema = ds.Schema()
    schema.add_column("x", "float64")
    assert table(ds.GeneratorDataset([0.5], schema=schema)) == [{"x": 0.5}]
    with user_error("declared as float64"):
        read(ds.GeneratorDataset([1], schema=schema))


def test_functions_get_writable_arrays_and_untouched_dicts():
    seen = []
    ds.config.set_debug_mode(True)
    read(rows((1, "text", {"k": 2}), names="abc").filter(lambda *row: seen.extend(row)))
    assert [(type(value), value.shape, value.flags.writeable) for value in seen[:2]] == [
        (np.ndarray, (), True)
    ] * 2
    assert type(seen[2]["k"]) is int


def test_a_random_access_source_gets_python_ints_and_is_not_copied():
    class Source(list):
        def __getitem__(self, index):
            return type(index).__name__ + super().__getitem__(index)

    source = Source("ab")
    dataset = ds.GeneratorDataset(source, "a", shuffle=False)
    source[0] = "!"
    source.append("too late")
    assert values(dataset) == ["int!", "intb"]
    assert dataset.source is source


def test_an_empty_source_fails_when_it_runs():
    dataset = rows()
    with pipeline_error("empty"):
        read(dataset)


def test_random_access_sources_shuffle_anew_each_epoch_by_default():
    first, second = epochs(count(50), 2)
    assert sorted(first) == sorted(second) == list(range(50)) != first != second


@pytest.mark.parametrize(
    "make", [lambda: lambda: iter(range(5)), lambda: (i for i in range(5)), lambda: Stated(5, 5)]
)
def test_iterable_sources_serve_every_epoch(make):
    dataset = ds.GeneratorDataset(make(), "a", num_parallel_workers=2)
    assert len(dataset) == 5
    assert epochs(dataset, 2) == [[0, 1, 2, 3, 4]] * 2


@pytest.mark.parametrize("source", [lambda: iter(range(5)), iter(range(5)), Stated(5, 5), {1, 2}])
def test_an_iterable_refuses_to_be_shuffled(source):
    with pytest.raises(ValueError, match=r"shuffle=True needs .* \.shuffle\(buffer_size\)"):
        ds.GeneratorDataset(source, "a", shuffle=True)


def test_an_iterator_that_is_used_up_is_no_empty_epoch():
    once = iter(range(5))
    dataset = ds.GeneratorDataset(lambda: once, "a")
    assert values(dataset) == [0, 1, 2, 3, 4]
    with user_error("used up"):
        read(dataset)


def test_a_generator_object_that_refills_its_buffer_or_fails_does_so_in_every_epoch():
    def refilling():
        buffer = np.zeros(1, int)
        for buffer[0] in range(3):
            yield buffer
        raise OSError("the end")

    dataset = ds.GeneratorDataset(refilling(), "a")
    assert epochs(dataset.take(3), 2) == [[[0], [1], [2]]] * 2
    for _ in range(2):
        with user_error("the end"):
            read(dataset)


def test_a_generator_runs_once_whatever_the_workers():
    starts = []
    dataset = ds.GeneratorDataset(lambda: starts.append(1) or iter(range(9)), "a", num_parallel_workers=3)
    assert values(dataset.map(abs, num_parallel_workers=3)) == list(range(9))
    assert starts == [1]


@pytest.mark.parametrize("real", [2, 4])
def test_a_wrong_len_is_an_error(real):
    with user_error(r"len\(\) is 3"):
        read(ds.GeneratorDataset(Stated(3, real), "a"))


@pytest.mark.parametrize(("num_samples", "size"), [(None, 10), (0, 10), (3, 3), (30, 10)])
def test_num_samples(num_samples, size):
    for source in (range(10), Stated(10, 10), lambda: iter(range(10))):
        dataset = ds.GeneratorDataset(source, "a", num_samples=num_samples)
        assert len(dataset) == len(read(dataset)) == size


def test_a_batch_sampler_gives_stacked_or_collated_batches():
    batches = [[0, 1], [5], [2, 2, 2]]
    assert values(count(batch_sampler=batches)) == batches
    assert len(count(batch_sampler=batches)) == 3
    assert epochs(count(batch_sampler=iter(batches), collate_fn=lambda a: np.sum(a)), 2) == [[1, 5, 6]] * 2


@pytest.mark.parametrize(
    ("batches", "match"), [([[10]], "out of range"), ([[]], "one index"), ([1], "lists")]
)
def test_bad_batches_from_a_batch_sampler(batches, match):
    with pipeline_error(match):
        read(count(batch_sampler=batches))


def test_indexing_follows_the_sampler_without_its_shuffling():
    assert ten()[3] == count()[3] == (3,)
    assert count(sampler=[7, 2])[0] == count(sampler=ds.SubsetRandomSampler([7, 2]))[0] == (7,)
    assert count(num_shards=2, shard_id=1)[1] == (3,)
    for index in (10, -1):
        with pipeline_error("out of range"):
            ten()[index]
    with pytest.raises(TypeError):
        stream()[0]


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (TypeError, {"source": 1}),
        (TypeError, {"shuffle": 1}),
        (TypeError, {"shuffle": ds.Shuffle.GLOBAL}),
        (TypeError, {"sampler": 1}),
        (RuntimeError, {"source": type("Bare", (), {"__getitem__": lambda self, index: index})()}),
        (ValueError, {"column_names": None}),
        (ValueError, {"column_names": ["a", "a"]}),
        (ValueError, {"column_types": [np.int32, np.int32]}),
        (ValueError, {"num_samples": -1}),
        (ValueError, {"num_parallel_workers": 0}),
        (ValueError, {"num_parallel_workers": 10**6}),
        (ValueError, {"num_shards": 2}),
        (ValueError, {"shard_id": 0}),
        (ValueError, {"num_shards": 2, "shard_id": 2}),
        (ValueError, {"sampler": ds.SequentialSampler(), "shuffle": False}),
        (ValueError, {"sampler": ds.SequentialSampler(), "num_samples": 1}),
        (ValueError, {"sampler": ds.SequentialSampler(), "num_shards": 2, "shard_id": 0}),
        (ValueError, {"sampler": ds.PKSampler(2)}),
        (ValueError, {"collate_fn": len}),
        (ValueError, {"batch_sampler": [[0]], "shuffle": True}),
        (ValueError, {"source": Stated(1, 1), "sampler": [0]}),
        (ValueError, {"source": Stated(1, 1), "num_shards": 2, "shard_id": 0}),
    ],
)
def test_bad_arguments(error, options):
    with pytest.raises(error):
        ds.GeneratorDataset(**{"source": [1], "column_names": "a", **options})
