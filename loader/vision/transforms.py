"""`loader.vision`, under a name that programs written for MindSpore import."""

from loader.vision import *  # noqa: F403
from loader.vision import __all__ as __all__
from loader.vision import __getattr__ as __getattr__

__path__: list[str] = []  # see `ExplainingFinder`
