"""The placement rules, read from `explain()`. Only the last test starts a process."""

import os
import threading

import numpy as np
import pytest

import loader as ds
import loader.mindspore
from tests import small
from tests.small import rows, table

CAST = ds.transforms.TypeCast("float32")
IN_ORDER, TRAINER, CUT = "trainer process, in order", "trainer process, 1 thread", "cut"


def ten(**options):
    return loader.mindspore.GeneratorDataset(range(10), "a", shuffle=False, **options)


def stream():
    return loader.mindspore.GeneratorDataset(lambda: iter(range(10)), "a")


def workers(count):
    return f"{count} worker process{'es' * (count > 1)}, fused into one task"


def layout(dataset):
    """Each heading, with the names of the stages under it."""
    groups = []
    for line in dataset.explain().splitlines():
        if line.startswith("--"):
            groups.append(CUT)
        elif line.startswith(" "):
            groups[-1] += " " + line.split()[0].partition("(")[0]
        else:
            groups.append(line)
    return groups


def collate(a, info):
    return a


@pytest.fixture(autouse=True)
def four_workers():
    ds.config.set_num_parallel_workers(4)


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (small.ten().map(abs).batch(2), [f"{workers(4)}: source map batch"]),
        (small.ten(num_parallel_workers=1), [f"{workers(1)}: source"]),
        (small.stream().map(abs).batch(2), [f"{IN_ORDER}: source", f"{workers(4)}: map batch"]),
        (
            small.ten(python_multiprocessing=False).map(abs, python_multiprocessing=False),
            ["trainer process, 4 threads: source map"],
        ),
        (ten().map(abs).batch(2), [f"{TRAINER}: source map batch"]),
        (
            ten(num_parallel_workers=2).map(abs).batch(2, per_batch_map=collate).map(abs),
            [f"{workers(2)}: source map batch map"],
        ),
        (ten(num_parallel_workers=2).map(abs, num_parallel_workers=3), [f"{workers(3)}: source map"]),
        (ten().map(abs, num_parallel_workers=2).batch(2), [f"{TRAINER}: source", f"{workers(2)}: map batch"]),
        (ten().map(abs, python_multiprocessing=True), [f"{TRAINER}: source", f"{workers(4)}: map"]),
        (
            ten().map(abs, num_parallel_workers=1, python_multiprocessing=True),
            [f"{TRAINER}: source", f"{workers(1)}: map"],
        ),
        (ten(num_parallel_workers=2, python_multiprocessing=False), ["trainer process, 2 threads: source"]),
        (
            ten(num_parallel_workers=2).map(abs, python_multiprocessing=False).map(abs),
            [f"{workers(2)}: source", "trainer process, 4 threads: map", f"{TRAINER}: map"],
        ),
        (ten().map(CAST), [f"{TRAINER}: source map"]),
        (ten().map(CAST).map(abs, num_parallel_workers=2), [f"{TRAINER}: source", f"{workers(2)}: map map"]),
        (ten(num_parallel_workers=2).map(CAST, python_multiprocessing=False), [f"{workers(2)}: source map"]),
        (
            stream().map(abs, num_parallel_workers=2).batch(2),
            [f"{IN_ORDER}: source", f"{workers(2)}: map batch"],
        ),
        (
            ten(num_parallel_workers=2).filter(bool).batch(2),
            [f"{workers(2)}: source filter", CUT, f"{TRAINER}: batch"],
        ),
        (
            ten(num_parallel_workers=2).filter(bool).batch(2, per_batch_map=collate),
            [f"{workers(2)}: source filter", CUT, f"{workers(2)}: batch"],
        ),
        (
            ten(num_parallel_workers=2).bucket_batch_by_length("a", [3], [2, 2], int),
            [f"{workers(2)}: source length", CUT, f"{TRAINER}: bucket_batch_by_length"],
        ),
    ],
)
def test_placement(dataset, expected):
    assert layout(dataset) == expected


def test_explain_shows_lengths_shards_and_inferred_types():
    data = ds.NumpySlicesDataset({"x": np.zeros((12, 3), np.uint8)}, num_shards=2, shard_id=1)
    text = data.map(CAST).batch(2).repeat().explain()
    for fact in ("12 rows of x: uint8", "1 of 2 -> 6 rows", "3 rows of x: float32", "endless"):
        assert fact in text


def test_stages_run_where_the_plan_says():
    def where(_):
        return np.array([os.getpid(), threading.get_ident()])

    data = rows((0, 0, 0, 0), names="abcd").map(where, "a", python_multiprocessing=False).map(where, "b")
    (row,) = table(data.map(where, "c").map(where, "d", python_multiprocessing=False))
    assert row["a"][0] == row["d"][0] == os.getpid() != row["b"][0]
    assert row["b"] == row["c"]
