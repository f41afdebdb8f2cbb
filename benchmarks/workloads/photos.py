"""Folders of JPEG photographs, through MindSpore's ImageNet recipes, whose resizing is not antialiased.

All contenders do equal work: their crops have one distribution, and all decode with libjpeg's accurate
DCT and smooth upsampling. TensorFlow's defaults differ in both crops and DCT, so they are not used.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Unavailable, Workload, grid, in_epochs
from benchmarks.recipe import Recipe
from benchmarks.workloads import _photos_opencv as plain
from benchmarks.workloads._photos_opencv import MEAN, SHORTER_SIDE, SIDE, STD

SMALL_ROWS, LARGE_ROWS = 1024, 40
CLASSES = 8
QUALITY = 90
CROPS_DRAWN_AHEAD = 16_384

# The photographs of Debian's lomiri-wallpapers-16.04, by the names of their authors. The rest are drawings.
WALLPAPERS = Path("/usr/share/backgrounds")
PHOTOGRAPHERS = ("Berasategi", "Klootwijk", "Bolly", "Mede", "Engelhardt")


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


def large(folder):
    from PIL import Image

    paths = sorted(path for path in WALLPAPERS.glob("*.jpg") if path.stem.endswith(PHOTOGRAPHERS))
    if not paths:
        raise Unavailable("it needs Debian's package lomiri-wallpapers-16.04")
    write_folder(folder, [Image.open(path) for path in paths], LARGE_ROWS)


def pipeline(ds, job, planes_first=False):
    """The same program for this library and for MindSpore."""
    vision = ds.vision
    if job.recipe.transform is plain.for_training:
        operations = [vision.RandomCropDecodeResize(SIDE), vision.RandomHorizontalFlip()]
    else:
        operations = [vision.Decode(), vision.Resize(SHORTER_SIDE), vision.CenterCrop(SIDE)]
    if planes_first:
        operations += [vision.HWC2CHW(), vision.Normalize(MEAN, STD, is_hwc=False)]
    else:
        operations += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, num_parallel_workers=job.workers)
    return data.map(operations, "image", num_parallel_workers=job.workers).batch(job.recipe.batch_size)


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


def rows_with_boxes(files, choose_box):
    """Shuffled epochs of paths, labels and crops. Drawn before the race, they cost tf.data nothing."""
    import tensorflow as tf

    shapes = [tf.image.extract_jpeg_shape(tf.io.read_file(path)).numpy().tolist() for path in files.paths]
    rng = np.random.default_rng()
    order = np.concatenate([rng.permutation(len(files)) for _ in range(CROPS_DRAWN_AHEAD // len(files))])
    boxes = np.array([choose_box(*shapes[row][:2]) for row in order], np.int32)
    return np.take(files.paths, order), np.take(files.labels, order), boxes


def with_tf_data(job, scale_by, autotune):
    """`scale_by` says whether each `"row"` or each `"batch"` is normalized and transposed."""
    import tensorflow as tf

    def scale(images, labels):
        planes = tf.experimental.numpy.moveaxis(images, -1, -3)
        return (planes - tf.reshape(MEAN, (3, 1, 1))) / tf.reshape(STD, (3, 1, 1)), labels

    def load(path, label, box):
        image = tf.image.decode_and_crop_jpeg(tf.io.read_file(path), box, 3, dct_method="INTEGER_ACCURATE")
        image = tf.image.resize(image, (SIDE, SIDE))
        if training:
            image = tf.image.random_flip_left_right(image)
        return scale(image, label) if scale_by == "row" else (image, label)

    # For evaluation this is TensorFlow's own recipe: crop first, for nearly the same pixels with less work.
    training = job.recipe.transform is plain.for_training
    rows = rows_with_boxes(job.recipe.source, plain.random_box if training else plain.central_box)
    calls = tf.data.AUTOTUNE if autotune else job.workers
    data = tf.data.Dataset.from_tensor_slices(rows).repeat()
    data = data.map(load, calls, deterministic=False).batch(job.recipe.batch_size)
    if scale_by == "batch":
        data = data.map(scale, calls)
    yield from in_epochs(data.prefetch(2), job.rows // job.recipe.batch_size)


def with_dali(job, crop_first, prefetch):
    """DALI's CPU operators. With `crop_first` it decodes only the crop, and evaluates as tf.data does."""
    from nvidia.dali import fn, pipeline_def, types

    files, training = job.recipe.source, job.recipe.transform is plain.for_training
    linear = {"interp_type": types.INTERP_LINEAR, "antialias": False}
    crops = {"random_area": plain.AREAS, "random_aspect_ratio": plain.RATIOS}

    def resized(encoded):
        if not crop_first:
            images = fn.decoders.image(encoded, adjust_orientation=False)
            if training:
                return fn.random_resized_crop(images, size=(SIDE, SIDE), **crops, **linear)
            return fn.resize(images, resize_shorter=SHORTER_SIDE, **linear)
        if training:
            images = fn.decoders.image_random_crop(encoded, adjust_orientation=False, **crops)
        else:
            shape = fn.peek_image_shape(encoded, adjust_orientation=False, dtype=types.FLOAT)
            side = fn.reductions.min(shape[:2]) * (SIDE / SHORTER_SIDE)
            images = fn.decoders.image_crop(encoded, crop_h=side, crop_w=side, adjust_orientation=False)
        return fn.resize(images, size=(SIDE, SIDE), **linear)

    @pipeline_def(
        batch_size=job.recipe.batch_size,
        num_threads=job.workers,
        device_id=None,
        prefetch_queue_depth=prefetch,
    )
    def graph():
        encoded, labels = fn.readers.file(files=files.paths, labels=files.labels, shuffle_after_epoch=True)
        mirror = fn.random.coin_flip() if training else 0
        planes = fn.crop_mirror_normalize(
            resized(encoded), crop=(SIDE, SIDE), mean=MEAN, std=STD, mirror=mirror
        )
        return planes, labels

    yield from in_epochs(dali_batches(graph()), job.rows // job.recipe.batch_size)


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
    Contender(
        "DALI",
        with_dali,
        settings=grid(crop_first=[True, False], prefetch=[1, 2, 4]),
        imports=("nvidia.dali",),
    ),
]
SHORTLIST = {
    "MindSpore": grid(planes_first=[False, True], prefetch=[64]),
    "tf.data": [{"scale_by": "batch", "autotune": False}, {"scale_by": "row", "autotune": True}],
    "DALI": grid(crop_first=[True], prefetch=[1, 2]),
    "PyTorch": grid(collate=["default"], prefetch=[2, 8]),
    "Grain": grid(mode=["threads", "processes"], prefetch=[2]),
    "SPDL": grid(mode=["threads"], prefetch=[1, 2]),
    "SPDL arenas": grid(prefetch=[2]),
}


def recipe(transform, batch_size):
    return lambda folder: Recipe(plain.Files(folder), ["image", "label"], batch_size, transform)


EQUAL_WORK = "the same crop distribution and decoding quality for all"
WORKLOADS = [
    Workload(
        "imagenet",
        "500x375 JPEGs, random resized crop to 224, flip, normalize, channels first, batches of 64; "
        + EQUAL_WORK,
        rows=SMALL_ROWS,
        recipe=recipe(plain.for_training, 64),
        prepare=small,
        contenders=CONTENDERS,
        shortlist=SHORTLIST,
        position=20,
    ),
    Workload(
        "imagenet-evaluation",
        "500x375 JPEGs, resize to 256, centre crop to 224, normalize, channels first, batches of 64; "
        "the same decoding quality for all, but tf.data and DALI crop before they resize",
        rows=SMALL_ROWS,
        recipe=recipe(plain.for_evaluation, 64),
        prepare=small,
        contenders=CONTENDERS,
        shortlist=SHORTLIST,
        position=21,
    ),
]
