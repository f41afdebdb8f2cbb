import importlib

import numpy as np
import pytest

import loader as ds
from loader import transforms as T
from tests.processes import first_column
from tests.sources.reading import values

TOKENS = {"head": [[1], [2, 3]], "tail": [[4, 5], [6]], "label": [0, 2]}


@pytest.mark.parametrize("workers", [1, 2])
def test_compose_over_several_columns(workers):
    join = T.Compose([T.Concatenate(prepend=np.array([9])), T.Compose([T.PadEnd([5]), T.Duplicate()])])
    dataset = ds.NumpySlicesDataset(TOKENS, shuffle=False).map(
        join, ["head", "tail"], ["ids", "mask"], workers
    )
    dataset = dataset.map(T.Mask(T.Relational.NE, 0, "int8"), "mask").map(T.OneHot(3), "label").batch(2)
    assert values(dataset) == [
        [[[9, 1, 4, 5, 0], [9, 2, 3, 6, 0]], [[1, 1, 1, 1, 0]] * 2, [[1, 0, 0], [0, 0, 1]]]
    ]


def test_getters_and_explain_infer_without_running_user_code():
    dataset = ds.NumpySlicesDataset({"x": np.zeros((4, 3)), "y": [1] * 4}).map(lambda y: 1 / 0, "y")
    dataset = dataset.map(T.Compose([T.TypeCast("int8"), T.PadEnd([5])]), "x")
    dataset = dataset.map([T.Concatenate(), T.Slice([0, 0]), T.TypeCast("float32")], "y")
    assert (dataset.output_shapes(), dataset.output_types()) == ([[5], [2]], [np.int8, np.float32])
    assert "int8[5]" in dataset.explain()


def test_random_containers_do_not_depend_on_the_worker_count():
    ds.config.set_seed(1)
    operation = T.RandomApply([T.RandomChoice([T.Fill(1), T.Fill(2), lambda x: x + 3])])
    source = ds.NumpySlicesDataset([0] * 60)
    one, two = (first_column(source.map(operation, num_parallel_workers=workers)) for workers in (1, 2))
    assert one == two
    assert set(one) == {0, 1, 2, 3}


def test_errors_inside_a_container_keep_their_layout():
    source = ds.NumpySlicesDataset([0, 7], shuffle=False)
    with pytest.raises(ds.DatasetError, match=r"map operation: \[OneHot\] failed") as caught:
        values(source.map(T.RandomChoice([T.Compose([abs, T.OneHot(2)])])))
    assert caught.value.index == 1
    assert "Python Call Stack" not in str(caught.value)
    with pytest.raises(ds.DatasetError, match=r"(?s)Python Call Stack.*ZeroDivisionError"):
        values(source.map(T.RandomOrder([lambda x: 1 / 0])))


@pytest.mark.parametrize("alias", ["c_transforms", "py_transforms", "transforms"])
def test_aliases(alias):
    module = getattr(T, alias)
    assert module is importlib.import_module(f"loader.transforms.{alias}")
    assert module.Compose is T.Compose


@pytest.mark.parametrize("module", [T, T.c_transforms, T.transforms])
def test_what_is_not_built_says_so(module):
    with pytest.raises(AttributeError, match=r"Plugin is part of MindSpore but is not built here\. .*ctypes"):
        _ = module.Plugin
    assert not hasattr(module, "__wrapped__")
