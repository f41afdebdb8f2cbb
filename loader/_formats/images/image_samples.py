"""Scales samples of any depth to 8 bits."""

from __future__ import annotations

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError

_CURE = "Read the file with a function of your own, and scale it as your data needs."


def floating_point_error() -> DataError:
    """Build the error for samples that have no stated range."""
    return DataError(f"The image has floating-point pixels, whose range is unknown. {_CURE}")


def to_8_bits(samples: Array, bits: int | None = None) -> Array:
    """Return the top 8 bits of samples that are `bits` deep, by default as deep as their type.

    Signed samples are scaled by their positive range. What would come out black is refused.
    """
    if samples.dtype.kind == "f":
        raise floating_point_error()
    bits = bits or 8 * samples.itemsize
    value_bits = bits - (samples.dtype.kind == "i")
    if samples.dtype.kind == "i" and (least := samples.min()) < 0:
        raise DataError(
            f"The image has {bits}-bit samples down to {least}, below the range of a picture. {_CURE}"
        )
    if value_bits < 8:
        return stretch(samples, 2**value_bits - 1)
    pixels: Array = (samples >> (value_bits - 8)).astype(np.uint8)
    if not pixels.any():
        refuse_if_not_black(samples, bits)
    return pixels


def stretch(samples: Array, white: int) -> Array:
    """Scale samples from 0 to `white` to the range of uint8."""
    levels = np.minimum(samples.astype(np.uint32), white)
    pixels: Array = ((levels * 255 + white // 2) // white).astype(np.uint8)
    if not pixels.any():
        refuse_if_not_black(samples, white.bit_length())
    return pixels


def refuse_if_not_black(samples: Array, bits: int) -> None:
    """Raise DataError if samples that became black in 8 bits hold a picture, as masks and depth maps do."""
    if most := samples.max():
        raise DataError(
            f"The image states {bits}-bit samples, but its largest is {most}: scaled from that range to "
            f"8 bits, it would be all black. {_CURE}"
        )
