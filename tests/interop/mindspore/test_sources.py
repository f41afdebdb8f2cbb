"""Both libraries read the same data as the same rows, columns, types and classes."""

import gzip
import json

import mindspore as ms
import mindspore.dataset as theirs
import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image

import loader as ours
from tests.sources.image_samples import (
    FASHION_MNIST,
    WALLPAPERS,
    cifar_file,
    manifest_line,
    mnist_part,
    write,
)
from tests.sources.reading import arrays, values

ORDERED = {"shuffle": False, "num_parallel_workers": 1}
SHARD = {"num_shards": 3, "shard_id": 2}


def assert_same(build):
    mine, expected = build(ours), build(theirs)
    assert mine.get_col_names() == expected.get_col_names()
    # MindSpore's own getter also counts the folders that class_indexing leaves out.
    expected_rows = arrays(expected)
    assert mine.get_dataset_size() == len(expected_rows)
    for row, expected_row in zip(arrays(mine), expected_rows, strict=True):
        for column, expected_column in zip(row, expected_row, strict=True):
            np.testing.assert_array_equal(column, expected_column, strict=True)
    assert (mine.output_shapes(), mine.output_types()) == (expected.output_shapes(), expected.output_types())
    assert mine.num_classes() == expected.num_classes()
    assert mine.get_class_indexing() == expected.get_class_indexing()


def assert_same_error(build):
    kinds = []
    for library in (ours, theirs):
        with pytest.raises((TypeError, ValueError, RuntimeError)) as caught:
            arrays(build(library))
        kinds.append(caught.type)
    assert issubclass(*kinds), kinds


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    photo = Image.fromarray(skimage.data.astronaut()[::3, ::4])
    modes = {
        "b/2.jpg": "RGB",
        "b/10.jpg": "L",
        "b/x.png": "RGBA",
        "B/1.bmp": "RGB",
        "a/é.png": "P",
        "a/1.jpg": "RGB",
    }
    for angle, (name, mode) in enumerate(modes.items()):
        (root / name).parent.mkdir(exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6
        photo.rotate(angle * 30).convert(mode).save(root / name, exif=exif)
    (root / "aa").mkdir()
    lines = [
        manifest_line(root / "b/2.jpg", "dog"),
        manifest_line(root / "b/x.png", "dog", "cat", usage="TRAIN"),
        manifest_line(root / "a/1.jpg", "ant", usage="eval"),
        manifest_line(root / "a/1.jpg"),
        manifest_line(root / "b/10.jpg", "Bee"),
    ]
    write(root / "images.manifest", "\n".join(lines).encode())
    return root


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decode": True},
        {"extensions": [".jpg", ".bmp"]},
        {"class_indexing": {"b": 0, "a": 9}},
        {"class_indexing": {"b": -1, "aa": 9}},
        {"decrypt": str.encode},
        {"num_shards": 4, "shard_id": 3},
        {"num_samples": 2},
    ],
)
def test_image_folder(folder, options):
    assert_same(lambda ds: ds.ImageFolderDataset(str(folder), **ORDERED, **options))


def test_a_class_without_a_folder(folder):
    options = {"class_indexing": {"a": 3, "absent": 1}, **ORDERED}
    mine, expected = (values(ds.ImageFolderDataset(str(folder), **options)) for ds in (ours, theirs))
    assert mine == expected


def test_pk_sampler(folder):
    # Which images of a class it takes is random.
    assert_same(lambda ds: ds.ImageFolderDataset(str(folder), sampler=ds.PKSampler(4)).project("label"))
    path, labels = str(folder / "images.manifest"), {"ant": 0}  # MindSpore numbers each usage by itself
    assert_same(lambda ds: ds.ManifestDataset(path, "eval", sampler=ds.PKSampler(2), class_indexing=labels))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decode": True},
        {"usage": "eval", "class_indexing": {"ant": 0}},
        {"class_indexing": {"dog": 5, "x": 2}},
    ],
)
def test_manifest(folder, options):
    assert_same(lambda ds: ds.ManifestDataset(str(folder / "images.manifest"), **ORDERED, **options))


@pytest.mark.skipif(not WALLPAPERS.exists(), reason="needs Debian's lomiri-wallpapers-16.04")
def test_real_photographs(tmp_path):
    (tmp_path / "photos").symlink_to(WALLPAPERS)
    assert_same(
        lambda ds: ds.ImageFolderDataset(str(tmp_path), 3, **ORDERED, extensions=[".jpg"], decode=True)
    )


@pytest.mark.parametrize("usage", [None, "train", "test"])
def test_mnist(tmp_path, usage):
    mnist_part(tmp_path, "train", 7)
    mnist_part(tmp_path, "t10k", 4)
    assert_same(lambda ds: ds.MnistDataset(str(tmp_path), usage, **ORDERED))


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist(tmp_path):
    for path in FASHION_MNIST.glob("*.gz"):
        write(tmp_path / path.stem, gzip.decompress(path.read_bytes()))
    folders = {ours: FASHION_MNIST, theirs: tmp_path}
    assert_same(lambda ds: ds.FashionMnistDataset(str(folders[ds]), **ORDERED).batch(4096))


def test_cifar_10(tmp_path):
    for name in ("data_batch_2", "data_batch_1", "test_batch"):
        cifar_file(tmp_path / f"{name}.bin", 10_000, 1)
    assert_same(lambda ds: ds.Cifar10Dataset(str(tmp_path), sampler=list(range(0, 30_000, 999))))


def test_cifar_100(tmp_path):
    cifar_file(tmp_path / "test.bin", 10_000, 2)
    assert_same(lambda ds: ds.Cifar100Dataset(str(tmp_path), "test", **ORDERED).batch(1000))
    assert_same(lambda ds: ds.Cifar100Dataset(str(tmp_path), sampler=ds.PKSampler(2)).project("coarse_label"))


@pytest.mark.parametrize(
    "data",
    [
        [1, 2.5],
        [(1, 2), (3, 4)],
        [[1, 2], [3]],
        [True, False],
        np.arange(24, dtype="float16").reshape(4, 3, 2),
        ([1, 2], np.array(["a", "bc"]), [b"x", b"yz"]),
        {"z": np.array([1, 2], "uint8"), "a": [np.ones(2, "float32"), np.ones(3, "int8")]},
        dict(pd.DataFrame({"n": [1.5, 2.5], "word": ["x", "yy"]}, index=[5, 3])),
    ],
)
@pytest.mark.parametrize("options", [{}, SHARD])
def test_numpy_slices(data, options):
    # MindSpore empties a dict of pandas columns.
    assert_same(
        lambda ds: ds.NumpySlicesDataset(dict(data) if type(data) is dict else data, **ORDERED, **options)
    )


def test_padded():
    assert_same(
        lambda ds: ds.PaddedDataset([{"a": 1, "b": np.zeros(2, "uint8")}, {"b": np.ones(3), "a": "x"}])
    )


def test_schema_and_random_rows():
    results = []
    for ds in (ours, theirs):
        schema = ds.Schema()
        schema.add_column("z", ms.uint8, [2, 3])
        schema.add_column("a", "float32", [])
        rows = [
            [(column.shape, column.dtype) for column in row] for row in arrays(ds.RandomDataset(3, schema))
        ]
        schema.add_column("text", ms.string)
        added = json.loads(schema.to_json())["columns"]
        schema.from_json(
            {"numRows": 4, "datasetType": "TF", "columns": {"b": {"type": "bool"}, "a": added[0]}}
        )
        results.append((rows, added, schema.to_json()))
    assert results[0] == results[1]


@pytest.fixture
def tables(tmp_path):
    write(tmp_path / "b.csv", b'n,x,text\n4,1e3,"a ""b"", c"\n\n-5, 0.1,"two\nlines"')
    write(tmp_path / "a.csv", "n,x,text\n1,2.5,é\n2,3, padded \n3,nan,\n".encode())
    return str(tmp_path / "*.csv")


@pytest.mark.parametrize(
    "options",
    [{}, {"column_defaults": [0, 0.0]}, {"column_names": ["p", "q", "r"]}, SHARD, {"num_samples": 4}],
)
def test_csv(tables, options):
    assert_same(lambda ds: ds.CSVDataset(tables, **ORDERED, **options))


@pytest.mark.parametrize("options", [{}, SHARD, {**SHARD, "num_samples": 2}])
def test_text(tables, options):
    assert_same(lambda ds: ds.TextFileDataset(tables, **ORDERED, **options))


@pytest.mark.parametrize(
    "expression",
    """
NumpySlicesDataset([])
NumpySlicesDataset(([],))
NumpySlicesDataset(None)
NumpySlicesDataset((1, 2))
NumpySlicesDataset(([1], [1, 2]))
NumpySlicesDataset([1], ["a", "b"])
NumpySlicesDataset([None])
NumpySlicesDataset([1], num_shards=2)
NumpySlicesDataset([1], sampler=ds.PKSampler(1))
PaddedDataset([])
PaddedDataset([1])
PaddedDataset([{"a": 1}, {}])
RandomDataset(1.5)
RandomDataset(1, shuffle=1)
ImageFolderDataset(root + "/absent")
ImageFolderDataset(root + "/aa")
ImageFolderDataset(root, extensions=".jpg")
ImageFolderDataset(root, class_indexing=["a"])
ImageFolderDataset(root, class_indexing={"absent": 1})
ImageFolderDataset(root, decrypt=1)
ImageFolderDataset(root, num_shards=2)
ImageFolderDataset(root, num_shards=2, shard_id=2)
ImageFolderDataset(root, shuffle=False, sampler=ds.SequentialSampler())
ManifestDataset(root)
ManifestDataset(root + "/images.manifest", "test")
ManifestDataset(root + "/images.manifest", "inference")
MnistDataset(root)
MnistDataset(root, "eval")
MnistDataset(root, 1)
Cifar10Dataset(root)
Cifar100Dataset(root)
CSVDataset(root + "/*.csv")
CSVDataset(tables, field_delim="\\n")
CSVDataset(tables, column_defaults=[0, 0, 0])
CSVDataset(tables, column_defaults=[None])
CSVDataset(tables, column_names=["a"])
TextFileDataset([])
TextFileDataset(tables, shuffle="global")
TextFileDataset(tables, num_samples=-1)
TextFileDataset(root + "/b/2.jpg")
""".strip().splitlines(),
)
def test_same_kind_of_error(folder, tables, expression):
    assert_same_error(lambda ds: eval(f"ds.{expression}", {"ds": ds, "root": str(folder), "tables": tables}))
