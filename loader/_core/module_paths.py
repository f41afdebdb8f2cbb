"""Makes the module paths of `mindspore.dataset` importable under a package of ours."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import ModuleType

_ENGINE_MODULES = """
    cache_client datasets datasets_audio datasets_standard_format datasets_text datasets_user_defined
    datasets_vision iterators samplers
"""


def add_engine_paths(engine: str, facade: str, **further: object) -> None:
    """Give the module `engine`, and MindSpore's modules below it, the names of `facade` and `further`."""
    source = sys.modules[facade]
    names = {**{name: getattr(source, name) for name in source.__all__}, **further}

    def fill(module: ModuleType) -> ModuleType:
        vars(module).update(names, __all__=list(names), __path__=[], __getattr__=source.__getattr__)
        return module

    parent = fill(sys.modules[engine])
    for name in _ENGINE_MODULES.split():
        path = f"{engine}.{name}"
        sys.modules[path] = fill(ModuleType(path, f"`{facade}`, under a path of MindSpore's."))
        setattr(parent, name, sys.modules[path])


def add_alias(path: str, module: ModuleType, submodules: Iterable[str] = ()) -> None:
    """Let `import path` give `module`, as `import os.path` gives another module."""
    sys.modules[path] = module
    for name in submodules:
        sys.modules[f"{path}.{name}"] = getattr(module, name)
