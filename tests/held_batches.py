"""Batches that come through pooled shared memory, and whose every value says which row it is."""

import numpy as np

import loader as ds
from tests.processes import Rows

BATCH = 4
WIDTH = 8192


def numbered_batches(count):
    rows = Rows(count * BATCH, lambda index: (np.full(WIDTH, index, np.float32), np.int32(index)))
    return ds.GeneratorDataset(rows, ["image", "label"], shuffle=False, num_parallel_workers=2).batch(BATCH)


def assert_intact(images, count):
    expected = np.arange(count * BATCH, dtype=np.float32)[:, None]
    found = np.concatenate(images)
    assert len(found) == len(expected) and (found == expected).all()
