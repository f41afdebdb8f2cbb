"""Decoded JPEGs from a cache, which the warm-up epoch fills."""

from benchmarks.contenders import bare_loop
from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload, grid, in_epochs
from benchmarks.recipe import Recipe
from benchmarks.workloads import photos
from benchmarks.workloads._photos_opencv import Files

BATCH_SIZE = 16


def with_loader(job):
    import loader as ds

    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, decode=True, num_parallel_workers=job.workers)
    yield from epochs_of(data.cache().batch(BATCH_SIZE))


def copying_alone(job):
    from loader import vision

    rows = [(vision.Decode()(file), 0) for file in photos.contents(job)]
    return bare_loop.of_recipe(Recipe(rows, ["image", "label"], BATCH_SIZE), job)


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
        "500x375 JPEGs, decoded once and cached, shuffled anew each epoch",
        rows=photos.SMALL_ROWS,
        prepare=photos.small,
        contenders=[
            Contender("batchloader", with_loader, "ours", imports=("loader",)),
            Contender("tf.data", with_tf_data, "peer", grid(parallel_batches=[False, True]), ("tensorflow",)),
            Contender("bare loop", copying_alone, "bare", imports=("loader",)),
        ],
        winners={"tf.data": {"parallel_batches": True, "tuned": True}},
        position=24,
    )
]
