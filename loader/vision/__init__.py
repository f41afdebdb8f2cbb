"""Image operations."""

from loader.vision.crops import RandomCrop
from loader.vision.enums import AutoAugmentPolicy, Border, ConvertMode, ImageBatchFormat, Inter

__all__ = ["AutoAugmentPolicy", "Border", "ConvertMode", "ImageBatchFormat", "Inter", "RandomCrop"]
