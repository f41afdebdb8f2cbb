"""Tar shards of JPEGs, shuffled, through the ImageNet training recipe."""

import functools
import itertools
import json
import random
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contenders.bare_loop import run_bare
from benchmarks.model import Contender, Workload
from benchmarks.workloads import _photos_opencv as plain
from benchmarks.workloads import photos
from benchmarks.workloads._photos_opencv import MEAN, SIDE, STD, opencv, random_box
from benchmarks.workloads._streams import (
    IN_THE_TRAINER,
    OVER_HTTP,
    checked_contender,
    hugging_face_stream,
    located,
    paths,
    under_torch,
    write_litdata,
    write_tar,
)

BATCH_SIZE, BATCHES_AHEAD = 64, 4
SHAPE = (BATCH_SIZE, 3, SIDE, SIDE)
SHUFFLE_ROWS = 1000
PHOTOS, SHARDS = 8192, 16
# In standard deviations of a pixel. It is four times the error of a mean over the checked batches.
COLOUR_TOLERANCE = 0.15


def write_shards(folder):
    """The JPEGs of the `imagenet` workload in tar shards and in LitData's format, and their mean colour."""
    with tempfile.TemporaryDirectory() as scratch:
        photos.small(Path(scratch))
        source = plain.Files(Path(scratch))
        rows = [source[number] for number in range(len(source))]
    means = np.mean([plain.for_training(encoded).mean((1, 2)) for encoded, _ in rows], 0)
    (folder / "means.json").write_text(json.dumps(means.tolist()))
    rows = [{"jpg": encoded.tobytes(), "cls": label} for encoded, label in rows] * (PHOTOS // len(rows))
    random.Random(0).shuffle(rows)
    for shard, numbers in enumerate(np.split(np.arange(PHOTOS), SHARDS)):
        write_tar(folder / f"{shard:02}.tar", {number: rows[number] for number in numbers})
    write_litdata(folder, rows)


def shards(job):
    return paths(job.folder, "*.tar")


def with_loader(job, over_http=False):
    import loader as ds
    from loader import vision

    operations = [
        vision.RandomCropDecodeResize(SIDE),
        vision.RandomHorizontalFlip(),
        vision.Normalize(MEAN, STD),
        vision.HWC2CHW(),
    ]
    with located(shards(job), over_http) as located_shards:
        data = ds.read_tar(located_shards).shuffle().repeat().map(operations, "jpg").map(int, "cls")
        with data.batch(BATCH_SIZE).iterator(num_workers=job.workers) as batches:
            for batch in batches:
                yield batch["jpg"], batch["cls"]


def over_http(job):
    return with_loader(job, over_http=True)


def crop_into(planes, encoded):
    """Decode, crop, resize and flip, into three uint8 planes."""
    cv2 = opencv()
    image = cv2.imdecode(
        np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    )
    top, left, rows, columns = random_box(*image.shape[:2])
    image = cv2.resize(image[top : top + rows, left : left + columns], (SIDE, SIDE))
    cv2.split(cv2.flip(image, 1) if random.random() < 0.5 else image, list(planes))


def normalize_into(floats, planes):
    cv2 = opencv()
    for target, plane, mean, std in zip(floats, planes, MEAN, STD, strict=True):
        cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, target, cv2.CV_32F)


def fill(images, jpegs):
    """Write each image straight into its place in a batch, normalized if the batch is of floats."""
    planes = np.empty(SHAPE[1:], np.uint8)
    for image, encoded in zip(images, jpegs, strict=True):
        if images.dtype == np.uint8:
            crop_into(image, encoded)
        else:
            crop_into(planes, encoded)
            normalize_into(image, planes)


def collate(rows, in_trainer):
    """A batch that is born in shared memory, as those of PyTorch's own collator are."""
    import torch

    dtype = torch.uint8 if in_trainer else torch.float32
    storage = torch.UntypedStorage._new_shared(int(np.prod(SHAPE)) * dtype.itemsize)
    images = torch.empty(0, dtype=dtype).set_(storage).view(SHAPE)
    fill(images.numpy(), [row["jpg"] for row in rows])
    return images, np.array([int(row["cls"]) for row in rows])


def finished(batches):
    """Normalize the batches that came as bytes, into one buffer."""
    floats = np.empty(SHAPE, np.float32)
    for tensor, labels in batches:
        images = tensor.numpy()
        if images.dtype == np.uint8:
            for target, planes in zip(floats, images, strict=True):
                normalize_into(target, planes)
            images = floats
        yield images, labels


def with_webdataset(job, in_trainer):
    import webdataset

    data = webdataset.WebDataset(shards(job), shardshuffle=100).shuffle(SHUFFLE_ROWS).repeat()
    data = data.batched(BATCH_SIZE, functools.partial(collate, in_trainer=in_trainer), partial=False)
    yield from finished(under_torch(lambda worker: iter(data), job.workers, BATCHES_AHEAD))


def with_hugging_face(job, in_trainer):
    import datasets
    from torch.utils.data import DataLoader

    data = hugging_face_stream("webdataset", shards(job)).cast_column("jpg", datasets.Image(decode=False))

    def collate_bytes(rows):
        return collate([{**row, "jpg": row["jpg"]["bytes"]} for row in rows], in_trainer)

    data = data.shuffle(buffer_size=SHUFFLE_ROWS).repeat(None)
    options = {"num_workers": job.workers, "prefetch_factor": BATCHES_AHEAD, "collate_fn": collate_bytes}
    yield from finished(DataLoader(data, BATCH_SIZE, **options))


def with_litdata(job, in_trainer):
    import litdata

    data = litdata.StreamingDataLoader(
        litdata.StreamingDataset(str(job.folder / "litdata"), shuffle=True, drop_last=True),
        batch_size=BATCH_SIZE,
        num_workers=job.workers,
        prefetch_factor=BATCHES_AHEAD,
        persistent_workers=True,
        collate_fn=functools.partial(collate, in_trainer=in_trainer),
        shm_coalesce=False,  # It would copy a batch that is in shared memory already.
    )
    yield from finished(itertools.chain.from_iterable(itertools.repeat(data)))


def bare_epochs(job):
    """The peers' recipe, from JPEGs in memory into one buffer."""
    with tarfile.open(shards(job)[0]) as archive:
        jpegs = [archive.extractfile(member).read() for member in archive if member.name.endswith(".jpg")]
    images = np.empty(SHAPE, np.float32)

    def step(start):
        fill(images, jpegs[start : start + BATCH_SIZE])
        return BATCH_SIZE

    yield from run_bare(lambda: step, range(0, len(jpegs), BATCH_SIZE), job)


def check_photos(job, batches):
    """Refuse batches of another shape or type, and colours that are swapped or scaled otherwise."""
    means = []
    for images, labels in batches:
        if images.shape != SHAPE or images.dtype != np.float32 or labels.shape != (BATCH_SIZE,):
            raise RuntimeError(f"A batch is {images.dtype} {images.shape}, with {labels.shape} labels.")
        means.append(images.mean((0, 2, 3)))
    found, wanted = np.mean(means, 0), json.loads((job.folder / "means.json").read_text())
    if not np.allclose(found, wanted, atol=COLOUR_TOLERANCE):
        raise RuntimeError(f"The channels' means are {found}, not {wanted}.")


def peer(name, stream, imports, in_trainer):
    name += f", normalized{IN_THE_TRAINER}" if in_trainer else ""
    stream = functools.partial(stream, in_trainer=in_trainer)
    return checked_contender(name, stream, BATCH_SIZE, check_photos, imports)


PEERS = [
    ("WebDataset", with_webdataset, ("torch", "webdataset")),
    ("LitData (converted)", with_litdata, ("litdata",)),
    ("Hugging Face", with_hugging_face, ("torch", "datasets")),
]
OURS = ("loader", "pyarrow.parquet")
TAR_PHOTOS = Workload(
    "tar-photos",
    "Tar shards of 500x375 JPEGs, shuffled, the ImageNet recipe, batches of 64",
    rows=512,
    prepare=write_shards,
    contenders=[
        checked_contender("batchloader", with_loader, BATCH_SIZE, check_photos, OURS, role="ours"),
        checked_contender(OVER_HTTP, over_http, BATCH_SIZE, check_photos, OURS, role="reference"),
        *(peer(*each, in_trainer) for each in PEERS for in_trainer in (False, True)),
        Contender("bare loop", bare_epochs, role="bare"),
    ],
    winners={f"{name}, normalized{IN_THE_TRAINER}": {"tuned": True} for name, *_ in PEERS[:2]},
    position=64,
)
WORKLOADS = [TAR_PHOTOS]
