"""Operations that mix the images of a batch, and their one-hot labels likewise."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.foreign import enum_member
from loader._core.operation import Specs
from loader.vision import arguments
from loader.vision.base import VisionOperation
from loader.vision.crops import up_to
from loader.vision.enums import ImageBatchFormat
from loader.vision.images import FLOAT32, cv2, with_opencv


class _Mixing(VisionOperation):
    random = True

    def accept(self, value: Any) -> Array:
        return self.accept_numbers(value)

    def apply(self, *columns: Array) -> tuple[Array, Array]:
        if len(columns) != 2:
            raise DataError(
                f"It takes two columns, images and labels, got {len(columns)}. Check input_columns."
            )
        images, labels = columns
        if images.ndim != 4 or not images.size:
            raise DataError(
                f"It needs a batch of images, with 4 dimensions, got {images.shape}. Put batch before it."
            )
        if labels.ndim not in (2, 3) or len(labels) != len(images):
            raise DataError(
                f"The labels of {len(images)} images need the shape ({len(images)}, classes) or "
                f"({len(images)}, L, classes), got {labels.shape}. Put OneHot before it."
            )
        partners = self.rng.permutation(len(images))
        mixed, kept = self.mix(images, partners)
        shares = kept.reshape(-1, *[1] * (labels.ndim - 1))
        return mixed, (shares * labels + (1 - shares) * labels[partners]).astype(FLOAT32)

    @abstractmethod
    def mix(self, images: Array, partners: Array) -> tuple[Array, Array]:
        """Return the mixed images and the share of itself that each has kept."""

    def infer(self, *specs: ColumnSpec) -> Specs:
        return (*specs[:1], *(ColumnSpec(spec.shape, FLOAT32) for spec in specs[1:]))


class MixUpBatch(_Mixing):
    """Blend each image with another of its batch. Map it over images and one-hot labels, after `batch`.

    Args:
        alpha: One weight for the batch is drawn from Beta(alpha, alpha).
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = arguments.positive("alpha", alpha)

    def mix(self, images: Array, partners: Array) -> tuple[Array, Array]:
        share = self.rng.beta(self.alpha, self.alpha)

        def blend(rows: Array) -> Array:
            mixed = np.empty(rows.shape, rows.dtype)
            for out, own, partner in zip(mixed, rows, partners, strict=True):
                cv2.addWeighted(own, share, rows[partner], 1 - share, 0, dst=out)
            return mixed

        # With each image as one row of samples, the layout makes no difference.
        mixed = with_opencv(blend, images.reshape(len(images), 1, -1))
        return mixed.reshape(images.shape), np.array(share)


class CutMixBatch(_Mixing):
    """Paste a rectangle of another image of the batch into each. Map it as `MixUpBatch` is mapped.

    Args:
        image_batch_format: Where the channels are.
        alpha: Each rectangle's share of the area is drawn from Beta(alpha, alpha), before it is clipped.
        prob: The probability that an image is changed.
    """

    libraries = ()

    def __init__(self, image_batch_format: ImageBatchFormat, alpha: float = 1.0, prob: float = 1.0) -> None:
        self.image_batch_format = enum_member("image_batch_format", image_batch_format, ImageBatchFormat)
        self.alpha = arguments.positive("alpha", alpha)
        self.prob = arguments.probability(prob)

    def mix(self, images: Array, partners: Array) -> tuple[Array, Array]:
        rng = self.rng
        mixed, kept = images.copy(), np.ones(len(images))
        axis = 3 if self.image_batch_format is ImageBatchFormat.NHWC else 1
        if images.shape[axis] > 4:
            raise DataError(f"Images of the shape {images.shape} are not {self.image_batch_format.name}.")
        source, target = np.moveaxis(images, axis, 1), np.moveaxis(mixed, axis, 1)
        for own, partner in enumerate(partners):
            if rng.random() < self.prob:
                side = math.sqrt(rng.beta(self.alpha, self.alpha))
                rows, columns = (_span(rng, length, side) for length in source.shape[2:])
                patch = target[own, :, rows, columns] = source[partner, :, rows, columns]
                kept[own] -= patch.size / source[partner].size
        return mixed, kept


def _span(rng: np.random.Generator, length: int, share: float) -> slice:
    middle, reach = up_to(rng, length), int(length * share) // 2
    first, last = (min(max(end, 0), length - 1) for end in (middle - reach, middle + reach))
    return slice(first, max(last, first + 1))
