"""Built-in operations on any column, and the containers that combine operations."""

from __future__ import annotations

import importlib
from typing import Any

from loader._core.unbuilt import not_built
from loader.transforms.containers import Compose, RandomApply, RandomChoice, RandomOrder, not_random
from loader.transforms.labels import OneHot, Unique
from loader.transforms.parse_example import ParseExample
from loader.transforms.schedules import ByEpoch
from loader.transforms.shapes import Concatenate, Duplicate, PadEnd, Slice
from loader.transforms.values import Fill, Mask, Relational, TypeCast

__all__ = [
    "ByEpoch",
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "ParseExample",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
    "not_random",
]

_ALIASES = ("c_transforms", "py_transforms", "transforms")
_SUBCLASS_ADVICE = "Write a function, or a class with __call__, and pass it to map()."
_NOT_BUILT = {
    "Plugin": "Call the shared library from a Python function, with ctypes, and pass that to map().",
    "TensorOperation": _SUBCLASS_ADVICE,
    "PyTensorOperation": _SUBCLASS_ADVICE,
}


def __getattr__(name: str) -> Any:
    if name in _ALIASES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "vision":
        return importlib.import_module("loader.vision")
    raise not_built(__name__, name, _NOT_BUILT)
