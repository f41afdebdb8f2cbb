"""`loader.vision` for MindSpore programs. Its `CenterCrop` cuts where MindSpore's does."""

from loader.vision import *  # noqa: F403
from loader.vision import __all__ as __all__
from loader.vision import __getattr__ as __getattr__
from loader.vision import utils as utils
from loader.vision.c_transforms import CenterCrop as CenterCrop
