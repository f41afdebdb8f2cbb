"""A file that changes under a dataset never gives rows of two versions."""

import functools
import gzip
import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import loader as ds
from loader._formats.storage.file_version import FileChangedError, FileVersion
from loader.mindrecord import FileReader
from tests.formats.examples import example, floats, write_records
from tests.processes import one_epoch
from tests.sources.image_samples import cifar_file, mnist_part
from tests.sources.reading import arrays

ROWS = 3000
OLD, NEW = list(range(ROWS)), list(range(ROWS, 2 * ROWS))


@functools.cache
def record(number):
    return example(n=floats(number), filler=floats(*[0] * 60))


def write(kind, path, numbers):
    """Write a file whose size and offsets do not depend on the numbers, and date it back."""
    path.parent.mkdir(exist_ok=True)
    if kind == "mindrecord":
        ds.NumpySlicesDataset({"n": np.float32(numbers)[:, None]}, shuffle=False).save(path)
    else:
        records = map(record, numbers)
        write_records(path, records, (lambda data: gzip.compress(data, 0)) if kind == "gzip" else bytes)
    os.utime(path, (numbers[0], numbers[0]))
    return path


def load(kind, files, workers=1, **options):
    options = {"columns_list": ["n"], "shuffle": False, "num_parallel_workers": workers, **options}
    if kind == "mindrecord":
        return ds.MindDataset(files, **options)
    return ds.TFRecordDataset(files, compression_type="GZIP" if kind == "gzip" else "", **options)


def numbers(rows):
    return (number for (column,) in rows for number in column.ravel().tolist())


def rewrite(new, old):
    with new.open("rb") as source, old.open("r+b") as target:
        shutil.copyfileobj(source, target)


def replace_keeping_the_time(new, old):
    shutil.copystat(old, new)
    os.replace(new, old)


CHANGES = {
    "renamed over": os.replace,
    "rewritten": rewrite,
    "cut": lambda new, old: os.truncate(old, old.stat().st_size - 292 * 100),
    "removed": lambda new, old: old.unlink(),
}


@pytest.fixture(params=["tfrecord", "gzip", "mindrecord"])
def kind(request):
    return request.param


@pytest.fixture
def old(kind, tmp_path):
    return write(kind, tmp_path / "old" / "file", OLD)


@pytest.fixture
def new(kind, tmp_path):
    return write(kind, tmp_path / "new" / "file", NEW)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_change_in_mid_epoch_is_an_error_after_old_rows_only(kind, old, new, change, workers):
    rows = numbers(one_epoch(load(kind, old, workers).batch(10)))
    seen = [next(rows)]
    CHANGES[change](new, old)
    with pytest.raises(ds.DatasetError, match=f"{old} has changed while in use") as caught:
        seen.extend(rows)
    assert seen == OLD[: len(seen)]
    assert isinstance(caught.value.__cause__, FileChangedError)


@pytest.mark.parametrize("mode", [ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE])
@pytest.mark.parametrize("workers", [1, 2])
def test_no_error_mode_takes_a_change_for_bad_rows(kind, old, new, mode, workers):
    ds.config.set_error_samples_mode(mode)
    rows = numbers(one_epoch(load(kind, old, workers).batch(10)))
    seen = [next(rows)]
    os.replace(new, old)
    with pytest.raises(ds.DatasetError, match="has changed"):
        seen.extend(rows)
    assert seen == OLD[: len(seen)]


def test_a_file_that_the_epoch_has_not_reached(kind, old, new, tmp_path):
    rows = numbers(one_epoch(load(kind, [write(kind, tmp_path / "first" / "file", OLD), old])))
    next(rows)
    os.replace(new, old)
    with pytest.raises(ds.DatasetError, match=f"{old} has changed"):
        list(rows)


@pytest.mark.parametrize(
    ("start", "change"), [("fork", os.replace), ("fork", replace_keeping_the_time), ("spawn", os.replace)]
)
def test_workers_that_start_after_the_change(kind, old, new, start, change):
    ds.config.set_multiprocessing_start_method(start)
    counted = {"num_shards": 2, "shard_id": 0, "shard_equal_rows": True} if kind == "gzip" else {}
    dataset = load(kind, old, 2, **counted)
    assert len(dataset) > 0
    change(new, old)
    with pytest.raises(ds.DatasetError, match="has changed"):
        next(one_epoch(dataset))


def test_new_permissions_and_links_are_no_change(kind, old):
    rows = numbers(one_epoch(load(kind, old).batch(10)))
    first = next(rows)
    old.chmod(0o400)
    os.link(old, old.with_name("backup"))
    assert [first, *rows] == OLD


@pytest.mark.parametrize("kind", ["gzip"])
def test_a_stream_may_be_replaced_between_epochs(kind, old, new):
    dataset = load(kind, old).batch(100)
    assert list(numbers(one_epoch(dataset))) == OLD
    os.replace(new, old)
    assert list(numbers(one_epoch(dataset))) == NEW


@pytest.mark.parametrize("kind", ["mindrecord"])
def test_an_index_is_read_once_and_must_be_as_old_as_the_header(kind, old, new):
    reader, rows = FileReader(old), numbers(one_epoch(load(kind, old).batch(10)))
    first = next(rows)
    os.utime(f"{new}.db", (0, 0))
    os.replace(f"{new}.db", f"{old}.db")
    assert [first, *rows] == OLD
    with pytest.raises(FileChangedError, match=r"file\.db has changed"):
        next(reader.get_next())


def test_mnist_and_cifar_keep_the_rows_that_they_loaded(tmp_path):
    expected = mnist_part(tmp_path, "train", 5)[0], cifar_file(tmp_path / "test_batch.bin", 5, 1)[0]
    datasets = [kind(tmp_path, shuffle=False) for kind in (ds.MnistDataset, ds.Cifar10Dataset)]
    for path in tmp_path.iterdir():
        rewrite(tmp_path / "train-labels-idx1-ubyte", path)
        os.truncate(path, 10)
    for dataset, images in zip(datasets, expected, strict=True):
        assert np.array_equal([image.squeeze() for image, _ in arrays(dataset)], images)


def test_another_machine_may_have_a_copy_but_not_other_contents(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"same")
    here = FileVersion(str(path))
    here.sample_ends()
    sent = pickle.dumps(here)
    os.utime(path, (1, 1))
    with pytest.raises(FileChangedError):
        pickle.loads(sent).check()
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename="another"))
    there = pickle.loads(sent)
    assert there.read([3], [1]) == [b"ame"]
    os.utime(path, (2, 2))
    with pytest.raises(FileChangedError):
        there.check()
    path.write_bytes(b"else")
    with pytest.raises(FileChangedError):
        pickle.loads(sent).check()
