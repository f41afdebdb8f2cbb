"""Keeps this library's loaders, and their position, under Accelerate and Lightning.

Neither has a hook for that, so a few of their functions are wrapped. For any other loader the wrappers do
what the originals do. Neither framework is imported unless the program imports it.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# A module of a framework, and the one of this package that wraps it.
_WRAPPERS = {
    "accelerate.accelerator": "accelerate",
    "lightning.pytorch.loops.fit_loop": "lightning",
    "pytorch_lightning.loops.fit_loop": "lightning",
}


def connect() -> None:
    """Wrap the functions of each framework, once: now if it is imported, and otherwise when it is."""
    if _LaterImports not in sys.meta_path:
        sys.meta_path.insert(0, _LaterImports)
    for name in _WRAPPERS.keys() & sys.modules.keys():
        _install(sys.modules[name])


def require(framework: str, owner: object, names: Iterable[str]) -> None:
    """Raise unless `owner` has these attributes. Without one, a resume would silently lose batches."""
    for name in names:
        if not hasattr(owner, name):
            kind = getattr(owner, "__name__", type(owner).__name__)
            raise gone(framework, f"{kind}.{name}")


def gone(framework: str, what: str) -> ImportError:
    """The error for something that a release of a framework lacks."""
    return ImportError(
        f"To keep a loader's position, batchloader needs {what}, which this release of {framework} does not "
        "have. Upgrade batchloader, or install a release that docs/migrating-from-pytorch.md lists as tested."
    )


def _install(module: ModuleType) -> None:
    importlib.import_module(f"{__name__}.{_WRAPPERS[module.__name__]}").install(module)


class _LaterImports:
    """Finds those modules as Python would, and has each wrapped as soon as it has run."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _WRAPPERS else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_wrap(module: ModuleType) -> None:
                run(module)
                _install(module)

            spec.loader.exec_module = run_and_wrap  # type: ignore[method-assign]
        return spec
