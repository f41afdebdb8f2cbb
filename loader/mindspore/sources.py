"""The sources of `loader`, as the start of a pipeline for MindSpore."""

import loader
from loader.mindspore.datasets import MindSporeMixin, for_mindspore

__all__ = [
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CocoDataset",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "ManifestDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PaddedDataset",
    "RandomDataset",
    "TFRecordDataset",
    "TextFileDataset",
    "VOCDataset",
    "from_items",
    "from_shards",
    "read_arrow",
    "read_csv",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_tar",
    "read_text",
    "read_tokens",
]

from_items = for_mindspore(loader.from_items)
from_shards = for_mindspore(loader.from_shards)
read_arrow = for_mindspore(loader.read_arrow)
read_csv = for_mindspore(loader.read_csv)
read_json = for_mindspore(loader.read_json)
read_jsonl = for_mindspore(loader.read_jsonl)
read_parquet = for_mindspore(loader.read_parquet)
read_tar = for_mindspore(loader.read_tar)
read_text = for_mindspore(loader.read_text)
read_tokens = for_mindspore(loader.read_tokens)


class CSVDataset(MindSporeMixin, loader.CSVDataset):
    """`loader.CSVDataset`, for MindSpore."""


class Cifar10Dataset(MindSporeMixin, loader.Cifar10Dataset):
    """`loader.Cifar10Dataset`, for MindSpore."""


class Cifar100Dataset(MindSporeMixin, loader.Cifar100Dataset):
    """`loader.Cifar100Dataset`, for MindSpore."""


class CocoDataset(MindSporeMixin, loader.CocoDataset):
    """`loader.CocoDataset`, for MindSpore."""


class FashionMnistDataset(MindSporeMixin, loader.FashionMnistDataset):
    """`loader.FashionMnistDataset`, for MindSpore."""


class GeneratorDataset(MindSporeMixin, loader.GeneratorDataset):
    """`loader.GeneratorDataset`, for MindSpore. As there, it has one worker unless it asks for more."""

    _default_workers = 1


class ImageFolderDataset(MindSporeMixin, loader.ImageFolderDataset):
    """`loader.ImageFolderDataset`, for MindSpore."""


class ManifestDataset(MindSporeMixin, loader.ManifestDataset):
    """`loader.ManifestDataset`, for MindSpore."""


class MindDataset(MindSporeMixin, loader.MindDataset):
    """`loader.MindDataset`, for MindSpore."""


class MnistDataset(MindSporeMixin, loader.MnistDataset):
    """`loader.MnistDataset`, for MindSpore."""


class NumpySlicesDataset(MindSporeMixin, loader.NumpySlicesDataset):
    """`loader.NumpySlicesDataset`, for MindSpore."""


class PaddedDataset(MindSporeMixin, loader.PaddedDataset):
    """`loader.PaddedDataset`, for MindSpore."""


class RandomDataset(MindSporeMixin, loader.RandomDataset):
    """`loader.RandomDataset`, for MindSpore."""


class TFRecordDataset(MindSporeMixin, loader.TFRecordDataset):
    """`loader.TFRecordDataset`, for MindSpore."""


class TextFileDataset(MindSporeMixin, loader.TextFileDataset):
    """`loader.TextFileDataset`, for MindSpore."""


class VOCDataset(MindSporeMixin, loader.VOCDataset):
    """`loader.VOCDataset`, for MindSpore. As there, a decoded mask has its palette's colours."""

    _mask_columns = ()
