"""Scaling pixel values and moving the channels first. Neighbours fuse into one write to the batch."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columns import Deferred
from loader._core.dtypes import Array, ColumnSpec, to_dtype
from loader._core.errors import DataError
from loader._core.operation import Operation
from loader.vision import arguments
from loader.vision.base import FusedOperation, ImageOperation
from loader.vision.images import FLOAT32, UINT8, compiled, cv2, is_pil

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# OpenCV rounds differently in a plane that is too small for its vector instructions.
_FEWEST_COMPILED_SAMPLES = 3 * 256


class _Scaling(ImageOperation):
    """Computes `pixel * gains + offsets`, with one number or one for each channel."""

    gains: Array = np.ones(1)
    offsets: Array = np.zeros(1)
    is_hwc = True
    moves_channels = False
    fusable = True

    def fuse(self, following: Operation) -> Operation | None:
        return FusedScaling.of([self], following)


class Rescale(_Scaling):
    """Compute `image * rescale + shift`, as float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = checks.number("rescale", rescale, -_FLOAT32_MAX, _FLOAT32_MAX)
        self.shift = checks.number("shift", shift, -_FLOAT32_MAX, _FLOAT32_MAX)
        self.gains, self.offsets = np.array([self.rescale]), np.array([self.shift])

    def accept(self, value: Any) -> Array:
        return self.accept_numbers(value)

    def transform(self, image: Array) -> Deferred:
        return _multiply_add(image, np.float32(self.rescale), np.float32(self.shift))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return ColumnSpec(spec.shape, FLOAT32)


class Normalize(_Scaling):
    """Compute `(image - mean) / std`, as float32.

    Args:
        mean: A number for each channel, or one for all, from 0 to 255.
        std: As many numbers, above 0 and up to 255.
        is_hwc: Whether the channels come last. Otherwise the shape is (..., C, H, W).
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        for name, value in (("mean", mean), ("std", std)):
            if not arguments.is_sequence(value):
                raise checks.wrong_type(name, value, "a list or tuple of numbers")
        if len(mean) != len(std) or not mean:
            raise ValueError(
                f"mean and std must have the same length, above 0, got {len(mean)} and {len(std)}."
            )
        self.mean = [checks.number("mean", item, 0, 255) for item in mean]
        self.std = [arguments.positive("std", checks.number("std", item, 0, 255)) for item in std]
        self.is_hwc = checks.boolean("is_hwc", is_hwc)
        self.gains = 1 / np.array(self.std)
        self.offsets = -np.array(self.mean) * self.gains

    def transform(self, image: Array) -> Deferred:
        count = 1 if image.ndim == 2 else image.shape[-1 if self.is_hwc else -3]
        if len(self.mean) not in (1, count):
            layout = "(H, W, C)" if self.is_hwc else "(C, H, W)"
            raise DataError(
                f"mean and std have {len(self.mean)} channels, but the image has {count}: its shape is "
                f"{image.shape}, which is_hwc={self.is_hwc} reads as {layout}."
            )
        mean, std = (_spread(values, image, self.is_hwc) for values in (self.mean, self.std))

        def write(out: Array) -> None:
            np.subtract(image, mean, out=out, dtype=FLOAT32)
            out /= std

        return Deferred(image.shape, FLOAT32, write)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return ColumnSpec(spec.shape, FLOAT32)


class NormalizePad(ImageOperation):
    """`Normalize`, and add a channel of zeros.

    Args:
        dtype: "float32" or "float16".
    """

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32", is_hwc: bool = True
    ) -> None:
        self._normalize = Normalize(mean, std, is_hwc)
        if checks.instance("dtype", dtype, str) not in ("float32", "float16"):
            raise ValueError(f"dtype must be 'float32' or 'float16', got {dtype!r}.")
        self.dtype = np.dtype(dtype)
        self._axis = -1 if is_hwc else -3

    def transform(self, image: Array) -> Array:
        if image.ndim == 2:
            image = np.expand_dims(image, self._axis)
        values = self._normalize.transform(image).compute()
        zeros = np.zeros_like(values.take([0], self._axis))
        return np.concatenate([values, zeros], self._axis, dtype=self.dtype)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        if spec.shape is None or len(spec.shape) < 2:
            return ColumnSpec(None, self.dtype)
        shape = list(spec.shape)
        if len(shape) == 2:
            shape.insert(self._axis % 3, 1)
        count = shape[self._axis]
        shape[self._axis] = count and count + 1
        return ColumnSpec(tuple(shape), self.dtype)


class HWC2CHW(_Scaling):
    """Turn (..., H, W, C) into (..., C, H, W). An (H, W) image stays as it is."""

    moves_channels = True

    def transform(self, image: Array) -> Array | Deferred:
        if image.ndim == 2:
            return image
        if self.is_compiled_for(image):
            return self.compiled_planes(image, mirrored=False)
        planes = np.moveaxis(image, -1, -3)
        return Deferred(planes.shape, image.dtype, functools.partial(np.copyto, src=planes))

    def is_compiled_for(self, value: Any) -> bool:
        """Whether `compiled_planes` takes this value."""
        return compiled is not None and compiled.takes(value)

    def compiled_planes(self, image: Array, mirrored: bool) -> Deferred:
        """Return the result for the image, or for its mirror image."""
        return _planes(image, UINT8, functools.partial(compiled.split_planes, image, mirrored))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return ColumnSpec(spec.shape and _channels_first(spec.shape), spec.dtype)


class ToTensor(_Scaling):
    """Divide by 255 and turn (..., H, W, C) into (..., C, H, W). An (H, W) image becomes (1, H, W).

    Args:
        output_type: A NumPy type, its name or a MindSpore dtype.
    """

    gains = np.array([1 / 255])
    moves_channels = True

    def __init__(self, output_type: object = np.float32) -> None:
        self.output_type = to_dtype("output_type", output_type)
        if self.output_type.kind not in "biuf":
            raise checks.wrong_type("output_type", output_type, "a type of real numbers")
        self.fusable = self.output_type == FLOAT32

    def transform(self, image: Array) -> Deferred:
        planes = image[None] if image.ndim == 2 else np.moveaxis(image, -1, -3)
        exact = np.result_type(self.output_type, FLOAT32)
        write = functools.partial(np.multiply, planes, exact.type(1 / 255), dtype=exact, casting="unsafe")
        return Deferred(planes.shape, self.output_type, write)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        shape = spec.shape and ((1, *spec.shape) if len(spec.shape) == 2 else _channels_first(spec.shape))
        return ColumnSpec(shape, self.output_type)


class FusedScaling(FusedOperation):
    """Several scalings and at most one move of the channels, in one pass."""

    def __init__(self, steps: Sequence[_Scaling]) -> None:
        super().__init__(steps)
        self.scalings = steps
        self._moves_channels = any(step.moves_channels for step in steps)
        self._gains, self._offsets = _Scaling.gains, _Scaling.offsets
        for step in steps:
            self._gains, self._offsets = self._gains * step.gains, self._offsets * step.gains + step.offsets
        self._weights = np.column_stack([self._gains / 2, self._offsets]).tolist()

    @classmethod
    def of(cls, steps: Sequence[_Scaling], following: Operation) -> FusedScaling | None:
        """Join scalings, if all of them take the same dimension for the channels."""
        if isinstance(following, FusedScaling):
            steps = [*steps, *following.scalings]
        elif isinstance(following, _Scaling):
            steps = [*steps, following]
        else:
            return None
        is_hwc = True
        for step in steps:
            reads_channels = step.moves_channels or len(step.gains) > 1
            if not step.fusable or (reads_channels and step.is_hwc != is_hwc):
                return None
            is_hwc = is_hwc and not step.moves_channels
        return cls(steps) if len({len(step.gains) for step in steps} - {1}) <= 1 else None

    def fuse(self, following: Operation) -> Operation | None:
        return self.of(self.scalings, following)

    def shortcut(self, value: Any) -> Deferred | None:
        if self.is_compiled_for(value):
            return self.compiled_planes(value, mirrored=False)
        image = np.asarray(value) if is_pil(value) else value
        if not isinstance(image, np.ndarray) or image.ndim != 3 or image.dtype not in (UINT8, FLOAT32):
            return None
        height, width, count = image.shape
        if not image.size or count > 4 or len(self._gains) not in (1, count):
            return None
        if not self._moves_channels:
            return _multiply_add(image, _spread(self._gains, image), _spread(self._offsets, image))
        return Deferred((count, height, width), FLOAT32, functools.partial(self._write_planes, image))

    def is_compiled_for(self, value: Any) -> bool:
        """Whether `compiled_planes` takes this value."""
        if compiled is None or not compiled.takes(value):
            return False
        return value.size >= _FEWEST_COMPILED_SAMPLES and self._compiled_weights is not None

    def compiled_planes(self, image: Array, mirrored: bool) -> Deferred:
        """Return the result for the image, or for its mirror image."""
        weights = self._compiled_weights
        assert compiled is not None and weights is not None
        return _planes(image, FLOAT32, functools.partial(compiled.scale_planes, image, weights, mirrored))

    @functools.cached_property
    def _compiled_weights(self) -> Array | None:
        """The weights for the compiled loop, if it gives every level the value that OpenCV does.

        It rounds as OpenCV 5 does. Other versions differ in the last bit.
        """
        if compiled is None or not self._moves_channels or len(self._gains) not in (1, 3):
            return None
        weights = np.resize(np.array(self._weights, FLOAT32), (3, 2))
        levels = np.arange(256, dtype=UINT8).repeat(3).reshape(1, 256, 3)
        ours, theirs = np.empty((2, 3, 1, 256), FLOAT32)
        compiled.scale_planes(levels, weights, False, ours)
        self._write_planes(levels, theirs)
        return weights if ours.tobytes() == theirs.tobytes() else None

    def _write_planes(self, image: Array, out: Array) -> None:
        for plane, target, (half_gain, offset) in zip(cv2.split(image), out, itertools.cycle(self._weights)):
            # Of OpenCV's calls, only this one widens, scales and shifts into a given array in one pass.
            cv2.addWeighted(plane, half_gain, plane, half_gain, offset, dst=target, dtype=cv2.CV_32F)


def _planes(image: Array, dtype: np.dtype[Any], write_contiguous: Callable[[Array], None]) -> Deferred:
    def write(out: Array) -> None:
        target = out if out.flags.carray else np.empty(out.shape, dtype)
        write_contiguous(target)
        if target is not out:
            out[...] = target

    return Deferred((3, *image.shape[:2]), dtype, write)


def _multiply_add(image: Array, gains: Any, offsets: Any) -> Deferred:
    def write(out: Array) -> None:
        np.multiply(image, gains, out=out, dtype=FLOAT32)
        out += offsets

    return Deferred(image.shape, FLOAT32, write)


def _spread(values: Sequence[float] | Array, image: Array, is_hwc: bool = True) -> Array:
    """Shape a number for each channel so that it broadcasts over `image`."""
    array = np.array(values, FLOAT32)
    if len(array) == 1:
        return array
    # With a whole row of them, NumPy loops over rows and not over pixels.
    return np.tile(array, (image.shape[-2], 1)) if is_hwc else array[:, None, None]


def _channels_first(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return shape if len(shape) < 3 else (*shape[:-3], shape[-1], *shape[-3:-1])
