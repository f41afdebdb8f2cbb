"""Rotations, affine maps and changes of perspective."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._formats.images.image_pillow import pillow
from loader.vision import arguments
from loader.vision.arguments import LARGEST, Colour, Range, Size
from loader.vision.base import ImageOperation
from loader.vision.crops import up_to
from loader.vision.enums import OPENCV_FILTERS, PILLOW_FILTERS, Inter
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

Point = tuple[float, float]
"""(x, y), with pixel centres at whole numbers."""


def warp(image: Image, matrix: Array, size: Size, interpolation: Inter, fill: Colour) -> Image:
    """Move pixels by a 2x3 or 3x3 matrix from source to target positions."""
    if is_pil(image):
        # Pillow maps from target to source, and has pixel centres at halves.
        half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        inverse = half @ np.linalg.pinv(half @ np.vstack([matrix, half[2]])[:3])
        kind = pillow.Transform.AFFINE if len(matrix) == 2 else pillow.Transform.PERSPECTIVE
        coefficients = (inverse / inverse[2, 2]).ravel()[:8].tolist()
        return image.transform(
            size[::-1], kind, coefficients, PILLOW_FILTERS[interpolation], fillcolor=_pil_fill(image, fill)
        )
    function = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    options = {"flags": OPENCV_FILTERS[interpolation], "borderValue": fill_for(channels(image), fill)[:4]}
    return with_opencv(lambda frame: function(frame, matrix, size[::-1], **options), image)


def rotate(
    image: Image,
    degrees: float,
    interpolation: Inter,
    fill: Colour,
    expand: bool = False,
    center: Point | None = None,
) -> Image:
    """Turn counter-clockwise."""
    if is_pil(image):
        return image.rotate(
            degrees, PILLOW_FILTERS[interpolation], expand, center, fillcolor=_pil_fill(image, fill)
        )
    height, width = size = extent(image)
    matrix = cv2.getRotationMatrix2D(center or _middle(image), degrees, 1)
    if expand:
        cosine, sine = np.abs(matrix[0, :2])
        rows, columns = width * sine + height * cosine, width * cosine + height * sine
        matrix[:, 2] += (columns - width) / 2, (rows - height) / 2
        size = round(rows), round(columns)
    return warp(image, matrix, size, interpolation, fill)


def affine(
    image: Image,
    interpolation: Inter,
    fill: Colour,
    degrees: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
) -> Image:
    """Shear by angles in degrees, scale and turn clockwise about the middle, then shift by pixels."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along_x, along_y = (-math.tan(math.radians(angle)) for angle in shear)
    linear = (
        scale * np.array([[cosine, -sine], [sine, cosine]]) @ [[1, along_x], [along_y, 1 + along_x * along_y]]
    )
    middle = np.array(_middle(image))
    matrix = np.column_stack([linear, middle + shift - linear @ middle])
    return warp(image, matrix, extent(image), interpolation, fill)


def _middle(image: Image) -> Point:
    height, width = extent(image)
    return (width - 1) / 2, (height - 1) / 2


def _pil_fill(image: Image, fill: Colour) -> int | tuple[int, ...]:
    count = len(image.getbands())
    return fill[0] if count == 1 else fill[:count]


def _angles(value: object) -> Range:
    if arguments.is_sequence(value):
        return arguments.interval("degrees", value, -LARGEST)
    limit = checks.number("degrees", value, 0, LARGEST)
    return -limit, limit


class _Rotation(ImageOperation):
    def __init__(self, resample: Inter, expand: bool, center: Point | None, fill_value: int | Colour) -> None:
        self.resample = arguments.warp_interpolation("resample", resample)
        self.expand = checks.boolean("expand", expand)
        self.center = None
        if center is not None:
            if not isinstance(center, tuple) or len(center) != 2:
                raise ValueError(f"center must be a tuple (x, y), got {center!r:.80}.")
            x, y = (checks.number("center", n, -checks.INT32_MAX - 1, checks.INT32_MAX) for n in center)
            self.center = x, y
        self.fill_value = arguments.fill(fill_value)

    def _turn(self, image: Image, degrees: float) -> Image:
        return rotate(image, degrees, self.resample, self.fill_value, self.expand, self.center)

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
    """

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Point | None = None,
        fill_value: int | Colour = 0,
    ) -> None:
        self.degrees = checks.number("degrees", degrees, -LARGEST, LARGEST)
        super().__init__(resample, expand, center, fill_value)

    def transform(self, image: Array) -> Image:
        return self._turn(image, self.degrees)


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
    ) -> None:
        self.degrees = _angles(degrees)
        super().__init__(resample, expand, center, fill_value)
        self.keeps_pil = resample in PILLOW_FILTERS

    def transform(self, image: Image) -> Image:
        return self._turn(image, self.rng.uniform(*self.degrees))


class RandomAffine(ImageOperation):
    """Shear, scale, turn clockwise and shift, by random amounts.

    Args:
        degrees: The range (min, max), or a number d for (-d, d).
        translate: (x min, x max, y min, y max), as shares of the width and the height. As in MindSpore,
            two numbers are (x min, x max) for an array, but for a PIL image the largest (x, y) either way.
        scale: The range of the factor.
        shear: In degrees: (x min, x max), (x min, x max, y min, y max), or a number d for (-d, d).
        resample: The filter.
        fill_value: A grey level or (R, G, B), for what is uncovered.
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
        self.resample = arguments.warp_interpolation("resample", resample)
        self.fill_value = arguments.fill(fill_value)
        self.keeps_pil = resample in PILLOW_FILTERS

    def transform(self, image: Image) -> Image:
        uniform = self.rng.uniform
        height, width = extent(image)
        left, right, up, down = self._shares(image)
        shift = uniform(left, right) * width, uniform(up, down) * height
        if is_pil(image):
            shift = round(shift[0]), round(shift[1])
        shear = uniform(*self.shear[0]), uniform(*self.shear[1])
        degrees, scale = uniform(*self.degrees), uniform(*self.scale)
        return affine(image, self.resample, self.fill_value, degrees, shift, scale, shear)

    def _shares(self, image: Image) -> Sequence[float]:
        if is_pil(image) and len(self.translate) == 2:
            x, y = map(abs, self.translate)
            return -x, x, -y, y
        left, right, up, down = [*self.translate, 0, 0][:4]
        if left > right or up > down:
            raise DataError(f"translate must be (x min, x max, y min, y max), got {tuple(self.translate)}.")
        return left, right, up, down


class RandomPerspective(ImageOperation):
    """With probability `prob`, move each corner inwards by a random distance.

    Args:
        distortion_scale: The farthest move, as a share of half the width and half the height.
        interpolation: The filter.
    """

    random = True

    def __init__(
        self, distortion_scale: float = 0.5, prob: float = 0.5, interpolation: Inter = Inter.BICUBIC
    ) -> None:
        self.distortion_scale = checks.number("distortion_scale", distortion_scale, 0, 1)
        self.prob = arguments.probability(prob)
        self.interpolation = arguments.warp_interpolation("interpolation", interpolation)
        self.keeps_pil = interpolation in PILLOW_FILTERS

    def transform(self, image: Image) -> Image:
        rng = self.rng
        height, width = size = extent(image)
        if rng.random() >= self.prob or min(size) == 1:
            return image
        sides = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        corners = sides * (width - 1, height - 1)
        moves = [[up_to(rng, int(n / 2 * self.distortion_scale)) for n in (width, height)] for _ in corners]
        moved = corners + (1 - 2 * sides) * moves
        matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
        return warp(image, matrix, size, self.interpolation, (0, 0, 0))
