"""The compiled modules are all there, unless their twins were asked for."""

import os
from pathlib import Path

import numpy as np
from hypothesis import given, strategies

import loader as ds
from loader._core import generators
from loader._native import import_compiled, missing_modules

ROOT = Path(ds.__file__).parents[1]
MODULES = [
    ".".join(source.relative_to(ROOT).with_suffix("").parts)
    for source in sorted(ROOT.glob("*/_native/*.pyx"))
]


def explanation():
    return ds.NumpySlicesDataset([1, 2], ["a"]).explain()


def test_every_module_is_built_and_loads():
    expected = MODULES if os.environ.get("BATCHLOADER_PURE_PYTHON") == "1" else []
    assert missing_modules() == expected
    assert ("compiled modules" in explanation()) == bool(expected)


def test_explain_names_every_module_whose_twin_runs(monkeypatch):
    monkeypatch.setenv("BATCHLOADER_PURE_PYTHON", "1")
    assert "loader._native.records" in MODULES
    assert explanation().splitlines()[0].endswith(f"in place of the compiled modules {', '.join(MODULES)}")


def test_a_module_that_is_not_built_is_none():
    assert import_compiled("loader._native.absent") is None


@given(strategies.binary(min_size=16, max_size=16))
def test_numpy_is_seeded_as_it_would_seed_itself(seed):
    np.random.normal()  # which keeps a second draw back
    generators.seed_numpy(seed)
    expected = np.random.RandomState(np.frombuffer(seed, np.uint32))
    assert np.random.normal(size=700).tolist() == expected.normal(size=700).tolist()
