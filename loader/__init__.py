"""A fast data loader for training models: `import loader as ds`.

A pipeline starts with a source, such as `from_items` or `read_parquet`, and goes on with the methods of
`Dataset`. The classes whose names end in `Dataset` are sources with MindSpore's arguments and defaults.
"""

import importlib
from typing import TYPE_CHECKING

from loader import config, mindrecord, testing, text, transforms, vision
from loader._core import unbuilt
from loader._core.errors import DatasetError
from loader._core.settings import ErrorSamplesMode
from loader._core.worker_info import WorkerInfo, get_worker_info
from loader._execution.recovery import SkippedRow
from loader._execution.stats import IteratorStats
from loader._operators.batch.options import BatchInfo
from loader.cache import CacheStat, DatasetCache
from loader.dataset import BatchDataset, ConcatDataset, Dataset, MapDataset, RepeatDataset
from loader.dataset import zip_datasets as zip
from loader.device_queue import DeviceIterator
from loader.executors import RayOptions
from loader.frameworks import Tensor
from loader.iterators import DictIterator, ItemIterator, TupleIterator
from loader.profiling import Profile
from loader.samplers import (
    BuiltinSampler,
    DistributedSampler,
    IterSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from loader.schema import Schema
from loader.sources.annotated_images import CocoDataset, VOCDataset
from loader.sources.corpora import (
    read_arrow,
    read_csv,
    read_json,
    read_jsonl,
    read_parquet,
    read_tar,
    read_text,
)
from loader.sources.generator import GeneratorDataset
from loader.sources.image_arrays import Cifar10Dataset, Cifar100Dataset, FashionMnistDataset, MnistDataset
from loader.sources.image_files import ImageFolderDataset, ManifestDataset
from loader.sources.in_memory import NumpySlicesDataset, PaddedDataset
from loader.sources.items import from_items, from_shards
from loader.sources.mindrecord import MindDataset
from loader.sources.mixing import mix
from loader.sources.random_rows import RandomDataset
from loader.sources.text_files import CSVDataset, TextFileDataset
from loader.sources.tfrecord import TFRecordDataset
from loader.sources.tokens import read_tokens
from loader.transforms.containers import Implementation

__all__ = [
    "BatchDataset",
    "BatchInfo",
    "BuiltinSampler",
    "CSVDataset",
    "CacheStat",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CocoDataset",
    "ConcatDataset",
    "Dataset",
    "DatasetCache",
    "DatasetError",
    "DeviceIterator",
    "DictIterator",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "Implementation",
    "ItemIterator",
    "IterSampler",
    "IteratorStats",
    "ManifestDataset",
    "MapDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedDataset",
    "Profile",
    "RandomDataset",
    "RandomSampler",
    "RayOptions",
    "RepeatDataset",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "SkippedRow",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "Tensor",
    "TextFileDataset",
    "TupleIterator",
    "VOCDataset",
    "WeightedRandomSampler",
    "WorkerInfo",
    "config",
    "from_items",
    "from_shards",
    "get_worker_info",
    "mindrecord",
    "mix",
    "read_arrow",
    "read_csv",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_tar",
    "read_text",
    "read_tokens",
    "testing",
    "text",
    "transforms",
    "vision",
    "zip",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "engine":
            return importlib.import_module("loader.engine")
        raise unbuilt.not_built(__name__, name, unbuilt.TOP_LEVEL)
