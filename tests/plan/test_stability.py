"""Rewording a label moves no draw and breaks no state."""

import numpy as np

import loader as ds
from loader._operators.batch.node import Batch
from loader._operators.filter import Filter
from loader._operators.map import Map
from loader._operators.sample import index_samplers
from loader._operators.sample.node import Sample
from loader._operators.source.node import Read


def pipeline():
    ds.config.set_seed(3)
    data = ds.GeneratorDataset(
        [(np.arange(64, dtype=np.uint8).reshape(8, 8, 1), n) for n in range(40)], ["x", "n"]
    )
    data = data.map(ds.transforms.RandomApply([ds.vision.RandomCrop(8, 2)]), "x")
    data = data.map(lambda n: n + np.random.rand(), "n", num_parallel_workers=2)
    return data.filter(lambda n: int(n) % 3, "n").batch(4).create_tuple_iterator(None, 1, output_numpy=True)


def reword(monkeypatch):
    for kind in (Read, Sample, Map, Filter, Batch):
        monkeypatch.setattr(kind, "label", "reworded")
    monkeypatch.setattr(index_samplers.IndexSampler, "__str__", lambda _: "reworded")
    monkeypatch.setattr(ds.transforms.RandomApply, "name", "reworded")


def test_a_state_resumes_with_the_same_draws(monkeypatch):
    with pipeline() as before:
        next(before)
        state, rest = before.state_dict(), [[column.tolist() for column in row] for row in before]
    reword(monkeypatch)
    with pipeline() as after:
        after.load_state_dict(state)
        assert [[column.tolist() for column in row] for row in after] == rest
