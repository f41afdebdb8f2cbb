"""The `py_transforms` module that programs written for MindSpore 1 import."""

from loader.transforms import Compose, RandomApply, RandomChoice, RandomOrder, not_random
from loader.transforms.labels import OneHotOp

__all__ = ["Compose", "OneHotOp", "RandomApply", "RandomChoice", "RandomOrder", "not_random"]
