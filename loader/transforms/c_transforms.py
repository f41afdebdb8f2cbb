"""`loader.transforms`, under a name that programs written for MindSpore import."""

from loader.transforms import *  # noqa: F403
from loader.transforms import __all__ as __all__
from loader.transforms import __getattr__ as __getattr__

__path__: list[str] = []  # see `ExplainingFinder`
