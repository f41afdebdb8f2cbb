"""Folders of JPEG photographs, through MindSpore's ImageNet recipe, whose resizing is not antialiased.

All contenders do equal work: their crops have one distribution, and all decode with libjpeg's accurate
DCT and smooth upsampling. TensorFlow's defaults differ in both crops and DCT, so they are not used.
"""

import os

import numpy as np

from benchmarks.contenders import bare_loop
from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload, grid, in_epochs
from benchmarks.recipe import Recipe
from benchmarks.workloads import _photos_opencv as plain
from benchmarks.workloads._photos_opencv import MEAN, SIDE, STD

SMALL_ROWS, BATCH_SIZE = 1024, 64
CLASSES = 8
QUALITY = 90
CROPS_DRAWN_AHEAD = 16_384


def write_folder(folder, images, rows):
    """Save the images as cameras do, as baseline JPEG with 4:2:0 colour, and link the rest of the rows."""
    paths = [folder / str(row % CLASSES) / f"{row:04}.jpg" for row in range(rows)]
    for path in paths[:CLASSES]:
        path.parent.mkdir()
    for path, image in zip(paths, images, strict=False):
        image.save(path, quality=QUALITY)
    for row in range(len(images), rows):
        os.link(paths[row % len(images)], paths[row])


def small(folder, rows=SMALL_ROWS):
    import skimage.data
    import sklearn.datasets
    from PIL import Image, ImageOps

    names = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket"]
    arrays = [getattr(skimage.data, name)() for name in names] + sklearn.datasets.load_sample_images().images
    images = [
        ImageOps.fit(Image.fromarray(array), (500, 375), bleed=bleed)
        for bleed in np.linspace(0, 0.07, 8)
        for array in arrays
    ]
    write_folder(folder, images, rows)


def contents(job):
    return [file for file, _ in plain.Files(job.folder)]


def operations(vision, planes_first=False):
    steps = [vision.RandomCropDecodeResize(SIDE), vision.RandomHorizontalFlip()]
    if planes_first:
        return [*steps, vision.HWC2CHW(), vision.Normalize(MEAN, STD, is_hwc=False)]
    return [*steps, vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def pipeline(ds, job, planes_first=False):
    """The same program for this library and for MindSpore."""
    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, num_parallel_workers=job.workers)
    data = data.map(operations(ds.vision, planes_first), "image", num_parallel_workers=job.workers)
    return data.batch(BATCH_SIZE)


def ceiling(job):
    from loader import vision

    return bare_loop.of_operations(operations(vision), contents(job), BATCH_SIZE, job)


def with_loader(job):
    import loader

    yield from epochs_of(pipeline(loader, job))


def with_mindspore(job, planes_first, prefetch):
    import mindspore.dataset as ds

    ds.config.set_prefetch_size(prefetch)
    data = pipeline(ds, job, planes_first)
    iterator = data.create_tuple_iterator(num_epochs=-1, output_numpy=True, do_copy=False)
    while True:
        yield iterator


def rows_with_boxes(files):
    """Shuffled epochs of paths, labels and crops. Drawn before the race, they cost tf.data nothing."""
    import tensorflow as tf

    shapes = [tf.image.extract_jpeg_shape(tf.io.read_file(path)).numpy().tolist() for path in files.paths]
    rng = np.random.default_rng()
    order = np.concatenate([rng.permutation(len(files)) for _ in range(CROPS_DRAWN_AHEAD // len(files))])
    boxes = np.array([plain.random_box(*shapes[row][:2]) for row in order], np.int32)
    return np.take(files.paths, order), np.take(files.labels, order), boxes


def with_tf_data(job, scale_by, autotune):
    """`scale_by` says whether each `"row"` or each `"batch"` is normalized and transposed."""
    import tensorflow as tf

    def scale(images, labels):
        planes = tf.experimental.numpy.moveaxis(images, -1, -3)
        return (planes - tf.reshape(MEAN, (3, 1, 1))) / tf.reshape(STD, (3, 1, 1)), labels

    def load(path, label, box):
        image = tf.image.decode_and_crop_jpeg(tf.io.read_file(path), box, 3, dct_method="INTEGER_ACCURATE")
        image = tf.image.random_flip_left_right(tf.image.resize(image, (SIDE, SIDE)))
        return scale(image, label) if scale_by == "row" else (image, label)

    rows = rows_with_boxes(job.recipe.source)
    calls = tf.data.AUTOTUNE if autotune else job.workers
    data = tf.data.Dataset.from_tensor_slices(rows).repeat()
    data = data.map(load, calls, deterministic=False).batch(BATCH_SIZE)
    if scale_by == "batch":
        data = data.map(scale, calls)
    yield from in_epochs(data.prefetch(2), job.rows // BATCH_SIZE)


def with_dali(job, prefetch):
    """DALI's CPU operators, which decode only the crop."""
    from nvidia.dali import fn, pipeline_def, types

    files = job.recipe.source

    @pipeline_def(
        batch_size=BATCH_SIZE, num_threads=job.workers, device_id=None, prefetch_queue_depth=prefetch
    )
    def graph():
        encoded, labels = fn.readers.file(files=files.paths, labels=files.labels, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            encoded, adjust_orientation=False, random_area=plain.AREAS, random_aspect_ratio=plain.RATIOS
        )
        images = fn.resize(images, size=(SIDE, SIDE), interp_type=types.INTERP_LINEAR, antialias=False)
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip()), labels

    yield from in_epochs(dali_batches(graph()), job.rows // BATCH_SIZE)


def dali_batches(pipe):
    while True:
        yield [np.from_dlpack(column.as_tensor()) for column in pipe.run()]


CONTENDERS = [
    Contender("batchloader", with_loader, role="ours", imports=("loader",)),
    Contender(
        "MindSpore",
        with_mindspore,
        settings=grid(planes_first=[False, True], prefetch=[16, 64]),
        imports=("mindspore.dataset",),
        environment="mindspore",
    ),
    Contender(
        "tf.data",
        with_tf_data,
        settings=grid(scale_by=["row", "batch"], autotune=[False, True]),
        imports=("tensorflow",),
    ),
    Contender("DALI", with_dali, settings=grid(prefetch=[1, 2, 4]), imports=("nvidia.dali",)),
    Contender("bare loop", ceiling, role="bare", imports=("loader",)),
]
WORKLOADS = [
    Workload(
        "imagenet",
        "500x375 JPEGs: bilinear crop to 224, flip, normalize",
        rows=SMALL_ROWS,
        recipe=lambda folder: Recipe(plain.Files(folder), ["image", "label"], BATCH_SIZE, plain.for_training),
        prepare=small,
        contenders=CONTENDERS,
        winners={
            "Grain": {"mode": "threads", "prefetch": 2, "tuned": True},
            "SPDL": {"mode": "threads", "prefetch": 1, "tuned": True},
            "PyTorch": {"collate": "default", "prefetch": 2, "tuned": True},
        },
        burst=2 * BATCH_SIZE,
        position=20,
    )
]
