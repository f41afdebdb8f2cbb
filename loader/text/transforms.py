"""`loader.text`, under a name that programs written for MindSpore import."""

from loader.text import *  # noqa: F403
from loader.text import __all__ as __all__
from loader.text import __getattr__ as __getattr__

__path__: list[str] = []  # see `ExplainingFinder`
