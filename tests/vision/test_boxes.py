"""Each box must go on framing the pixels that it framed."""

import numpy as np
import pytest

import loader as ds
from loader import vision
from loader._core.dtypes import ColumnSpec
from loader._core.randomness import seed_direct_calls
from tests.small import pipeline_error, read, rows, user_error
from tests.vision.support import build

BOXES = np.array([[4, 6, 20, 16, 0], [40, 24, 18, 14, 1]], np.float32)
IMAGE = np.zeros((40, 60, 3), np.uint8)
IMAGE[6:22, 4:24, 0] = IMAGE[24:38, 40:58, 1] = 255  # the last value of a box is its channel
BOXES.flags.writeable = IMAGE.flags.writeable = False

OPERATIONS = [
    "RandomHorizontalFlipWithBBox()",
    "RandomVerticalFlipWithBBox()",
    "ResizeWithBBox(57)",
    "ResizeWithBBox((30, 20), Inter.NEAREST)",
    "RandomResizeWithBBox((50, 45))",
    "RandomCropWithBBox((20, 25))",
    "RandomCropWithBBox((50, 30), (1, 2, 3, 4), True)",
    "RandomResizedCropWithBBox((30, 50))",
    "BoundingBoxAugment(RandomHorizontalFlip())",
]


@pytest.fixture(autouse=True)
def seeded():
    seed_direct_calls(0)


@pytest.mark.parametrize("text", OPERATIONS)
def test_boxes_follow_their_pixels(text):
    operation = build(text)
    specs = operation.infer(ColumnSpec.of(IMAGE), ColumnSpec.of(BOXES))
    for _ in range(25):
        image, boxes = results = operation(IMAGE, BOXES)
        assert tuple(map(ColumnSpec.either, specs, map(ColumnSpec.of, results))) == specs
        for channel in (0, 1):
            ys, xs = np.nonzero(image[..., channel] > 127)
            found = boxes[boxes[:, 4] == channel]
            if len(xs):
                expected = [xs.min(), ys.min(), np.ptp(xs) + 1, np.ptp(ys) + 1]
                assert found[0, :4] == pytest.approx(expected, abs=1.5)
            else:
                assert (found[:, 2:4].min(1) < 1.5).all()


@pytest.mark.parametrize("text", OPERATIONS)
def test_an_image_without_boxes_is_ordinary(text):
    for empty, shape in [(BOXES[:0], (0, 5)), ([], (0, 4))]:
        _, boxes = build(text)(IMAGE, empty)
        assert (boxes.shape, boxes.dtype) == (shape, np.float32)


def test_boxes_that_reach_a_fraction_too_far_pass_through_any_chain():
    steps = [build(text) for text in ["ResizeWithBBox(400)", *OPERATIONS]]
    for _ in range(20):
        image, boxes = ds.transforms.Compose(steps)(IMAGE, [[30, 20, 30.9, 20.9], [60.5, 40.5, 0.2, 0.2]])
        assert (boxes[:, :2] + boxes[:, 2:] < np.array(image.shape[1::-1]) + 0.01).all()


def test_only_the_pixels_in_chosen_boxes_are_augmented():
    image, boxes = vision.BoundingBoxAugment(vision.Invert(), 1)(IMAGE, [[4.7, 6.2, 20, 16], [1, 1, 0.5, 9]])
    expected = IMAGE.copy()
    expected[6:22, 4:24] = (0, 255, 255)
    assert np.array_equal(image, expected) and len(boxes) == 2
    sometimes = vision.BoundingBoxAugment(lambda pixels: pixels[::2] * 0.0, 0.3)
    blanked = [sometimes(IMAGE, BOXES)[0].max((0, 1))[:2] == 0 for _ in range(300)]
    assert np.mean(blanked) == pytest.approx(0.3, abs=0.06)


def test_draws_do_not_depend_on_the_workers():
    def run(**options):
        ds.config.set_seed(3)
        steps = [vision.BoundingBoxAugment(vision.RandomColorAdjust(0.5), 1), *map(build, OPERATIONS)]
        data = rows(*[(IMAGE, BOXES)] * 8, names="ib").map(steps, ["i", "b"], **options)
        return [(row["i"].tobytes(), row["b"].tobytes()) for row in read(data)]

    in_a_thread = run(num_parallel_workers=1)
    assert in_a_thread == run(num_parallel_workers=2, python_multiprocessing=True)
    assert len(set(in_a_thread)) > 4


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((IMAGE,), "two columns"),
        ((IMAGE, BOXES[0]), r"rows of x, y, width and height, got the shape \(5,\)"),
        ((IMAGE, [[40, 24, 58, 38]]), r"\[40.0, 24.0, 58.0, 38.0\] does not lie in the image"),
        ((IMAGE, [[-1, 0, 2, 2]]), "does not lie"),
        ((IMAGE, [[0, 0, np.nan, 2]]), "does not lie"),
        ((IMAGE.ravel(), BOXES), "Decode it first"),
    ],
)
def test_bad_data(columns, message):
    with pipeline_error(message):
        vision.ResizeWithBBox(8)(*columns)


def test_a_failing_function_is_the_users():
    with user_error("ZeroDivisionError"):
        read(rows((IMAGE, BOXES), names="ib").map(vision.BoundingBoxAugment(lambda _: 1 / 0, 1), ["i", "b"]))
