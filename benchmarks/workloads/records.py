"""TFRecord files, read in order by each library's own reader: BERT-style Examples, and JPEGs."""

import io

import numpy as np

from benchmarks.contenders import bare_loop
from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload, grid, in_epochs

FILES = 4
TOKEN_ROWS, TOKEN_BATCH = 65_536, 256
TOKEN_FEATURES = {
    "input_ids": ("int64", [128]),
    "input_mask": ("int64", [128]),
    "features": ("float32", [32]),
    "label": ("int64", []),
}
IMAGE_ROWS, IMAGE_BATCH, IMAGE_SIZE = 1024, 32, (224, 224)
IMAGE_FEATURES = {"image": ("uint8", [-1]), "label": ("int64", [])}


def write_examples(folder, rows, make_features):
    from loader._formats.records import example, tfrecord

    random = np.random.default_rng(0)
    for number in range(FILES):
        records = (example.encode_example(make_features(random)) for _ in range(rows // FILES))
        (folder / f"{number}.tfrecord").write_bytes(b"".join(map(tfrecord.frame, records)))


def write_tokens(folder):
    def features(random):
        return {
            "input_ids": random.integers(1, 30_522, 128),
            "input_mask": (np.arange(128) < random.integers(64, 129)).astype(np.int64),
            "features": random.random(32, np.float32),
            "label": random.integers(0, 2, 1),
        }

    write_examples(folder, TOKEN_ROWS, features)


def write_images(folder):
    from PIL import Image
    from skimage import data

    photos = [Image.fromarray(photo()) for photo in (data.astronaut, data.coffee, data.chelsea, data.rocket)]

    def features(random):
        label, encoded = random.integers(0, len(photos), 1), io.BytesIO()
        size = random.integers(440, 560), random.integers(330, 420)
        photos[label[0]].resize(size).save(encoded, "JPEG", quality=90)
        return {"image": [encoded.getvalue()], "label": label}

    write_examples(folder, IMAGE_ROWS, features)


def files_of(job):
    return sorted(map(str, job.folder.glob("*.tfrecord")))


def records_of(job):
    """The payloads of one file. Each has its length and a checksum before it, and a checksum after."""
    with open(files_of(job)[0], "rb") as file:
        while header := file.read(12):
            yield file.read(int.from_bytes(header[:8], "little"))
            file.read(4)


def schema_of(ds, features):
    schema = ds.Schema()
    for name, (kind, shape) in features.items():
        schema.add_column(name, kind, shape)
    return schema


def source(ds, job, features, workers):
    """The same call for this library and for MindSpore."""
    schema = schema_of(ds, features)
    return ds.TFRecordDataset(files_of(job), schema, shuffle=False, num_parallel_workers=workers)


def tokens(ds, job, workers):
    return source(ds, job, TOKEN_FEATURES, workers).batch(TOKEN_BATCH, num_parallel_workers=workers)


def images(ds, job, workers):
    data = source(ds, job, IMAGE_FEATURES, workers)
    operations = [ds.vision.Decode(), ds.vision.Resize(IMAGE_SIZE)]
    return data.map(operations, "image", num_parallel_workers=workers).batch(IMAGE_BATCH)


def parsing_alone(job):
    import loader as ds

    parse, records = ds.transforms.ParseExample(schema_of(ds, TOKEN_FEATURES)), list(records_of(job))
    batches = [records[start : start + TOKEN_BATCH] for start in range(0, len(records), TOKEN_BATCH)]
    return bare_loop.run_bare(lambda: lambda batch: len(parse.apply(batch)[0]), batches, job)


def decoding_alone(job):
    import loader as ds

    parse = ds.transforms.ParseExample(schema_of(ds, IMAGE_FEATURES))
    files = [parse(record)[0] for record in records_of(job)]
    operations = [ds.vision.Decode(), ds.vision.Resize(IMAGE_SIZE)]
    return bare_loop.of_operations(operations, files, IMAGE_BATCH, job)


def tf_tokens(tf, records, calls):
    features = {name: tf.io.FixedLenFeature(shape, kind) for name, (kind, shape) in TOKEN_FEATURES.items()}

    def parse(batch):
        return tuple(tf.io.parse_example(batch, features).values())

    return records.batch(TOKEN_BATCH, drop_remainder=True).map(parse, calls)


def tf_images(tf, records, calls):
    features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(record):
        row = tf.io.parse_single_example(record, features)
        image = tf.image.resize(tf.io.decode_jpeg(row["image"], channels=3), IMAGE_SIZE)
        return tf.cast(image, tf.uint8), row["label"]

    return records.map(parse, calls).batch(IMAGE_BATCH, drop_remainder=True)


def contenders(pipeline, tf_pipeline, ceiling, batch_size):
    def ours(job):
        import loader as ds

        yield from epochs_of(pipeline(ds, job, job.workers))

    def mindspore(job, prefetch):
        import mindspore.dataset as ds

        ds.config.set_prefetch_size(prefetch)
        iterator = pipeline(ds, job, job.workers).create_tuple_iterator(num_epochs=-1, output_numpy=True)
        while True:
            yield iterator

    def tf_data(job, autotune, parallel_reads):
        import tensorflow as tf

        calls = tf.data.AUTOTUNE if autotune else job.workers
        records = tf.data.TFRecordDataset(
            files_of(job), buffer_size=2**20, num_parallel_reads=job.workers if parallel_reads else None
        )
        data = tf_pipeline(tf, records.repeat(), calls).prefetch(tf.data.AUTOTUNE if autotune else 8)
        yield from in_epochs(data.as_numpy_iterator(), job.rows // batch_size)

    return [
        Contender("batchloader", ours, role="ours", imports=("loader",)),
        Contender(
            "tf.data",
            tf_data,
            settings=grid(autotune=[False, True], parallel_reads=[False, True]),
            imports=("tensorflow",),
        ),
        Contender(
            "MindSpore",
            mindspore,
            settings=grid(prefetch=[16, 256]),
            imports=("mindspore.dataset",),
            environment="mindspore",
        ),
        Contender("bare loop", ceiling, role="bare", imports=("loader",)),
    ]


WORKLOADS = [
    Workload(
        "records",
        "TFRecord Examples of 128 ids, a mask, 32 floats and a label",
        rows=TOKEN_ROWS,
        prepare=write_tokens,
        contenders=contenders(tokens, tf_tokens, parsing_alone, TOKEN_BATCH),
        winners={"tf.data": {"autotune": False, "parallel_reads": False, "tuned": True}},
        position=22,
    ),
    Workload(
        "image-records",
        "TFRecord Examples of JPEGs, decoded and resized to 224",
        rows=IMAGE_ROWS,
        prepare=write_images,
        contenders=contenders(images, tf_images, decoding_alone, IMAGE_BATCH),
        winners={"tf.data": {"autotune": True, "parallel_reads": False}},
        position=23,
    ),
]
