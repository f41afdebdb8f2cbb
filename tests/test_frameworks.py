"""The `framework` option, as far as it needs no framework. tests/interop has the rest."""

import sys

import numpy as np
import pytest

import loader as ds


def rows():
    return ds.NumpySlicesDataset({"n": np.arange(3)})


def test_numpy_gives_plain_arrays():
    assert type(next(rows().create_dict_iterator(framework="numpy"))["n"]) is np.ndarray


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"framework": "tensorflow"}, ValueError, "'numpy', 'torch', 'jax', 'mindspore'"),
        ({"framework": np}, TypeError, "framework"),
        ({"framework": "torch", "output_numpy": True}, ValueError, "contradicts"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message):
        rows().create_tuple_iterator(**arguments)


@pytest.mark.parametrize("name", ["torch", "jax", "mindspore"])
def test_a_missing_framework_is_named_with_its_extra(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"'{name}' extra"):
        rows().create_tuple_iterator(framework=name)
