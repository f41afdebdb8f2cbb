"""MNIST, Fashion-MNIST and CIFAR: small images that are loaded into memory whole."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.files import FileName
from loader._core.paths import existing_folder, faults_reported
from loader._formats.images.cifar import read_cifar
from loader._formats.images.idx import read_idx
from loader.cache import DatasetCache
from loader.samplers import BuiltinSampler
from loader.sources.base import SourceDataset, choose_sampler
from loader.sources.in_memory import MemorySource

_USAGES = ("train", "test", "all")


class LabelledArrays(MemorySource):
    """A source over an array of images and one or more columns of labels."""

    def __init__(self, images: Array, labels: dict[str, Array]) -> None:
        self._labels = {name: column.astype(np.uint32) for name, column in labels.items()}
        super().__init__({"image": images, **self._labels})

    def classes(self, column: str) -> Array:
        # CIFAR-100 has no column of PKSampler's default name. Its coarse labels count then.
        name = self.columns[1] if column == "label" else column
        return self._labels[name] if name in self._labels else super().classes(column)


class ImageArrayDataset(SourceDataset):
    """The base of the MNIST and CIFAR datasets."""

    def __init__(
        self,
        dataset_dir: FileName,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        """Load the files.

        Args:
            dataset_dir: The folder that holds the files.
            usage: "train", "test" or "all", which is the default.
            num_samples: The most rows to give, per shard.
            num_parallel_workers: The number of processes that read rows.
            shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
            sampler: A sampler or a list of indices, in place of `shuffle` and shards.
            num_shards: The number of equal parts to divide the rows into.
            shard_id: The part to give.
            cache: A `DatasetCache` to keep the rows in.
        """
        self.dataset_dir = existing_folder("dataset_dir", dataset_dir)
        self.usage = "all" if usage is None else checks.instance("usage", usage, str)
        if self.usage not in _USAGES:
            raise ValueError(f"usage must be one of {_USAGES}, got {usage!r}.")
        sampler = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        with faults_reported(self):
            source = self._load()
        super().__init__(source, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)

    @abstractmethod
    def _load(self) -> LabelledArrays: ...

    def _pattern(self, train: str, test: str) -> str:
        return {"train": train, "test": test, "all": f"{train}|{test}"}[self.usage]

    def _find(self, pattern: str, wanted: str) -> list[str]:
        """Return the files whose names match, in any letter case, sorted. There must be one."""
        names = sorted(os.listdir(self.dataset_dir), key=str.lower)
        matches = [
            os.path.join(self.dataset_dir, name) for name in names if re.fullmatch(pattern, name, re.I)
        ]
        if paths := list(filter(os.path.isfile, matches)):
            return paths
        raise DataError(
            f"{self.dataset_dir} has no file for the usage {self.usage!r}. It should hold {wanted}, "
            f"but it holds {names!r:.400}."
        )


class MnistDataset(ImageArrayDataset):
    """The MNIST digits, in the columns "image" (uint8, 28 x 28 x 1) and "label" (uint32).

    `dataset_dir` holds `train-images-idx3-ubyte` and its kin, which may be gzipped, and are loaded whole.
    `usage` is "train", "test" or "all", the default, in which the test images come first. The other arguments
    are those of `ImageFolderDataset`.
    """

    def _load(self) -> LabelledArrays:
        pattern = rf"({self._pattern('train', 't10k')})-(images[-.]idx3|labels[-.]idx1)-ubyte(\.gz)?"
        found = self._find(pattern, "files such as train-images-idx3-ubyte and t10k-labels-idx1-ubyte.gz")
        parts = sorted({os.path.basename(path).lower().partition("-")[0] for path in found})
        images, labels = zip(*map(self._load_part, parts), strict=True)
        if len({part.shape[1:] for part in images}) > 1:
            raise DataError(f"The train and test images in {self.dataset_dir} differ in size.")
        return LabelledArrays(np.concatenate(images)[..., None], {"label": np.concatenate(labels)})

    def _load_part(self, part: str) -> tuple[Array, Array]:
        # Where a file is there both unpacked and gzipped, the first is taken.
        image_file, label_file = (
            self._find(rf"{part}-{kind}[-.]idx{rank}-ubyte(\.gz)?", f"{part}-{kind}-idx{rank}-ubyte")[0]
            for kind, rank in (("images", 3), ("labels", 1))
        )
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        if len(images) != len(labels):
            raise DataError(
                f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels."
            )
        return images, labels


class FashionMnistDataset(MnistDataset):
    """Fashion-MNIST, whose files and columns are those of `MnistDataset`."""


class Cifar10Dataset(ImageArrayDataset):
    """The binary version of CIFAR-10, in the columns "image" (uint8, 32 x 32 x 3) and "label" (uint32).

    `dataset_dir` holds `data_batch_1.bin` to `data_batch_5.bin` and `test_batch.bin`. The Python version is
    not read, since its pickles could run code. The arguments are those of `MnistDataset`, but the training
    images come first.
    """

    def _load(self) -> LabelledArrays:
        pattern = self._pattern(r"data_batch_\d+\.bin", r"test_batch\.bin")
        wanted = "the binary version's data_batch_1.bin to data_batch_5.bin and test_batch.bin"
        images, labels = read_cifar(self._find(pattern, wanted), 1)
        return LabelledArrays(images, {"label": labels[:, 0]})


class Cifar100Dataset(ImageArrayDataset):
    """The binary version of CIFAR-100, in the columns "image", "coarse_label" and "fine_label".

    The types are those of `Cifar10Dataset`. With both parts, the test images come first.

    The files are `train.bin` and `test.bin`. `PKSampler` uses the coarse labels, unless it is given
    `class_column="fine_label"`.
    """

    def _load(self) -> LabelledArrays:
        pattern = self._pattern(r"train\.bin", r"test\.bin")
        images, labels = read_cifar(self._find(pattern, "the binary version's train.bin and test.bin"), 2)
        return LabelledArrays(images, {"coarse_label": labels[:, 0], "fine_label": labels[:, 1]})
