import itertools
import os
import signal
import threading

import numpy as np
import pytest
from PIL import Image

import loader as ds
from tests.processes import Rows, first_column, first_time, one_epoch


class Counted:
    """A function that counts its calls in every process."""

    def __init__(self, path, function=lambda value: value):
        self.path, self.function = path, function
        path.touch()

    def __call__(self, value):
        with open(self.path, "a") as file:
            file.write(".")
        return self.function(value)

    @property
    def calls(self):
        return len(self.path.read_text())


@pytest.fixture
def load(tmp_path):
    return Counted(tmp_path / "loads")


@pytest.fixture
def decode(tmp_path):
    return Counted(tmp_path / "decodes", lambda value: value * 10)


def source(make, workers=2, length=40, **options):
    return ds.GeneratorDataset(Rows(length, make), ["x"], num_parallel_workers=workers, **options)


def epochs(data, count=3):
    with data.create_tuple_iterator(num_epochs=count, output_numpy=True) as rows:
        return [[row[0].tolist() for row in rows] for _ in range(count)]


@pytest.mark.parametrize(("workers", "processes"), [(2, True), (1, True), (2, False), (1, None)])
def test_each_row_is_made_once_and_epochs_shuffle_as_without_a_cache(load, decode, workers, processes):
    ds.config.set_seed(3)
    expected = epochs(source(lambda i: i * 10).batch(4))
    data = (
        source(load, workers).map(decode, python_multiprocessing=processes, cache=ds.DatasetCache()).batch(4)
    )
    assert first_column(data) == expected[0]
    assert epochs(data) == expected and expected[0] != expected[1]
    assert load.calls == decode.calls == 40


def large_columns(i):
    pixels = np.arange(3 * 120 * 100).reshape(3, 120, 100) + i
    return pixels.astype(np.uint8).T, i, pixels[::2].astype(np.float16), pixels % 3 == 0, {"inside": pixels}


AFTER_THE_CACHE = {
    "nothing": lambda data: data,
    "batch": lambda data: data.batch(3),
    "padding": lambda data: data.project(["a", "c"]).padded_batch(3, pad_info={"c": ([4, 120, 100], 7)}),
    "collator": lambda data: data.batch(3, per_batch_map=lambda a, info: (a[::-1],), input_columns="a"),
    "map in place": lambda data: data.map(lambda a: np.add(a, 1, out=a), "a").batch(3),
    "operation": lambda data: data.map(ds.transforms.TypeCast("int32"), "c"),
    "filter": lambda data: data.filter(lambda a: a[0, 0, 0] % 2, "a").batch(2),
    "buckets": lambda data: data.project(["a", "b"]).bucket_batch_by_length(["a"], [50], [2, 2]),
    "zip and concat": lambda data: ds.zip((data.project("a"), data.project("d"))) + data.project(["a", "d"]),
    "second cache": lambda data: data.cache().batch(3),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("steps", AFTER_THE_CACHE.values(), ids=AFTER_THE_CACHE)
def test_hits_on_large_columns_are_what_the_misses_were(steps, workers):
    data = ds.GeneratorDataset(
        Rows(6, large_columns), [*"abcde"], shuffle=False, num_parallel_workers=workers
    )
    expected = list(steps(data).create_tuple_iterator(num_epochs=1, output_numpy=True))
    with steps(data.cache()).create_tuple_iterator(num_epochs=3, output_numpy=True) as rows:
        for _ in range(3):
            found = list(rows)
            np.testing.assert_equal(found, expected)
            assert [row[0].dtype for row in found] == [row[0].dtype for row in expected]


def test_spawned_workers_share_the_cache(load):
    ds.config.set_multiprocessing_start_method("spawn")
    data = source(load).cache()
    assert sorted(first_column(data)) == sorted(first_column(data)) == list(range(40)) and load.calls == 40


def test_an_epoch_cut_short_keeps_what_it_made(load):
    data = source(load).cache()
    first_column(data.take(15))
    assert load.calls == 15
    assert sorted(first_column(data)) == list(range(40)) and load.calls == 40


@pytest.mark.parametrize(
    "steps",
    [
        lambda data: data.batch(4),
        lambda data: data.shuffle(8).skip(3).repeat(2),
        lambda data: data.filter(lambda x: x % 20).batch(3).map(np.negative),
        lambda data: (data + data.map(np.negative)).filter(lambda x: x % 20).take(30).map(np.negative),
        lambda data: data.zip(data.rename("x", "y")).map(np.subtract, ["x", "y"], ["x"]),
    ],
)
def test_a_cache_on_any_dataset_gives_the_same_rows(load, steps):
    ds.config.set_seed(1)
    expected = epochs(steps(source(lambda i: i * 10)))
    data = steps(source(load).map(lambda i: i * 10)).cache()
    for _ in range(3):
        assert epochs(data) == expected
        load.path.write_text("")
    assert first_column(data) == expected[0] and load.calls <= 40 * ("take" in data.explain())


def test_a_generator_is_not_run_again_once_it_is_cached(load, decode):
    data = (
        ds.GeneratorDataset(lambda: map(load, range(20)), ["x"]).map(decode, num_parallel_workers=2).cache()
    )
    assert first_column(data.take(5)) == [0, 10, 20, 30, 40]
    assert epochs(data) == [list(range(0, 200, 10))] * 3
    assert (load.calls, decode.calls) == (25, 20)


@pytest.mark.parametrize("spilling", [False, True])
def test_the_byte_limit(tmp_path, spilling):
    load = Counted(tmp_path / "loads", lambda i: np.full(100_000, i, np.uint8))
    (folder := tmp_path / "spill").mkdir()
    cache = ds.DatasetCache(size=1, spilling=spilling, spill_dir=folder if spilling else None)
    data = source(load).cache(cache)
    for _ in range(2):
        assert sorted(int(row.min()) + int(row.max()) for (row,) in data) == list(range(0, 80, 2))
    stat = cache.get_stat()
    assert (stat.num_mem_cached, stat.num_disk_cached) == (10, 30 * spilling) and stat.memory_bytes <= 1 << 20
    assert load.calls == (40 if spilling else 70) and not os.listdir(folder)


def test_hits_equal_misses_and_survive_work_in_place():
    def row(i):
        return (
            np.arange(6, dtype=np.float16).reshape(2, 3).T,
            i,
            "é" * i,
            b"\0" * i,
            {"list": [i], "text": "t"},
        )

    def spoil(array):
        array += 1
        return array

    data = ds.GeneratorDataset(Rows(3, row), list("abcde"), shuffle=False, num_parallel_workers=2)
    expected = repr(list(one_epoch(data.map(spoil))))
    cached = data.cache().map(spoil)
    assert [repr(list(one_epoch(cached))) for _ in range(3)] == [expected] * 3


def test_a_worker_killed_while_it_writes_leaves_no_half_row(tmp_path, monkeypatch):
    write = os.pwritev

    def write_half_and_die(descriptor, pieces, offset):
        if len(pieces[0]) > 50_000 and offset and first_time(tmp_path / "killed"):
            write(descriptor, [pieces[0][:1000]], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        return write(descriptor, pieces, offset)

    monkeypatch.setattr(os, "pwritev", write_half_and_die)
    data = source(lambda i: np.full(10_000, i), shuffle=False).cache()
    for _ in range(2):
        assert [np.unique(row).tolist() for (row,) in data] == [[n] for n in range(40)]
    assert (tmp_path / "killed").exists()


def test_one_cache_keeps_its_pipelines_apart():
    cache = ds.DatasetCache(session_id=7)
    rows = source(int, shuffle=False)
    assert first_column(rows.cache(cache)) == first_column(
        rows.map(np.negative, cache=cache).map(np.negative)
    )
    assert cache.get_stat().num_mem_cached == 80


MODES = pytest.mark.parametrize("mode", list(ds.ErrorSamplesMode), ids=lambda mode: mode.name)


def hundreds(load):
    """Two stages, between which only SKIP cuts the plan."""
    return source(load, 1, 6, shuffle=False).take(4).map(lambda x: x + 100).cache()


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(ds.ErrorSamplesMode, 2)))
def test_rows_cached_under_one_error_mode_serve_another(load, first, second):
    data = hundreds(load)
    for mode in (first, second, first):
        ds.config.set_error_samples_mode(mode)
        assert first_column(data) == [100, 101, 102, 103]
    assert load.calls <= 4 + 6  # under a cut, the rows after those taken may be read ahead


@MODES
@pytest.mark.parametrize("getter", [len, ds.Dataset.output_shapes, ds.Dataset.output_types])
def test_a_getter_leaves_the_right_rows_in_the_cache(load, mode, getter):
    ds.config.set_error_samples_mode(mode)
    data = hundreds(load).filter(lambda x: x != 101)
    getter(data)
    assert first_column(data) == [100, 102, 103]


@MODES
def test_maps_that_fuse_only_in_a_getters_plan_keep_their_own_rows(mode):
    # A getter leaves an endless repeat out, which makes neighbours of the maps around it.
    def build():
        images = source(lambda i: np.full((2, 2, 3), 7 * i + 1, np.uint8), 1, 5, shuffle=False)
        return images.map(ds.vision.Rescale(1 / 255, 0.1)).repeat().map(ds.vision.Rescale(1 / 3, 0.7))

    ds.config.set_error_samples_mode(mode)
    data = build().cache()
    assert len(data.filter(lambda image: True)) == 5
    assert first_column(data.take(10)) == first_column(build().take(10))


@MODES
def test_like_stages_in_a_zip_or_a_concat_keep_their_own_rows(mode):
    ds.config.set_error_samples_mode(mode)
    low, high = (source(lambda i, base=base: base + i, 1, 3, shuffle=False).take(2) for base in (0, 10))
    assert epochs((low + high).map(np.negative).cache()) == [[0, -1, -10, -11]] * 3
    zipped = low.zip(high.rename("x", "y")).cache().map(np.subtract, ["y", "x"], ["x"])
    assert epochs(zipped) == [[10, 10]] * 3


def test_a_replaced_row_is_not_cached_as_its_substitute(tmp_path):
    def flaky(i):
        return i // (i != 2 or not first_time(tmp_path / "failed"))

    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.REPLACE)
    data = source(flaky, 1, 4, shuffle=False).batch(2).map(np.negative).cache()
    assert epochs(data) == [[[0, -1], [-1, -3]], [[0, -1], [-2, -3]], [[0, -1], [-2, -3]]]


@MODES
def test_another_sampler_finds_the_rows_that_are_cached(load, decode, mode):
    ds.config.set_error_samples_mode(mode)
    rows = source(load, 1, 6, shuffle=False)
    data = rows.skip(0).map(decode).cache()
    assert first_column(data) == [0, 10, 20, 30, 40, 50]
    rows.use_sampler(ds.SubsetSampler([5, 1, 1]))
    assert first_column(data) == [50, 10, 10]
    rows.use_sampler(ds.IterSampler(iter([4, 2])))
    assert first_column(data) == [40, 20]
    assert load.calls == decode.calls == 6


def test_resharding_reads_the_right_rows_from_a_used_cache():
    def resumed(data, state):
        with one_epoch(data) as rows:
            rows.load_state_dict(state)
            return [row[0].tolist() for row in rows]

    def steps(rows):
        return rows.map(np.negative).batch(2).map(np.negative)

    ds.config.set_seed(2)
    with one_epoch(steps(source(int, 1, num_shards=2, shard_id=0)).cache()) as old:
        next(old)
        state = old.state_dict()
    rows = source(int, 1, num_shards=2, shard_id=1)
    data = steps(rows).cache()
    epochs(data)
    rows.use_sampler(ds.DistributedSampler(3, 1))
    fresh = steps(source(int, 1, num_shards=3, shard_id=1)).cache()
    assert resumed(data, state) == resumed(fresh, state) != []


@MODES
def test_indexing_and_iterating_share_a_sources_cache(tmp_path, mode):
    ds.config.set_error_samples_mode(mode)
    (tmp_path / "class").mkdir()
    for shade in range(4):
        Image.new("L", (1, 1), shade).save(tmp_path / "class" / f"{shade}.png")
    cache = ds.DatasetCache()
    data = ds.ImageFolderDataset(str(tmp_path), decode=True, cache=cache, num_parallel_workers=1)
    assert data[2][0].tolist() == [[[2, 2, 2]]]
    assert sorted(first_column(data)) == [[[[shade] * 3]] for shade in range(4)]
    assert [int(data[index][0].max()) for index in range(4)] == [0, 1, 2, 3]
    assert cache.get_stat().num_mem_cached == 4


@MODES
def test_a_row_that_cannot_be_stored_is_an_error_in_every_mode(mode):
    ds.config.set_error_samples_mode(mode)
    data = source(lambda i: {"lock": threading.Lock()}, 1, shuffle=False).cache()
    with pytest.raises(ds.DatasetError, match=r"cannot be cached.*lock") as caught:
        list(data)
    assert (caught.value.stage, caught.value.index) == ("cache", 0)


def test_cache_on_a_source_covers_its_decoding(tmp_path):
    (tmp_path / "class").mkdir()
    Image.new("RGB", (40, 30), "red").save(tmp_path / "class" / "a.png")
    cache = ds.DatasetCache()
    data = ds.ImageFolderDataset(str(tmp_path), decode=True, cache=cache)
    before = first_column(data)
    (tmp_path / "class" / "a.png").unlink()
    assert first_column(data) == before and cache.get_stat().avg_cache_sz > 40 * 30 * 3


def test_caching_after_a_random_operation_is_refused():
    crop = ds.transforms.Compose([ds.vision.RandomCrop(2)])
    with pytest.raises(ds.DatasetError, match=r"random operation RandomCrop.*repeat"):
        source(int).map(crop).batch(2).cache()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"size": -1}, ValueError),
        ({"spilling": 1}, TypeError),
        ({"spill_dir": "."}, ValueError),
        ({"port": "x"}, TypeError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        ds.DatasetCache(**arguments)
