"""Rewording a label or adding a rewrite moves no draw and breaks no state."""

import numpy as np
import pytest

import loader as ds
from loader._plan import batching, index_samplers, nodes, rewrites


def pipeline():
    ds.config.set_seed(3)
    data = ds.GeneratorDataset(
        [(np.arange(64, dtype=np.uint8).reshape(8, 8, 1), n) for n in range(40)], ["x", "n"]
    )
    data = data.map(ds.transforms.RandomApply([ds.vision.RandomCrop(8, 2)]), "x")
    data = data.map(lambda n: n + np.random.rand(), "n", num_parallel_workers=2)
    return data.filter(lambda n: int(n) % 3, "n").batch(4).create_tuple_iterator(None, 1, output_numpy=True)


def reword(monkeypatch):
    for kind in (nodes.Read, nodes.Sample, nodes.Map, nodes.Filter, batching.Batch):
        monkeypatch.setattr(kind, "label", "reworded")
    monkeypatch.setattr(index_samplers.IndexSampler, "__str__", lambda _: "reworded")
    monkeypatch.setattr(ds.transforms.RandomApply, "name", "reworded")


def add_a_rewrite(monkeypatch):
    def with_more_nodes(node):
        return nodes.Project((node,), node.columns) if isinstance(node, nodes.Map) else node

    canonical = rewrites.canonical
    monkeypatch.setattr(rewrites, "canonical", lambda *given: canonical(*given).rewritten(with_more_nodes))


@pytest.mark.parametrize("change", [reword, add_a_rewrite])
def test_a_state_resumes_with_the_same_draws(monkeypatch, change):
    with pipeline() as before:
        next(before)
        state, rest = before.state_dict(), [[column.tolist() for column in row] for row in before]
    change(monkeypatch)
    with pipeline() as after:
        after.load_state_dict(state)
        assert [[column.tolist() for column in row] for row in after] == rest
