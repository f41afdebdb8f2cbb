"""The refusals that all image decoders share: too many pixels, and damage."""

from __future__ import annotations

from loader._core.errors import DataError

MAX_PIXELS = 175_000_000
"""Larger images are refused from their header. Pillow's own limit is just above this one."""


def check_pixels(height: int, width: int) -> None:
    """Refuse an image that is past the pixel limit."""
    if height * width > MAX_PIXELS:
        raise DataError(f"The image is {width}x{height}, which is past the limit of {MAX_PIXELS:,} pixels.")


def damage(problem: object) -> DataError:
    """Build the error for an image that is damaged."""
    return DataError(f"The image is damaged or cut off: {str(problem).rstrip('.')}.")
