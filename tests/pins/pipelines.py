"""The pipelines whose orders, draws and states are pinned. They use public names only.

A state's fingerprint holds the names of functions and columns, so renaming one here breaks its pin.
"""

import functools
import gzip
import json
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

import loader as ds
from loader import transforms, vision

IN_WORKERS = {"python_multiprocessing": True}
ON_THREADS = {"python_multiprocessing": False}


@dataclass(frozen=True)
class Case:
    """`build(folder)` makes the dataset. `resume` makes the one that loads the state, if that is another."""

    build: Callable
    mode: str = "RETURN"
    seeded: bool = True
    resume: Callable | None = None


# Sources


def numbers(count=8, name="x", **options):
    return ds.GeneratorDataset(range(count), [name], **options)


def ordered(count=8, name="x"):
    return numbers(count, name, shuffle=False)


def stream(count=8, name="x"):
    return ds.GeneratorDataset(lambda: iter(range(count)), [name])


class Made:
    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(int(index))


def made(make, count=8, **options):
    return ds.GeneratorDataset(Made(count, make), ["x"], **options)


class Rotating(ds.Sampler):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return ((index + self.passes) % self.dataset_size for index in range(5))


class Pairs:
    passes = 0

    def __iter__(self):
        self.passes += 1
        return ([index, (index + self.passes) % 8] for index in range(4))


def sampled(dataset, *samplers):
    for sampler in samplers:
        dataset.add_sampler(sampler)
    return dataset


# Functions. Each draw is appended to the row's number as two more digits.

GRID = np.arange(100, dtype=np.uint8).reshape(10, 10)


def draw(x):
    return (x * 10_000 + np.random.randint(100) * 100 + random.randrange(100)) % 10**9


def draw_built_in(x):
    return (x * 100 + int(vision.RandomCrop(1)(GRID).item())) % 10**9


def grid(index):
    return GRID


def fragile(x):
    return x + 0 % (int(x) % 4)


def keep(x):
    return x % 3 != 1


def ragged(x):
    return np.full(int(x) % 3 + 1, x)


def total(x):
    return x.sum()


def scaled(x, factor):
    return x * factor


class Shift:
    def __call__(self, x):
        return x + 1


def draw_per_batch(x, info):
    return (np.array([draw(int(sum(x))), info.get_epoch_num(), info.get_batch_num()]),)


def draw_collated(rows):
    return np.array([draw(int(x)) for (x,) in rows])


def growing(info):
    return info.get_batch_num() + info.get_epoch_num() + 1


def drawn(dataset, column=None):
    return dataset.map(draw, column, **IN_WORKERS)


# Images


# Files


def write_files(folder):
    """Write twelve numbered rows in each format, in three files where it can have several."""
    for part in range(3):
        rows = np.arange(4 * part, 4 * part + 4)
        (folder / f"{part}.txt").write_text("".join(f"{row}\n" for row in rows))
        (folder / f"{part}.csv").write_text("x\n" + "".join(f"{row}\n" for row in rows))
        data = ds.NumpySlicesDataset({"x": rows}, shuffle=False, num_parallel_workers=1)
        data.save(folder / f"{part}.mindrecord")
        data.save(folder / f"{part}.tfrecord", file_type="tfrecord")
        (folder / f"{part}.gz").write_bytes(gzip.compress((folder / f"{part}.tfrecord").read_bytes()))
    entries = []
    for row in range(12):
        path = folder / "images" / f"class{row % 3}" / f"{row:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(GRID[:2, :2] + 20 * row).save(path)
        entries.append({"source": str(path), "usage": "train", "annotation": [{"name": path.parent.name}]})
    (folder / "manifest.json").write_text("\n".join(map(json.dumps, entries)))
    for name in ("mnist", "cifar10", "cifar100"):
        (folder / name).mkdir()
    labels = bytes(row % 10 for row in range(12))
    (folder / "mnist/train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 12) + labels)
    pixels = struct.pack(">4I", 2051, 12, 28, 28) + bytes(12 * 28 * 28)
    (folder / "mnist/train-images-idx3-ubyte").write_bytes(pixels)
    (folder / "cifar10/test_batch.bin").write_bytes(b"".join(bytes([label]) * 3073 for label in labels))
    (folder / "cifar100/test.bin").write_bytes(b"".join(bytes([label]) * 3074 for label in labels))


def files(kind, suffix, **options):
    return Case(lambda folder: kind([str(folder / f"{part}.{suffix}") for part in range(3)], **options))


def images(folder, **options):
    return ds.ImageFolderDataset(str(folder / "images"), decode=True, **options)


def first_pixel(image):
    return image[0, 0, 0]


def labels_of(kind, name, usage, column="label"):
    return Case(lambda folder: kind(str(folder / name), usage).project(column))


def random_rows(_):
    schema = ds.Schema()
    schema.add_column("x", "uint8", [2])
    return ds.RandomDataset(5, schema, shuffle=True)


def sharded(num_shards, shard_id):
    return lambda _: drawn(numbers(26, num_shards=num_shards, shard_id=shard_id)).batch(2)


SHARD = {"num_shards": 2, "shard_id": 1}
WEIGHTS = [1, 5, 0, 2, 9, 1, 3, 4]
SHUFFLES = [ds.Shuffle.GLOBAL, ds.Shuffle.FILES, ds.Shuffle.INFILE, ds.Shuffle.PARTIAL]

SAMPLERS = {
    "shuffled": lambda: ds.RandomSampler(),
    "shuffled, limited": lambda: ds.RandomSampler(num_samples=5),
    "with replacement": lambda: ds.RandomSampler(replacement=True, num_samples=6),
    "sequential": lambda: ds.SequentialSampler(2, 5),
    "sequential, limited": lambda: ds.SequentialSampler(0, 5),
    "shard": lambda: ds.DistributedSampler(3, 2),
    "shard in order": lambda: ds.DistributedSampler(3, 2, shuffle=False),
    "shard with offset": lambda: ds.DistributedSampler(3, 0, offset=1),
    "subset": lambda: ds.SubsetSampler([5, 1, 1, 7]),
    "shuffled subset": lambda: ds.SubsetRandomSampler([5, 1, 2, 7, 0]),
    "weighted": lambda: ds.WeightedRandomSampler(WEIGHTS),
    "weighted without replacement": lambda: ds.WeightedRandomSampler(WEIGHTS, 6, replacement=False),
    "list": lambda: [3, 0, 6, 6],
    "iterable": lambda: iter([3, 0, 6, 6]),
    "of the user's": Rotating,
}

ORDERS = {
    "chained samplers": lambda _: sampled(numbers(12), ds.DistributedSampler(2, 1), ds.RandomSampler()),
    "many rows": lambda _: numbers(70_000).skip(69_994),
    "many weights": lambda _: numbers(5000, sampler=ds.WeightedRandomSampler(np.arange(5000) % 7)).skip(4994),
    "shuffle buffer": lambda _: ordered(10).shuffle(4),
    "shuffle buffer over all": lambda _: numbers().shuffle(100),
    "shuffle buffer on a stream": lambda _: stream(600).shuffle(50).skip(592),
    "repeat": lambda _: numbers(4).repeat(3).shuffle(3).skip(1).take(9),
    "endless": lambda _: numbers(3).repeat().batch(2).take(5),
    "split": lambda _: numbers(12).split([0.5, 0.5])[1].shuffle(3),
    "split in order": lambda _: numbers(12).split([5, 7], randomize=False)[0],
    "split of a stream": lambda _: stream(12).split([5, 7])[1],
    "zip": lambda _: ds.zip((numbers(6), numbers(6, "y"), stream(6, "z").shuffle(3))),
    "concat": lambda _: numbers(4) + numbers(4).map(functools.partial(scaled, factor=10)) + stream(2),
    "shuffled concat": lambda _: sampled(numbers(4) + ordered(5).map(Shift()), ds.RandomSampler()),
    "padded concat": lambda _: sampled(
        ordered(7) + ds.PaddedDataset([{"x": np.array(-1)}]), ds.DistributedSampler(2, 1, shuffle=False)
    ),
    "flat_map": lambda _: numbers(3).flat_map(lambda x: numbers(int(x) + 2)),
    "columns": lambda _: (
        ds.NumpySlicesDataset({"a": range(5), "b": range(5, 10)}).rename("a", "c").project("c")
    ),
    "batches": lambda _: numbers(11).batch(2, drop_remainder=True).batch(2, drop_remainder=True),
    "batch size function": lambda _: numbers(10).batch(growing),
    "padded batches": lambda _: numbers().map(ragged).padded_batch(3, pad_info={"x": (None, -1)}),
    "batch sampler": lambda _: numbers(batch_sampler=Pairs()),
    "random rows": random_rows,
    "image folder": lambda folder: images(folder).map(first_pixel),
    "classes": lambda folder: images(folder, sampler=ds.PKSampler(2)).map(first_pixel),
    "shuffled classes": lambda folder: images(folder, sampler=ds.PKSampler(2, shuffle=True)).map(first_pixel),
    "manifest": lambda folder: ds.ManifestDataset(str(folder / "manifest.json")).project("label"),
}

DRAWS = {
    "in a source": lambda _: made(draw, 6, num_parallel_workers=2),
    "in a source and maps": lambda _: made(draw, 6, num_parallel_workers=2).map(draw).map(draw).batch(2),
    "in a map": lambda _: drawn(numbers(6)),
    "on a shard": lambda _: drawn(numbers(**SHARD)),
    "under repeat": lambda _: drawn(numbers(3)).repeat(2).batch(2),
    "after a stream": lambda _: drawn(stream()).batch(3),
    "in per_batch_map": lambda _: numbers().batch(3, per_batch_map=draw_per_batch, **IN_WORKERS),
    "in collate_fn": lambda _: numbers().batch(3, collate_fn=draw_collated, **IN_WORKERS),
    "after a batch": lambda _: drawn(drawn(numbers()).batch(3)),
    "in a zip": lambda _: ds.zip((drawn(numbers(4, shuffle=True)), drawn(stream(4, "y")))),
    "in a concat": lambda _: (drawn(numbers(3)) + drawn(stream(3))).batch(2),
    "around a filter": lambda _: drawn(drawn(numbers(12)).filter(keep).batch(2)),
    "in a predicate": lambda _: numbers(12).filter(lambda x: draw(x) % 2, num_parallel_workers=2),
    "in the longest chunks": lambda _: drawn(numbers(700)).filter(keep).batch(100).map(total),
    "in chunks of batches": lambda _: drawn(numbers(40).batch(2)).map(total).filter(keep).batch(4),
    "under two filters": lambda _: (
        drawn(drawn(numbers(20)).filter(keep).take(12)).filter(keep).repeat(2).batch(4)
    ),
    "around buckets": lambda _: drawn(
        drawn(numbers(10)).map(ragged).bucket_batch_by_length(["x"], [2, 3], [3, 2, 2]).map(total)
    ),
    "in a length function": lambda _: numbers(10, num_parallel_workers=2).bucket_batch_by_length(
        ["x"], [1], [2, 3], lambda x: draw(x) % 2, drop_remainder=True
    ),
    "in workers, threads and workers": lambda _: drawn(drawn(numbers(6)).map(draw_built_in, **ON_THREADS)),
    "after a cache": lambda _: drawn(numbers(6).map(Shift()).cache()).batch(2),
    "after a cached stream": lambda _: drawn(stream(6).map(Shift()).shuffle(3).cache()),
    "after a cached filter": lambda _: drawn(numbers(12).filter(keep).batch(2).map(total).cache()),
    "after a cached zip": lambda _: drawn(ds.zip((numbers(4, shuffle=True), stream(4, "y"))).cache(), "y"),
    "built in": lambda _: made(grid, 6).map(vision.RandomCrop(1)).batch(2),
    "built in, in workers": lambda _: made(grid, 6).map(vision.RandomCrop(1), **IN_WORKERS).batch(2),
    "built in, thrice": lambda _: (
        made(grid, 6)
        .map(
            [vision.RandomCrop(7), transforms.Compose([vision.RandomHorizontalFlip(), vision.RandomCrop(4)])]
        )
        .map(vision.RandomCrop(1))
    ),
    "built in, on both sides of a zip": lambda _: ds.zip(
        (cropped := made(grid, 4).map(vision.RandomCrop(1)), cropped.rename("x", "y"))
    ),
    "built in, under a filter": lambda _: made(grid, 30).map(vision.RandomCrop(1)).filter(keep).batch(8),
    "built in, after a source's cache": lambda folder: (
        images(folder, cache=ds.DatasetCache()).map([vision.RandomCrop(1), first_pixel]).batch(4)
    ),
    "built in, fused with a source's decoding": lambda folder: (
        images(folder).map(vision.RandomCrop(1)).map(first_pixel).batch(4)
    ),
    "built in, inside functions": lambda _: numbers(6).map(draw_built_in).map([draw_built_in, draw_built_in]),
    "built in, inside a function in workers": lambda _: numbers(6).map([draw, draw_built_in], **IN_WORKERS),
    "built in, inside a function after fused maps": lambda _: (
        made(grid, 4)
        .map(vision.Rescale(2, 0))
        .map(vision.Rescale(0.5, 0))
        .map(lambda image: draw_built_in(0))
    ),
    "built in, inside a source": lambda _: made(draw_built_in, 6).batch(2),
    "built in, inside a generator": lambda _: ds.GeneratorDataset(
        lambda: map(draw_built_in, range(4)), "x"
    ).repeat(2),
    "built in, inside a collator": lambda _: numbers(6).batch(
        2, collate_fn=lambda rows: np.array(draw_built_in(0))
    ),
}

WITH_BAD_ROWS = {
    "rows": lambda _: drawn(numbers(10).map(fragile)),
    "batches": lambda _: drawn(drawn(made(fragile, 20)).batch(4)),
    "take and repeat": lambda _: drawn(drawn(numbers(10).map(fragile)).take(5).repeat(2)),
    "zip": lambda _: drawn(ds.zip((made(fragile), numbers(8, "y")))).batch(2),
    "buckets": lambda _: drawn(made(fragile, 12)).map(ragged).bucket_batch_by_length(["x"], [2], [3, 2]),
    "cache": lambda _: drawn(numbers(12).map(fragile).skip(1).map(Shift()).cache()).batch(3),
}

CASES = {
    **{
        f"sampler: {name}": Case(lambda _, sampler=sampler: numbers(sampler=sampler()))
        for name, sampler in SAMPLERS.items()
    },
    **{f"order: {name}": Case(build) for name, build in ORDERS.items()},
    **{f"draws: {name}": Case(build) for name, build in DRAWS.items()},
    **{
        f"{mode}: {name}": Case(build, mode)
        for mode in ("SKIP", "REPLACE")
        for name, build in WITH_BAD_ROWS.items()
    },
    **{f"unseeded: {name}": Case(ORDERS[name], seeded=False) for name in ("zip", "concat", "repeat")},
    **{f"unseeded: {name}": Case(DRAWS[name], seeded=False) for name in ("on a shard", "around a filter")},
    "resharded: to more": Case(sharded(2, 0), resume=sharded(3, 2)),
    "resharded: to fewer": Case(sharded(3, 1), resume=sharded(1, 0)),
    **{f"text: {mode.name}": files(ds.TextFileDataset, "txt", shuffle=mode) for mode in SHUFFLES},
    "text: shard": files(ds.TextFileDataset, "txt", **SHARD),
    "csv": files(ds.CSVDataset, "csv", column_defaults=[0]),
    "mindrecord": files(ds.MindDataset, "mindrecord"),
    "mindrecord: shard": files(ds.MindDataset, "mindrecord", shuffle=ds.Shuffle.FILES, **SHARD),
    "tfrecord": files(ds.TFRecordDataset, "tfrecord"),
    "tfrecord: shard of files": files(
        ds.TFRecordDataset, "tfrecord", num_shards=2, shard_id=0, shard_equal_rows=False
    ),
    "tfrecord: equal shard": files(ds.TFRecordDataset, "tfrecord", shard_equal_rows=True, **SHARD),
    **{
        f"gzip: {mode.name}": files(ds.TFRecordDataset, "gz", compression_type="GZIP", shuffle=mode)
        for mode in SHUFFLES[:3]
    },
    "gzip: equal shard": files(
        ds.TFRecordDataset, "gz", compression_type="GZIP", shard_equal_rows=True, **SHARD
    ),
    "gzip: cached": Case(
        lambda folder: ds.TFRecordDataset(
            str(folder / "*.gz"), compression_type="GZIP", cache=ds.DatasetCache()
        )
    ),
    "mnist": labels_of(ds.MnistDataset, "mnist", "train"),
    "fashion mnist": labels_of(ds.FashionMnistDataset, "mnist", "train"),
    "cifar10": labels_of(ds.Cifar10Dataset, "cifar10", "test"),
    "cifar100": labels_of(ds.Cifar100Dataset, "cifar100", "test", "fine_label"),
}
