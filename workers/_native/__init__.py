"""The pool's compiled loops, and the way to import a compiled module of either package."""

import importlib
import os
from types import ModuleType


def import_compiled(name: str) -> ModuleType | None:
    """The compiled module of that full name, or None where its plain Python twin has to run.

    That is where it was not built or does not load, and under BATCHLOADER_PURE_PYTHON=1.
    """
    if os.environ.get("BATCHLOADER_PURE_PYTHON") == "1":
        return None
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
