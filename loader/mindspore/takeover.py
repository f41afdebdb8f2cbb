"""Puts this library's classes and functions under the names of `mindspore.dataset`."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import sys
from collections.abc import Container, Mapping
from types import ModuleType
from typing import Any, NoReturn

from loader._core import extras, randomness, unbuilt

_THEIRS, _OURS = "mindspore.dataset", "loader.mindspore"

# These only gather names, so they are changed in place, and a program may have imported them already.
_FACADES = {
    "": "",
    ".core.config": ".config",
    **{name: name for name in (".engine", ".text", ".transforms", ".vision")},
}
# MindSpore's own code needs what these define, in sink mode too. So programs get changed copies of them.
_DEFINING = [
    *(f"engine.datasets_{kind}" for kind in ("audio", "standard_format", "text", "user_defined", "vision")),
    *("engine.cache_client", "engine.datasets", "engine.samplers", "text.transforms", "text.utils"),
    *("transforms.transforms", "vision.transforms", "vision.utils"),
]

# `mindspore.set_seed` goes through these. Our pipelines follow it, and allow for another seed on each rank.
_KEPT = {"get_seed", "set_seed"}
# MindSpore's other operations that are not built here work in our pipelines. This one needs its own `Vocab`.
_NEED_A_VOCAB = {"BertTokenizer": "Give a tokenizer library's function to PythonTokenizer."}


@functools.cache
def install() -> None:
    """Make `mindspore.dataset` this library's, for the whole process. Call it before other imports.

    A dataset class that is not built here then raises when it is called, and never runs on MindSpore's
    engine. Raises RuntimeError if a module has already taken one of MindSpore's dataset classes by name.
    """
    base = extras.require(_THEIRS, "mindspore").Dataset
    _refuse_earlier_imports(base)
    # These must get MindSpore's own classes.
    importlib.import_module("loader.dataset.mindspore_bridge")
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("mindspore.graph._pijit")  # which `mindspore.jit` would import later
    randomness.cover_mindspore()

    facades = {sys.modules[_THEIRS + path]: ours for path, ours in _FACADES.items()}
    # MindSpore's engine also reaches its own operations through those.
    unchanged = {facade: _copy(facade) for facade in facades}
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{_THEIRS}.") and module not in facades:
            _redirect(module, unchanged)

    changed = {}
    for path in _DEFINING:
        theirs, family = sys.modules[f"{_THEIRS}.{path}"], path.partition(".")[0]
        copy = changed[theirs] = sys.modules[theirs.__name__] = _copy(theirs)
        vars(copy).update(_replacements(theirs, f".{family}", base))
    for facade, ours in facades.items():
        vars(facade).update(_replacements(facade, ours, base))
        _redirect(facade, changed)


def _copy(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


def _redirect(module: ModuleType, copies: Mapping[ModuleType, ModuleType]) -> None:
    """Where a module holds one of these others, give it the copy."""
    names = vars(module)
    names.update({name: copies[held] for name, held in names.items() if _is_among(held, copies)})


def _replacements(theirs: ModuleType, path: str, base: type) -> dict[str, object]:
    ours = importlib.import_module(_OURS + path)
    found: dict[str, object] = {}
    for name, value in vars(theirs).items():
        # Both libraries take MindSpore's enums, and its operations do not take ours.
        if name in _KEPT or isinstance(value, ModuleType | enum.EnumType):
            continue
        if name in ours.__all__:
            found[name] = getattr(ours, name)
        elif name in _NEED_A_VOCAB or (isinstance(value, type) and issubclass(value, base)):
            found[name] = _placeholder(path, name)
    return found


@functools.cache
def _placeholder(path: str, name: str) -> type:
    """A class that raises when it is called. MindSpore's callbacks name such classes in `isinstance`."""

    def refuse(self: object, *arguments: Any, **options: Any) -> NoReturn:
        advice = {name: "", **unbuilt.TOP_LEVEL, **_NEED_A_VOCAB}
        raise unbuilt.not_built(_THEIRS + path, name, advice)

    return type(name, (), {"__init__": refuse})


def _refuse_earlier_imports(base: type) -> None:
    engines = {sys.modules[f"{_THEIRS}.{path}"] for path in _DEFINING if path.startswith("engine.data")}
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in ("mindspore", "loader") or type(module) is not ModuleType:
            continue
        for name, value in list(vars(module).items()):
            if _is_among(value, engines) or (type(value) is type and issubclass(value, base)):
                raise RuntimeError(
                    f"{module_name}.{name} was taken from mindspore.dataset before install(), and would stay "
                    "on MindSpore's engine. Call loader.mindspore.install() before that import."
                )


def _is_among(value: object, modules: Container[ModuleType]) -> bool:
    return type(value) is ModuleType and value in modules
