"""The same API for MindSpore programs: `import loader.mindspore as ds`.

Its datasets yield `mindspore.Tensor`, go into `Model.train` as they are, and save and load their position.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

import loader
from loader import *  # noqa: F403
from loader._core import extras, unbuilt
from loader._core.module_paths import add_alias
from loader.mindspore.datasets import MindSporeMixin
from loader.mindspore.sources import *  # noqa: F403
from loader.mindspore.takeover import install

__all__ = [*(name for name in loader.__all__ if name != "Tensor"), "MindSporeMixin", "install"]

add_alias(f"{__name__}.config", loader.config)
add_alias(f"{__name__}.samplers", samplers := loader.samplers)
add_alias(f"{__name__}.text", loader.text, ["transforms", "utils"])
add_alias(f"{__name__}.transforms", loader.transforms, ["c_transforms", "py_transforms", "transforms"])
vision = importlib.import_module(f"{__name__}.vision")
add_alias(f"{__name__}.vision", vision, ["c_transforms", "py_transforms", "utils"])
add_alias(f"{__name__}.vision.transforms", vision)

if not TYPE_CHECKING:
    del Tensor  # noqa: F821

    def __getattr__(name: str) -> object:
        if name == "Tensor":
            return extras.require("mindspore", "mindspore").Tensor
        if name == "engine":
            return importlib.import_module(f"{__name__}.engine")
        raise unbuilt.not_built(__name__, name, unbuilt.TOP_LEVEL)
