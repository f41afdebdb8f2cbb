import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.errors import DataError, DatasetError
from loader._formats.images.idx import read_idx
from loader.samplers import PKSampler
from loader.sources.image_arrays import Cifar10Dataset, Cifar100Dataset, FashionMnistDataset, MnistDataset
from tests.sources.image_samples import FASHION_MNIST, cifar_file, idx, mnist_part, write
from tests.sources.reading import arrays

IMAGES = "train-images-idx3-ubyte"


def whole(kind, folder, usage=None, **options):
    dataset = kind(folder, usage, num_parallel_workers=1, **(options or {"shuffle": False}))
    return arrays(dataset.batch(len(dataset)))[0]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist(tmp_path, suffix):
    train, test = mnist_part(tmp_path, "train", 5, suffix), mnist_part(tmp_path, "t10k", 3, suffix)
    for usage, parts in (("train", [train]), ("test", [test]), ("all", [test, train]), (None, [test, train])):
        images, labels = map(np.concatenate, zip(*parts, strict=True))
        batch = whole(MnistDataset, tmp_path, usage)
        np.testing.assert_array_equal(batch[0], images[..., None], strict=True)
        np.testing.assert_array_equal(batch[1], labels.astype(np.uint32), strict=True)


def test_mnist_as_archivers_leave_it(tmp_path):
    mnist_part(tmp_path, "train", 5, ".gz")
    _, labels = mnist_part(tmp_path, "train", 5)
    (tmp_path / IMAGES).rename(tmp_path / "TRAIN-IMAGES.idx3-ubyte")
    (tmp_path / IMAGES).mkdir()
    write(tmp_path / f"._{IMAGES}", b"litter")
    assert whole(MnistDataset, tmp_path)[1].tolist() == labels.tolist()


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist():
    images, labels = whole(FashionMnistDataset, FASHION_MNIST)
    assert images.shape == (70_000, 28, 28, 1)
    assert np.bincount(labels).tolist() == [7000] * 10
    assert (labels[:4].tolist(), labels[10_000:10_004].tolist()) == ([9, 2, 1, 1], [9, 0, 0, 3])
    assert images[10_000:].mean() / 255 == pytest.approx(0.2860, abs=1e-4)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "is cut off"),
        (lambda data: data + b"\0", "goes on past its end"),
        (lambda data: b"<html>", "not an IDX file"),
        (gzip.compress, r"name must end in \.gz"),
        (lambda data: data[:4] + b"\xff" * 12, "past the limit of 8 GiB"),
        (lambda data: idx(np.zeros((4, 28, 28), "u1")), "has 4 images, but .* has 5 labels"),
    ],
)
def test_a_damaged_mnist_file_is_named(tmp_path, damage, cause):
    mnist_part(tmp_path, "train", 5)
    write(tmp_path / IMAGES, damage((tmp_path / IMAGES).read_bytes()))
    with pytest.raises(DatasetError, match=f"{IMAGES} .*{cause}"):
        MnistDataset(tmp_path)


@pytest.mark.parametrize("name", ["array", "array.gz"])
@settings(derandomize=True, max_examples=80, deadline=None)
@given(at=st.integers(0, 50), removed=st.integers(0, 50), inserted=st.binary(max_size=4))
def test_any_damage_to_an_idx_file_gives_an_array_or_a_clear_error(
    tmp_path_factory, name, at, removed, inserted
):
    array = np.arange(12, dtype="u1").reshape(2, 2, 3)
    path = write(tmp_path_factory.getbasetemp() / name, idx(array))
    data = path.read_bytes()
    path.write_bytes(data[:at] + inserted + data[at + removed :])
    try:
        result = read_idx(str(path), 3)
    except DataError as error:
        assert str(path) in str(error)
    else:
        assert result.tolist() == array.tolist() if name.endswith(".gz") else result.ndim == 3


def test_missing_mnist_files(tmp_path):
    mnist_part(tmp_path, "train", 5)
    with pytest.raises(DatasetError, match=rf"no file for the usage 'test'.*it holds \['{IMAGES}'"):
        MnistDataset(tmp_path, "test")
    (tmp_path / IMAGES).unlink()
    with pytest.raises(DatasetError, match=f"should hold {IMAGES}"):
        MnistDataset(tmp_path)
    with pytest.raises(ValueError, match="usage"):
        MnistDataset(tmp_path, "eval")


def test_cifar_10(tmp_path):
    parts = [
        cifar_file(tmp_path / f"{name}.bin", 3, 1) for name in ("data_batch_1", "data_batch_2", "test_batch")
    ]
    for stray in ("batches.meta.txt", "data_batch_1 (1).bin", "._test_batch.bin"):
        write(tmp_path / stray, b"stray")
    for usage, wanted in (("train", parts[:2]), ("test", parts[2:]), (None, parts)):
        images, labels = map(np.concatenate, zip(*wanted, strict=True))
        batch = whole(Cifar10Dataset, tmp_path, usage)
        np.testing.assert_array_equal(batch[0], images, strict=True)
        np.testing.assert_array_equal(batch[1], labels[:, 0].astype(np.uint32), strict=True)


def test_cifar_100(tmp_path):
    images, labels = cifar_file(tmp_path / "train.bin", 40, 2)
    assert Cifar100Dataset(tmp_path).get_col_names() == ["image", "coarse_label", "fine_label"]
    batch = whole(Cifar100Dataset, tmp_path)
    np.testing.assert_array_equal(batch[0], images)
    np.testing.assert_array_equal(np.stack(batch[1:], 1), labels)
    for position, column in enumerate(["label", "fine_label"]):
        picked = whole(Cifar100Dataset, tmp_path, sampler=PKSampler(1, class_column=column))[1 + position]
        assert picked.tolist() == sorted(set(labels[:, position]))


def test_bad_cifar_folders(tmp_path):
    write(tmp_path / "data_batch_1", b"a pickle")
    with pytest.raises(DatasetError, match="the binary version"):
        Cifar10Dataset(tmp_path)
    write(tmp_path / "data_batch_1.bin", bytes(3073 + 5))
    with pytest.raises(DatasetError, match=r"data_batch_1\.bin is cut off"):
        Cifar10Dataset(tmp_path)
