import gzip
import json
import zlib

import numpy as np
import pytest

import loader as ds
from loader._core.errors import PIPELINE_HEADLINE
from loader.sources import tfrecord_shards, tfrecord_stream
from tests.formats import stored
from tests.formats.examples import example, floats, ints, same, strings, write_records

COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
FILES = [[0, 1, 2], [10, 11, 12, 13], [20, 21, 22, 23, 24]]
ALL = [number for file in FILES for number in file]


def schema_of(**columns):
    schema = ds.Schema()
    for name, (kind, shape) in columns.items():
        schema.add_column(name, kind, shape)
    return schema


def rows_of(dataset):
    return list(dataset.create_dict_iterator(1, output_numpy=True))


def numbers(dataset):
    return [number for row in rows_of(dataset) for number in row["n"].ravel().tolist()]


@pytest.fixture(params=["", "GZIP"])
def compression(request):
    return request.param


@pytest.fixture
def load(tmp_path, compression):
    """Write lists of records as files, and make datasets of them."""

    def make(*files, num_parallel_workers=1, shuffle=False, **options):
        files = files or [[example(n=ints(number)) for number in file] for file in FILES]
        for number, records in enumerate(files):
            if not (path := tmp_path / f"part{number}").exists():
                write_records(path, records, COMPRESSORS[compression])
        return ds.TFRecordDataset(
            tmp_path / "part*",
            shuffle=shuffle,
            num_parallel_workers=num_parallel_workers,
            compression_type=compression,
            **options,
        )

    return make


@pytest.mark.parametrize(("suffix", "kind"), [("", None), (".gz", "GZIP"), (".zlib", "ZLIB")])
def test_files_written_by_tensorflow(suffix, kind):
    path, schema = stored.FIXTURES / f"rows.tfrecord{suffix}", stored.tfrecord_schema(ds.Schema)
    dataset = ds.TFRecordDataset(path, schema, shuffle=False, compression_type=kind)
    stored.assert_rows(rows_of(dataset), stored.rows())
    assert len(dataset) == 10


def test_without_a_schema_the_first_record_gives_the_columns(load):
    first = example(z=floats(0.5), b=strings(b"ab", b"c"), n=ints(1, 2))
    later = example(extra=ints(9), n=ints(), b=strings(b"x\0"), z=floats(1, 2))
    rows = rows_of(load([first, later]))
    assert [list(row) for row in rows] == [["b", "n", "z"]] * 2
    assert [row["b"].tobytes() for row in rows] == [b"abc ", b"x\0"]
    assert same(rows[0]["z"], np.float32([0.5])) and same(rows[1]["n"], np.int64([]))
    assert load(columns_list=["z", "b"]).get_col_names() == ["z", "b"]


def test_a_schema_file_gives_types_and_caps_the_rows(load, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps({"numRows": 4, "columns": {"n": {"type": "int16", "rank": 0}}}))
    dataset = load(schema=path)
    assert (dataset.output_types(), dataset.output_shapes(), len(dataset)) == ([np.int16], [[]], 4)
    assert numbers(dataset) == ALL[:4]
    assert numbers(load(schema=path, num_samples=6)) == ALL[:6]


@pytest.mark.parametrize("mode", list(ds.Shuffle))
def test_shuffle_modes(load, mode):
    with load(shuffle=mode).create_tuple_iterator(output_numpy=True) as iterator:
        epochs = [[row[0].item() for row in iterator] for _ in range(20)]
    assert all(sorted(epoch) == ALL for epoch in epochs)
    files = [[number // 10 for number in epoch] for epoch in epochs]
    observed = {
        "files move": any(order != sorted(order) for order in files),
        "files mix": any(np.count_nonzero(np.diff(order)) > 2 for order in files),
        "rows move": any(sorted(epoch, key=lambda number: number // 10) != ALL for epoch in epochs),
    }
    expected = {"FALSE": set(), "FILES": {"files move"}, "INFILE": {"rows move"}}.get(
        mode.name, set(observed)
    )
    assert {name for name, seen in observed.items() if seen} == expected


def test_the_shuffle_buffer_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(tfrecord_stream, "_BUFFER_BYTES", 100)
    records = iter([{"bytes": bytes([number]) * 10} for number in range(50)])
    shuffled = tfrecord_stream._shuffled(records, np.random.default_rng(0))
    first = next(shuffled)
    assert records.__length_hint__() == 39
    assert sorted(record["bytes"][0] for record in [first, *shuffled]) == list(range(50))


def test_shards_are_whole_files_dealt_in_turn(load):
    uneven = {"num_shards": 2, "shard_equal_rows": False}
    assert [numbers(load(shard_id=i, **uneven)) for i in range(2)] == [FILES[0] + FILES[2], FILES[1]]
    assert sorted(numbers(load(shard_id=1, shuffle=True, **uneven))) == FILES[1]
    with pytest.raises(ds.DatasetError, match=r"4 shards needs a file.*shard_equal_rows=True"):
        numbers(load(num_shards=4, shard_id=0))


@pytest.mark.parametrize("shard_id", [0, 1])
@pytest.mark.parametrize(("most", "words"), [(99, "one has 4 rows and another 8"), (5, "may differ")])
def test_unequal_shards_are_refused(load, monkeypatch, shard_id, most, words):
    monkeypatch.setattr(tfrecord_shards, "_MOST_RECORDS_COUNTED", most)
    with pytest.raises(ds.DatasetError, match=f"{words}.*shard_equal_rows=True"):
        numbers(load(num_shards=2, shard_id=shard_id))


def test_equal_shards_are_not_refused(load, monkeypatch):
    short, long = example(n=ints(1)), example(n=ints(*range(99)))
    files = [short] * 2, [long] * 4, [short] * 2
    assert len(numbers(load(*files, num_shards=2, shard_id=0))) == 4
    assert len(numbers(load(*files, num_shards=1, shard_id=0))) == 400
    for most in (99, 0):
        monkeypatch.setattr(tfrecord_shards, "_MOST_RECORDS_COUNTED", most)
        assert len(numbers(load(*files, num_shards=3, shard_id=0, num_samples=2))) == 2


def test_a_bad_file_of_another_shard_does_not_stop_this_one(load, tmp_path):
    dataset = load(num_shards=2, shard_id=0, shard_equal_rows=False)
    (tmp_path / "part1").write_bytes(b"not a record file")
    assert numbers(dataset) == FILES[0] + FILES[2]


def test_equal_shards_are_runs_that_wrap_round(load):
    shards = [load(num_shards=5, shard_id=i, shard_equal_rows=True) for i in range(5)]
    assert list(map(numbers, shards)) == [[0, 1, 2], [10, 11, 12], [13, 20, 21], [22, 23, 24], [0, 1, 2]]
    assert list(map(len, shards)) == [3] * 5
    assert numbers(load(num_shards=2, shard_id=1, shard_equal_rows=True, num_samples=2)) == [13, 20]


@pytest.mark.parametrize("mode", [ds.Shuffle.GLOBAL, ds.Shuffle.FILES, ds.Shuffle.INFILE])
def test_shuffled_equal_shards_cover_every_row_once(load, mode):
    shards = [numbers(load(shuffle=mode, num_shards=4, shard_id=i, shard_equal_rows=True)) for i in range(4)]
    assert list(map(len, shards)) == [3] * 4
    assert sorted(np.concatenate(shards)) == ALL


def test_a_cached_epoch_needs_no_files_and_shuffles_anew(load, tmp_path):
    with load(shuffle=True, cache=ds.DatasetCache()).create_tuple_iterator(output_numpy=True) as iterator:
        first = [row[0].item() for row in iterator]
        for path in tmp_path.iterdir():
            path.unlink()
        second = [row[0].item() for row in iterator]
    assert first != second
    assert sorted(first) == sorted(second) == ALL


@pytest.mark.parametrize("options", [{}, {"num_shards": 3, "shard_id": 1, "shard_equal_rows": True}])
def test_a_worker_gives_the_order_that_the_trainer_gives(load, options):
    ds.config.set_seed(1)
    here, there = (load(shuffle=True, num_parallel_workers=n, **options).repeat(2) for n in (1, 2))
    assert numbers(here) == numbers(there)
    assert "trainer process, in order:\n  source" not in there.explain()


def test_spawned_workers(load):
    ds.config.set_multiprocessing_start_method("spawn")
    assert numbers(load(num_parallel_workers=2).batch(8)) == ALL


def test_resume(load):
    iterator = load(shuffle=True).create_tuple_iterator(num_epochs=1, output_numpy=True)
    head = [next(iterator)[0].item() for _ in range(5)]
    resumed = load(shuffle=True).create_tuple_iterator(num_epochs=1, output_numpy=True)
    resumed.load_state_dict(iterator.state_dict())
    tail = [row[0].item() for row in resumed]
    assert tail == [row[0].item() for row in iterator]
    assert sorted(head + tail) == ALL


def test_batches_are_the_same_by_every_path(load):
    records = [example(n=ints(i, -i, 300 * i), f=floats(i), s=strings(b"x" * i)) for i in range(50)]
    schema = schema_of(n=("int32", [3]), f=("float64", []), s=("string", []))
    files = records[:21], records[21:]
    expected = {"n": np.int32([[i, -i, 300 * i] for i in range(50)]), "f": np.arange(50.0)}
    expected["s"] = np.array(["x" * i for i in range(50)])
    for workers in (1, 2):
        source = load(*files, schema=schema, num_parallel_workers=workers)
        for dataset in source.batch(16), source.map(lambda n: n, "n").batch(16):
            batches = rows_of(dataset)
            assert all(same(np.concatenate([b[name] for b in batches]), expected[name]) for name in expected)
    assert "2 worker processes" in source.batch(16).explain()


def test_variable_lengths_need_padded_batch(load):
    dataset = load([example(n=ints(*range(1, 1 + i))) for i in range(10)])
    (batch,) = rows_of(dataset.padded_batch(10, pad_info={}))
    assert same(batch["n"], np.tril(np.tile(np.arange(1, 10), (10, 1)), -1))
    with pytest.raises(ds.DatasetError, match="shape"):
        rows_of(dataset.batch(10))


def test_a_list_that_is_absent_or_has_no_kind_is_empty(load):
    records = [example(n=ints(0), boxes=b""), example(n=ints(1), boxes=floats(1, 2), tags=strings(b"a"))]
    records += [example(n=ints(2))] * 8
    schema = schema_of(boxes=("float64", [-1, 2]), tags=("string", [-1]))
    rows = rows_of(load(records, schema=schema))
    assert [(row["boxes"].shape, row["tags"].tolist()) for row in rows[:3]] == [
        ((0, 2), []),
        ((1, 2), ["a"]),
        ((0, 2), []),
    ]
    (batch,) = rows_of(load(records, schema=schema).padded_batch(10, pad_info={}))
    assert same(batch["boxes"], np.float64([[[0, 0]], [[1, 2]]] + [[[0, 0]]] * 8))
    (batch,) = rows_of(load(records, schema=schema).skip(2).batch(8))
    assert same(batch["boxes"], np.empty((8, 0, 2))) and batch["tags"].shape == (8, 0)


@pytest.mark.parametrize("name", ["label", "Labels", "lables"])
def test_a_misspelt_list_in_a_schema_is_not_read_as_empty(load, name):
    with pytest.raises(ds.DatasetError, match=f"'{name}' is in none .* which have 'labels'"):
        rows_of(load([example(labels=ints(1))] * 3, schema=schema_of(**{name: ("int64", [-1])})))


def test_a_rare_list_may_have_a_name_like_another(load):
    records = [example(labels=ints(1)), example(label=ints(2))]
    rows = rows_of(load(records, schema=schema_of(label=("int64", [-1]))))
    assert [row["label"].tolist() for row in rows] == [[], [2]]


def test_without_a_schema_later_records_give_the_type_of_an_absent_list(load):
    files = [example(n=ints(0), boxes=b"")], [example(n=ints(1), boxes=floats(1), tags=ints(2))]
    assert same(rows_of(load(*files))[0]["boxes"], np.float32([]))
    assert same(rows_of(load(*files, columns_list=["tags"]))[0]["tags"], np.int64([]))
    with pytest.raises(ds.DatasetError, match=r"'tag' is missing. The record has \['boxes', 'n'\]"):
        rows_of(load(*files, columns_list=["tag"]))


@pytest.mark.parametrize(
    ("bad", "schema", "words"),
    [
        (example(m=ints(1)), ("int64", []), r"Feature 'n' is missing. The record has \['m'\]"),
        (example(n=floats(1)), None, "Feature 'n' has the type float_list, but .* int64_list in the first"),
        (
            example(n=floats(1)),
            ("int64", [-1]),
            "Feature 'n' has the type float_list.* the schema says int64",
        ),
        (example(n=ints(1, 2)), ("int64", []), r"Feature 'n' has 2 values.* shape \[\]"),
        (b"plain text", None, "The bytes are not a serialized tf.train.Example"),
    ],
    ids=["missing", "changed", "type", "shape", "other"],
)
def test_a_bad_record_is_named_after_the_good_batches(load, tmp_path, bad, schema, words):
    good = [example(n=ints(1))] * 10
    dataset = load(good, [*good[:7], bad, *good], schema=schema and schema_of(n=schema))
    iterator = dataset.batch(10).create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert len(next(iterator)[0]) == 10
    with pytest.raises(ds.DatasetError, match=f"record 7 of {tmp_path}/part1. {words}") as caught:
        next(iterator)
    assert str(caught.value).startswith(PIPELINE_HEADLINE)


def test_checksums_are_verified_unless_turned_off(load, tmp_path, compression):
    write_records(path := tmp_path / "part0", [example(n=ints(4))] * 9)
    damaged = bytearray(path.read_bytes())
    damaged[-5] ^= 1
    path.write_bytes(COMPRESSORS[compression](damaged))
    with pytest.raises(ds.DatasetError, match=r"record 8 of .*part0\. The checksum of its data is wrong"):
        numbers(load([], num_parallel_workers=2).batch(9))
    assert numbers(load([], verify_checksums=False)) == [4] * 8 + [5]


def test_a_cut_off_file(load, tmp_path):
    dataset = load()
    (tmp_path / "part1").write_bytes((tmp_path / "part1").read_bytes()[:-3])
    with pytest.raises(ds.DatasetError, match=r"record \d of .*part1\. .*cut off"):
        numbers(dataset)


def test_a_compressed_file_read_as_plain():
    with pytest.raises(ds.DatasetError, match="Pass compression_type='GZIP'"):
        rows_of(ds.TFRecordDataset(stored.FIXTURES / "rows.tfrecord.gz"))


def test_empty_files(load, tmp_path):
    (tmp_path / "part0").write_bytes(b"")
    with pytest.raises(ValueError, match="part0' is empty"):
        load()


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"compression_type": "gzip"}, ValueError, "compression_type"),
        ({"shuffle": "files"}, TypeError, "shuffle"),
        ({"num_shards": 2}, RuntimeError, "shard_id"),
        ({"num_samples": -1}, ValueError, "num_samples"),
        ({"shard_equal_rows": 1}, TypeError, "shard_equal_rows"),
        ({"schema": schema_of(a=("int64", [])), "columns_list": ["b"]}, ValueError, "schema has only"),
    ],
)
def test_bad_arguments(options, kind, words):
    with pytest.raises(kind, match=words):
        ds.TFRecordDataset(stored.FIXTURES / "rows.tfrecord", **options)
