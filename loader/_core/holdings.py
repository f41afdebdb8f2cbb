"""Finds what an object of the user's holds: attributes, items, closures, and the globals that it names."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, types.ModuleType)
_CONTAINERS = (list, tuple, dict)
_MOST_OBJECTS, _MOST_MEMBERS = 20_000, 4096
_LONG, _SAMPLED_ROWS = 256, 8  # a long list of plain values is data, of which a few rows stand for all


def reachable(root: object, leaves: tuple[type, ...] = ()) -> Iterator[Any]:
    """Yield an object and those that it holds, the nearest first. None of their code runs.

    Text, numbers and arrays are left out. Instances of `leaves` are not looked into.
    """
    waiting, seen = deque([root]), {id(root)}
    while waiting:
        yield (each := waiting.popleft())
        if issubclass(type(each), leaves):
            continue
        for member in held_by(each):
            if not issubclass(type(member), _LEAVES) and id(member) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(member))
                waiting.append(member)


def names_in(function: types.FunctionType) -> list[str]:
    """The globals and attributes that a function names. One from an installed package names none."""
    codes = [function.__code__] if _is_users(function.__module__) else []
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return [name for code in codes for name in code.co_names]


def held_by(holder: Any) -> Iterable[object]:
    """What an object holds directly."""
    kind = type(holder)
    if kind in _CONTAINERS:
        return _members(holder.values() if kind is dict else holder)
    if kind is types.FunctionType:
        return _used_by(holder)
    if kind is types.MethodType or kind is types.BuiltinMethodType:
        return [holder.__self__, getattr(holder, "__func__", None)]
    if kind is functools.partial:
        return [holder.func, holder.args, holder.keywords]
    if kind is staticmethod or kind is classmethod:
        return [holder.__func__]
    if issubclass(kind, type):
        members = sorted(vars(holder).items()) if _is_users(holder.__module__) else []
        members = [pair for pair in members if pair[0] != "__slotnames__"]  # which pickling adds
        return [*(member for _, member in members), *holder.__bases__] if members else []
    return [*_attributes(holder), kind]


def _members(values: Any) -> list[object]:
    is_data = len(values) > _LONG and issubclass(type(next(iter(values))), (*_LEAVES, *_CONTAINERS))
    return list(itertools.islice(values, _SAMPLED_ROWS if is_data else _MOST_MEMBERS))


def _attributes(holder: Any) -> list[object]:
    kind = type(holder)
    found = _members(dict.values(holder)) if issubclass(kind, dict) else []
    with contextlib.suppress(AttributeError, TypeError):
        found += itertools.islice(dict.values(object.__getattribute__(holder, "__dict__")), _MOST_MEMBERS)
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # it is not set
                    found.append(slot.__get__(holder))
    return found


def _used_by(function: types.FunctionType) -> list[object]:
    found: list[object] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not set
            found.append(cell.cell_contents)
    names = names_in(function)
    found += map(function.__globals__.get, names)
    for module in [each for each in found if type(each) is types.ModuleType and _is_users(each.__name__)]:
        found += map(vars(module).get, names)
    return found


def _is_users(module: str | None) -> bool:
    """Whether a module is part of the user's program, and not of Python or an installed package."""
    package = str(module).partition(".")[0]
    if package in ("loader", "workers") or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "__main__" or not ("site-packages" in path or "dist-packages" in path)
