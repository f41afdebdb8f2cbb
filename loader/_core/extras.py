"""Imports optional dependencies on first use."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs the module '{module}', which comes with batchloader's '{extra}' extra. "
            f'In a checkout of batchloader, run: pip install ".[{extra}]"'
        ) from error


class LazyModule:
    """Stands in for a module of an extra until one of its attributes is read."""

    def __init__(self, module: str, extra: str) -> None:
        self._module = module
        self._extra = extra

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(require(self._module, self._extra), name)
        setattr(self, name, value)
        return value
