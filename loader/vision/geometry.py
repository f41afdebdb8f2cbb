"""The base of the operations that move pixels, and move masks and boxes with them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Specs, materialize
from loader.vision.arguments import Colour, Size
from loader.vision.base import VisionOperation
from loader.vision.enums import Inter
from loader.vision.images import FLOAT32, Image, extent, is_pil
from loader.vision.kinds import (
    BOXES,
    IMAGE,
    LABELS,
    MASK,
    Kinds,
    check_count,
    check_mask_fill,
    checked_boxes,
    guess_kinds,
    has_area,
    holds_labels,
    kept_labels,
    moved_boxes,
    read_kinds,
)

Choice = TypeVar("Choice")


class Sampling(NamedTuple):
    """How values are made between the pixels of a column, and outside them."""

    interpolation: Inter = Inter.NEAREST
    antialias: bool = False
    fill: Colour = (0, 0, 0)
    is_mask: bool = False


class Move(NamedTuple):
    """A 3x3 matrix from old to new (x, y), with pixels' edges at whole numbers, and the new size."""

    matrix: Array
    size: Size

    @classmethod
    def stretch(cls, size: Size, scale: Sequence[float], shift: Sequence[float] = (0, 0)) -> Move:
        """Multiply (x, y) by `scale`, and then add `shift`."""
        return cls(np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]], float), size)


class GeometricOperation(VisionOperation, Generic[Choice]):
    """An operation that makes one choice for all of its columns, and treats each as its kind."""

    keeps_pil = True

    needs_one_size = True
    """Whether its choice depends on the size of the image."""

    def __init__(self, kinds: Kinds, mask_fill: int = 0, sampling: Sampling = Sampling()) -> None:  # noqa: B008
        self.kinds = read_kinds(kinds)
        self.mask_fill = fill = checks.integer(
            "mask_fill", mask_fill, -checks.INT32_MAX - 1, checks.INT32_MAX
        )
        self.sampling = sampling
        # Pillow's nearest pixel is the one under the centre. OpenCV's suits only an image that gets it too.
        is_centred = sampling.antialias or sampling.interpolation is not Inter.NEAREST
        self._mask_sampling = Sampling(Inter.NEAREST, is_centred, (fill, fill, fill), is_mask=True)

    @abstractmethod
    def choose(self, height: int, width: int) -> Choice:
        """Decide what is done to this row."""

    def choose_for(self, image: Image) -> Choice:
        """Like `choose`, for the operations that round otherwise for a PIL image."""
        return self.choose(*extent(image))

    @abstractmethod
    def transform(self, image: Image, choice: Choice, sampling: Sampling) -> Image:
        """Compute one image or mask."""

    @abstractmethod
    def moves(self, choice: Choice, size: Size) -> Iterable[Move]:
        """State where the choice takes the points of an image of this size, step by step."""

    @property
    def treats_masks_as_images(self) -> bool:
        """Whether it makes no difference which of the two a column is."""
        return self.sampling.interpolation is Inter.NEAREST and self.sampling.fill == self._mask_sampling.fill

    def check_call(self, value: object) -> None:
        if self.kinds is None or not isinstance(value, list | tuple):
            super().check_call(value)

    def accept(self, value: Any) -> Any:
        return materialize(value)  # The rest depends on its kind.

    def apply(self, *columns: Any) -> Any:
        if self.kinds is None and len(columns) == 1:
            image = self._image(columns[0])
            sampling = self._alone_as_mask(image) if holds_labels(image) else self.sampling
            image = self._as_taken(image)
            return self.transform(image, self.choose_for(image), sampling)
        kinds = self.kinds or guess_kinds(list(map(self._image, columns)), self.treats_masks_as_images)
        check_count(kinds, columns)
        results = self._apply_to_kinds(columns, kinds)
        return results[0] if len(results) == 1 else tuple(results)

    def move_boxes(self, boxes: Array, choice: Choice, size: Size) -> Array:
        """Return the boxes of an image of this size after the change."""
        boxes = checked_boxes(boxes, *size)
        for move in self.moves(choice, size):
            boxes = moved_boxes(boxes, *move)
        return boxes

    def infer(self, *specs: ColumnSpec) -> Specs:
        if self.kinds is None:
            return super().infer(*specs)
        if len(specs) != len(self.kinds):
            return (ColumnSpec(),) * len(self.kinds)
        return tuple(map(self._infer_kind, specs, self.kinds))

    def _alone_as_mask(self, mask: Image) -> Sampling:
        """With no image beside it, `fill_value` can only be meant for the mask."""
        check_mask_fill(mask, self.mask_fill)
        return (
            self._mask_sampling if self.mask_fill else self._mask_sampling._replace(fill=self.sampling.fill)
        )

    def _infer_kind(self, spec: ColumnSpec, kind: str) -> ColumnSpec:
        if kind == BOXES:
            return infer_boxes(spec)
        if kind == LABELS:
            return ColumnSpec(spec.shape and (None, *spec.shape[1:]), spec.dtype)
        return self.infer_image(spec)

    def _image(self, value: Any) -> Image:
        if is_pil(value):
            return value
        image = self.accept_numbers(value)
        extent(image)
        return image

    def _as_taken(self, image: Image) -> Image:
        return image if self.keeps_pil or not is_pil(image) else self.accept_numbers(image)

    def _apply_to_kinds(self, columns: Sequence[Any], kinds: Sequence[str]) -> list[Any]:
        images = {
            n: self._as_taken(self._image(columns[n]))
            for n, kind in enumerate(kinds)
            if kind in (IMAGE, MASK)
        }
        sizes = [extent(image) for image in images.values()]
        if len(set(sizes)) > 1 and (self.needs_one_size or BOXES in kinds):
            raise DataError(
                f"Images and masks that move together need the same height and width, got {sizes}. "
                "A stack of masks needs the shape (H, W, N)."
            )
        choice = self.choose_for(next(iter(images.values())))
        results = list(columns)
        for n, kind in enumerate(kinds):
            if kind == IMAGE:
                results[n] = self.transform(images[n], choice, self.sampling)
            elif kind == MASK:
                check_mask_fill(images[n], self.mask_fill)
                results[n] = self.transform(images[n], choice, self._mask_sampling)
            elif kind == BOXES:
                results[n] = self.move_boxes(self.accept_numbers(columns[n]), choice, sizes[0])
        if LABELS in kinds:
            kept = has_area(results[kinds.index(BOXES)])
            for n, kind in enumerate(kinds):
                if kind in (BOXES, LABELS):
                    results[n] = kept_labels(results[n], kept)
        return results


def infer_boxes(spec: ColumnSpec) -> ColumnSpec:
    """State what is known of a column of boxes after they have moved."""
    shape = spec.shape
    return ColumnSpec((None, shape[1] if shape is not None and len(shape) == 2 else None), FLOAT32)
