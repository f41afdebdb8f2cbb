"""Decoded JPEGs from a cache, which the warm-up epoch fills, against decoding them every epoch."""

import functools

from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload, grid, in_epochs
from benchmarks.workloads import photos
from benchmarks.workloads._photos_opencv import Files

BATCH_SIZE = 16
COLD = "batchloader, no cache"


def with_loader(job, cached):
    import loader as ds

    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, decode=True, num_parallel_workers=job.workers)
    yield from epochs_of((data.cache() if cached else data).batch(BATCH_SIZE))


def with_tf_data(job, parallel_batches):
    import tensorflow as tf

    def load(path, label):
        return tf.image.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE"), label

    files = Files(job.folder)
    data = tf.data.Dataset.from_tensor_slices((files.paths, files.labels)).map(load, job.workers)
    data = data.cache().shuffle(job.rows).repeat()
    data = data.batch(BATCH_SIZE, num_parallel_calls=job.workers if parallel_batches else None)
    yield from in_epochs(data.prefetch(2), job.rows // BATCH_SIZE)


WORKLOADS = [
    Workload(
        "cached-photos",
        f"500x375 JPEGs, decoded once and cached, shuffled anew each epoch, batches of {BATCH_SIZE}",
        rows=photos.SMALL_ROWS,
        prepare=photos.small,
        contenders=[
            Contender(
                "batchloader",
                functools.partial(with_loader, cached=True),
                role="ours",
                imports=("loader",),
            ),
            Contender(
                COLD, functools.partial(with_loader, cached=False), role="reference", imports=("loader",)
            ),
            Contender(
                "tf.data",
                with_tf_data,
                settings=grid(parallel_batches=[False, True]),
                imports=("tensorflow",),
            ),
        ],
        position=23,
    )
]
