"""Rotations, affine maps and changes of perspective."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._formats.images.image_pillow import pillow
from loader.vision import arguments
from loader.vision.arguments import LARGEST, Colour, Range, Size
from loader.vision.crops import Box, cut, up_to
from loader.vision.enums import OPENCV_FILTERS, PILLOW_FILTERS, Inter
from loader.vision.geometry import GeometricOperation, Move, Sampling
from loader.vision.images import (
    Image,
    channels,
    cv2,
    extent,
    fill_for,
    is_pil,
    with_extent,
    with_opencv,
)
from loader.vision.kinds import Kinds

Point = tuple[float, float]
"""(x, y)."""

# From positions with pixels' centres at whole numbers, as OpenCV has them, to those of a `Move`, and back.
_TO_EDGES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_CENTRES = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


def warp(image: Image, move: Move, sampling: Sampling) -> Image:
    """Move the pixels."""
    matrix, size = move
    (a, b, right), (c, d, down), last_row = matrix.tolist()
    is_affine = not any(last_row[:2])
    if is_pil(image):
        inverse = np.linalg.pinv(matrix).round(12)  # Pillow maps from target to source.
        kind = pillow.Transform.AFFINE if is_affine else pillow.Transform.PERSPECTIVE
        coefficients = (inverse / inverse[2, 2]).ravel()[:8].tolist()
        resample, fill = PILLOW_FILTERS[sampling.interpolation], _pil_fill(image, sampling.fill)
        return image.transform(size[::-1], kind, coefficients, resample, fillcolor=fill)
    if (a, b, c, d, *last_row) == (1, 0, 0, 1, 0, 0, 1) and right.is_integer() and down.is_integer():
        return cut(image, Box(-int(down), -int(right), *size), sampling.fill)
    matrix = _TO_CENTRES @ matrix @ _TO_EDGES
    function, matrix = (
        (cv2.warpAffine, matrix[:2] / matrix[2, 2]) if is_affine else (cv2.warpPerspective, matrix)
    )
    flags, border = OPENCV_FILTERS[sampling.interpolation], fill_for(channels(image), sampling.fill)[:4]
    return with_opencv(
        lambda frame: function(frame, matrix, size[::-1], flags=flags, borderValue=border), image
    )


def affine(
    size: Size,
    degrees: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
    center: Point | None = None,
) -> Move:
    """Shear by angles in degrees, scale and turn clockwise about `center`, then shift by pixels."""
    cosine, sine = (scale * round(function(math.radians(degrees)), 15) for function in (math.cos, math.sin))
    along_x, along_y = (-math.tan(math.radians(angle)) for angle in shear)
    both = 1 + along_x * along_y
    a, b = cosine - sine * along_y, cosine * along_x - sine * both
    c, d = sine + cosine * along_y, sine * along_x + cosine * both
    x, y = center or (size[1] / 2, size[0] / 2)
    rows = [a, b, x + shift[0] - a * x - b * y], [c, d, y + shift[1] - c * x - d * y], [0, 0, 1]
    return Move(np.array(rows, float), size)


def _pil_fill(image: Image, fill: Colour) -> int | tuple[int, ...]:
    count = len(image.getbands())
    return fill[0] if count == 1 else fill[:count]


def _angles(value: object) -> Range:
    if arguments.is_sequence(value):
        return arguments.interval("degrees", value, -LARGEST)
    limit = checks.number("degrees", value, 0, LARGEST)
    return -limit, limit


class _Warping(GeometricOperation[Move | None]):
    def __init__(
        self, name: str, interpolation: Inter, fill_value: int | Colour, kinds: Kinds, mask_fill: int
    ) -> None:
        sampling = Sampling(
            arguments.warp_interpolation(name, interpolation), fill=arguments.fill(fill_value)
        )
        super().__init__(kinds, mask_fill, sampling)
        self.keeps_pil = self.random and sampling.interpolation in PILLOW_FILTERS

    @abstractmethod
    def choose(self, height: int, width: int, pil: bool = False) -> Move | None:
        """Pick the move, if there is one. As in MindSpore, a PIL image has conventions of its own."""

    def choose_for(self, image: Image) -> Move | None:
        return self.choose(*extent(image), is_pil(image))

    def transform(self, image: Image, choice: Move | None, sampling: Sampling) -> Image:
        return warp(image, choice, sampling) if choice else image

    def moves(self, choice: Move | None, size: Size) -> Iterable[Move]:
        return [choice] if choice else []


class _Rotation(_Warping):
    def __init__(
        self,
        resample: Inter,
        expand: bool,
        center: Point | None,
        fill_value: int | Colour,
        kinds: Kinds,
        mask_fill: int,
    ) -> None:
        super().__init__("resample", resample, fill_value, kinds, mask_fill)
        self.expand = checks.boolean("expand", expand)
        self.center = None
        if center is not None:
            if not isinstance(center, tuple) or len(center) != 2:
                raise ValueError(f"center must be a tuple (x, y), got {center!r:.80}.")
            x, y = (checks.number("center", n, -checks.INT32_MAX - 1, checks.INT32_MAX) for n in center)
            self.center = x, y

    def _turn(self, degrees: float, height: int, width: int, pil: bool) -> Move:
        center = self.center
        if center and not pil:
            center = center[0] + 0.5, center[1] + 0.5
        move = affine((height, width), -degrees, center=center)
        if not self.expand:
            return move
        corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        xs, ys, _ = (np.linalg.inv(move.matrix) @ corners).round(9)
        columns, rows = (
            math.ceil(max(v)) - math.floor(min(v)) if pil else round(np.ptp(v)) for v in (xs, ys)
        )
        grown = (columns - width, rows - height) if pil else (np.ptp(xs) - width, np.ptp(ys) - height)
        move.matrix[:2, 2] += np.divide(grown, 2)
        return Move(move.matrix, (rows, columns))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return with_extent(spec, None, None) if self.expand else spec


class Rotate(_Rotation):
    """Turn counter-clockwise.

    Args:
        degrees: The angle.
        resample: The filter.
        expand: Enlarge the image to hold all of it, as turned about its middle.
        center: The (x, y) to turn about. None is the middle.
        fill_value: A grey level or (R, G, B), for the corners.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Point | None = None,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        self.degrees = checks.number("degrees", degrees, -LARGEST, LARGEST)
        super().__init__(resample, expand, center, fill_value, kinds, mask_fill)

    def choose(self, height: int, width: int, pil: bool = False) -> Move:
        return self._turn(self.degrees, height, width, pil)


class RandomRotation(_Rotation):
    """`Rotate` by a random angle.

    Args:
        degrees: The range (min, max), or a number d for (-d, d).
    """

    random = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Point | None = None,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        self.degrees = _angles(degrees)
        super().__init__(resample, expand, center, fill_value, kinds, mask_fill)

    def choose(self, height: int, width: int, pil: bool = False) -> Move:
        return self._turn(self.rng.uniform(*self.degrees), height, width, pil)


class RandomAffine(_Warping):
    """Shear, scale, turn clockwise and shift, by random amounts.

    Args:
        degrees: The range (min, max), or a number d for (-d, d).
        translate: (x min, x max, y min, y max), as shares of the width and the height, or the largest (x, y)
            either way. For an array, two rising numbers are (x min, x max) if the first is negative, as in
            MindSpore, and are otherwise refused, since they could mean either.
        scale: The range of the factor.
        shear: In degrees: (x min, x max), (x min, x max, y min, y max), or a number d for (-d, d).
        resample: The filter.
        fill_value: A grey level or (R, G, B), for what is uncovered.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    random = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        resample: Inter = Inter.NEAREST,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        self.degrees = _angles(degrees)
        shares = [0] * 4 if translate is None else arguments.items("translate", translate, 2, 4)
        self.translate = [checks.number("translate", share, -1, 1) for share in shares]
        self.scale = arguments.area_range((1, 1) if scale is None else scale)
        if shear is not None and not arguments.is_sequence(shear):
            limit = arguments.positive("shear", shear)
            shear = (-limit, limit)
        angles = [*arguments.items("shear", (0, 0) if shear is None else shear, 2, 4), 0, 0]
        self.shear = [arguments.interval("shear", pair, -LARGEST) for pair in (angles[:2], angles[2:4])]
        super().__init__("resample", resample, fill_value, kinds, mask_fill)

    def choose(self, height: int, width: int, pil: bool = False) -> Move:
        uniform = self.rng.uniform
        left, right, up, down = self._shares(pil)
        shift = uniform(left, right) * width, uniform(up, down) * height
        if pil:
            shift = round(shift[0]), round(shift[1])
        shear = uniform(*self.shear[0]), uniform(*self.shear[1])
        degrees, scale = uniform(*self.degrees), uniform(*self.scale)
        return affine((height, width), degrees, shift, scale, shear)

    def _shares(self, pil: bool) -> Sequence[float]:
        x, y = self.translate[:2]
        if len(self.translate) == 2 and (pil or x >= y >= 0):
            return -abs(x), abs(x), -abs(y), abs(y)
        if len(self.translate) == 2 and y > x >= 0:
            raise DataError(
                f"translate={x, y} has two meanings. Write {-x or 0, x, -y, y} to shift either way along "
                f"both axes, as torchvision does, or {x, y, 0, 0} to shift to the right, as MindSpore does."
            )
        left, right, up, down = [*self.translate, 0, 0][:4]
        if left > right or up > down:
            raise DataError(f"translate must be (x min, x max, y min, y max), got {tuple(self.translate)}.")
        return left, right, up, down


class RandomPerspective(_Warping):
    """With probability `prob`, move each corner inwards by a random distance.

    Args:
        distortion_scale: The farthest move, as a share of half the width and half the height.
        interpolation: The filter.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    random = True

    def __init__(
        self,
        distortion_scale: float = 0.5,
        prob: float = 0.5,
        interpolation: Inter = Inter.BICUBIC,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        self.distortion_scale = checks.number("distortion_scale", distortion_scale, 0, 1)
        self.prob = arguments.probability(prob)
        super().__init__("interpolation", interpolation, 0, kinds, mask_fill)

    def choose(self, height: int, width: int, pil: bool = False) -> Move | None:
        rng = self.rng
        if rng.random() >= self.prob or min(height, width) == 1:
            return None
        sides = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        corners = sides * (width - 1, height - 1)
        moves = [[up_to(rng, int(n / 2 * self.distortion_scale)) for n in (width, height)] for _ in corners]
        moved = corners + (1 - 2 * sides) * moves
        matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
        return Move(_TO_EDGES @ matrix @ _TO_CENTRES, (height, width))
