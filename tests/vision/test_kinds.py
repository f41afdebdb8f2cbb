"""Masks keep their labels, and masks and boxes stay on their pixels, under every geometric operation."""

import numpy as np
import pytest
from PIL import Image

import loader as ds
from loader import vision
from loader._core.dtypes import ColumnSpec
from loader._core.randomness import seed_direct_calls
from loader.vision.geometry import GeometricOperation
from tests.small import pipeline_error
from tests.vision.support import build, encode

BOXES = np.array([[8, 12, 40, 32], [70, 40, 36, 28]], np.float32)
MASK = np.zeros((80, 120), np.uint8)
MASK[12:44, 8:48], MASK[40:68, 70:106] = 3, 15
# Red is one object, green the other, and blue is wherever the image was.
IMAGE = np.dstack([MASK == 3, MASK == 15, MASK >= 0]).astype(np.uint8) * 255
BOXES.flags.writeable = MASK.flags.writeable = IMAGE.flags.writeable = False

UPRIGHT = [
    "Resize(57, {})",
    "Resize((150, 61), Inter.BICUBIC, antialias=True, {})",
    "Resize(33, Inter.PILCUBIC, {})",
    "Crop((20, 30), (50, 60), {})",
    "CenterCrop((91, 51), mask_fill=255, {})",
    "RandomCrop((90, 70), 9, True, (0, 0, 124), mask_fill=255, {})",
    "RandomResizedCrop((64, 48), {})",
    "Pad((1, 2, 3, 4), (0, 0, 124), mask_fill=255, {})",
    "HorizontalFlip({})",
    "VerticalFlip({})",
    "RandomHorizontalFlip({})",
    "RandomVerticalFlip({})",
]
TURNING = [
    "Rotate(30, Inter.BICUBIC, True, mask_fill=255, {})",
    "RandomRotation(40, Inter.BILINEAR, center=(30, 20), fill_value=(0, 0, 124), mask_fill=255, {})",
    "RandomRotation(180, expand=True, mask_fill=255, {})",
    "RandomAffine(20, (0.1, 0.1), (0.7, 1.2), 10, Inter.BILINEAR, mask_fill=255, {})",
    "RandomPerspective(0.5, 0.9, mask_fill=255, {})",
]
POLICIES = ["AutoAugment({})", "RandAugment(3, 20, {})", "TrivialAugmentWide({})"]


@pytest.fixture(autouse=True)
def seeded():
    seed_direct_calls(0)


def with_kinds(text, *kinds):
    return build(text.format(f"kinds={kinds}"))


def frame(pixels):
    ys, xs = np.nonzero(pixels)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def test_no_geometric_operation_is_left_out():
    geometric = {
        name for name in vision.__all__ if GeometricOperation in getattr(getattr(vision, name), "__mro__", ())
    }
    assert geometric == {text.partition("(")[0] for text in UPRIGHT + TURNING + POLICIES}


@pytest.mark.parametrize("pil", [False, True], ids=["array", "pil"])
@pytest.mark.parametrize("text", UPRIGHT + TURNING)
def test_masks_and_boxes_follow_their_pixels(text, pil):
    operation = with_kinds(text, "image", "mask", "boxes")
    specs = operation.infer(*map(ColumnSpec.of, (IMAGE, MASK, BOXES)))
    for _ in range(8):
        results = operation(Image.fromarray(IMAGE) if pil else IMAGE, MASK, BOXES)
        image, mask, boxes = results = tuple(map(np.asarray, results))
        assert tuple(map(ColumnSpec.either, specs, map(ColumnSpec.of, results))) == specs
        assert set(np.unique(mask)) <= {0, 3, 15, 255}
        assert np.mean((mask == 255) != (image[..., 2] < 190)) < 0.02
        for channel, (label, box) in enumerate(zip((3, 15), boxes, strict=True)):
            assert np.mean((mask == label) != (image[..., channel] > 127)) < 0.005
            if (mask == label).any():
                slack = (frame(mask == label) - [*box[:2], *box[:2] + box[2:]]) * [1, 1, -1, -1]
                is_whole = not (np.pad(mask[1:-1, 1:-1], 1) != mask)[mask == label].any()
                assert slack.min() > -1 and (slack.max() < 2.5 or (text in TURNING and not is_whole))


@pytest.mark.parametrize("text", POLICIES)
def test_policies_move_masks_and_boxes_and_change_only_the_colours_of_images(text):
    operation, moved = with_kinds(text, "image", "mask", "boxes"), 0
    for seed in range(40):
        seed_direct_calls(seed)
        image, mask, boxes = operation(IMAGE, MASK.astype(np.int64), BOXES)
        seed_direct_calls(seed)
        assert np.array_equal(image, build(text.format(""))(IMAGE))
        assert set(np.unique(mask)) <= {0, 3, 15}
        moved += not np.array_equal(mask, MASK)
        if (mask == 3).any():
            assert (
                (frame(mask == 3) - [*boxes[0, :2], *boxes[0, :2] + boxes[0, 2:]]) * [1, 1, -1, -1] > -1.5
            ).all()
    assert 0 < moved < 40


@pytest.mark.parametrize("text", UPRIGHT + TURNING + POLICIES)
@pytest.mark.parametrize(
    "mask",
    [MASK, MASK.astype(np.int32), MASK[..., None].astype(np.uint16), Image.fromarray(MASK).convert("P")],
    ids=["bytes", "ints", "one channel", "palette"],
)
def test_without_kinds_a_mask_is_known_by_its_type(text, mask):
    results = []
    for operation in (with_kinds(text, "image", "mask"), build(text.format(""))):
        seed_direct_calls(2)
        results.append(operation(IMAGE, mask))
    assert all(map(np.array_equal, *results))


@pytest.mark.parametrize("text", ["Resize(50)", "Rotate(20, Inter.BILINEAR)", "Pad(2, 15)"])
def test_a_mask_alone_or_before_its_image_is_not_blended(text):
    for mask in (build(text)(MASK.astype(np.int64)), build(text)(MASK, IMAGE)[0]):
        assert np.unique(mask).tolist() == [0, 3, 15]


def test_fill_value_pads_a_mask_only_if_it_is_alone():
    pad, mask = vision.Pad(1, 124), MASK.astype(np.int32)
    assert (pad(mask)[0, 0], pad(IMAGE, mask)[1][0, 0]) == (124, 0)


@pytest.mark.parametrize("other", [IMAGE, MASK.astype(np.float32)], ids=["colours", "floats"])
def test_what_could_be_either_kind_needs_kinds_where_that_matters(other):
    for text in ("RandomResizedCrop(9)", "Pad(1, 124)", "RandAugment()"):
        with pipeline_error(r"kinds=\('image', 'mask'\)"):
            build(text)(IMAGE, other)
    assert vision.RandomCrop(9, 2)(IMAGE, other)[1].shape[:2] == (9, 9)


@pytest.mark.parametrize("size", [(33, 50), (40, 60), (201, 97)])
def test_a_mask_is_resized_as_pillow_does_and_keeps_any_label(size):
    labels = np.arange(80 * 120, dtype=np.int32).reshape(80, 120)
    expected = np.asarray(Image.fromarray(labels).resize(size[::-1], Image.NEAREST))
    assert np.array_equal(vision.Resize(size, kinds="mask")(labels + np.int64(2**60)) - 2**60, expected)


def test_each_mask_of_a_stack_turns_as_it_would_alone():
    turn = vision.Rotate(25, kinds="mask", mask_fill=9)
    assert np.array_equal(turn(np.dstack([MASK] * 6)), np.dstack([turn(MASK)] * 6))


def test_boxes_are_dropped_only_together_with_their_labels():
    corner = {"coordinates": (0, 0), "size": (60, 60)}
    image, boxes = vision.Crop(**corner, kinds=("image", "boxes"))(IMAGE, BOXES[::-1])
    assert boxes.tolist() == [[60, 40, 0, 20], [8, 12, 40, 32]]
    assert not vision.Rotate(30, kinds=("image", "boxes"))(image, boxes)[1][0, 2:].any()
    crop = vision.Crop(**corner, kinds=("image", "boxes", "labels", "labels"))
    _, boxes, numbers, names = crop(IMAGE, BOXES[::-1], np.array([[15], [3]]), ["cup", "cat"])
    assert (boxes.tolist(), numbers.tolist(), names) == ([[8, 12, 40, 32]], [[3]], ["cat"])
    assert crop(IMAGE, [], [], [])[1].shape == (0, 4)


def palette_file():
    image = Image.fromarray(MASK)
    image.putpalette(list(range(255, -1, -1)) * 3)
    return encode(image, "PNG")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (palette_file(), MASK),
        (encode(MASK, "PNG"), MASK),
        (encode(MASK.astype(np.uint16) * 100, "PNG"), MASK.astype(np.uint16) * 100),
        (encode(MASK.astype(np.int32) - 1, "TIFF"), MASK.astype(np.int32) - 1),
        (encode(MASK == 3, "PNG"), (MASK == 3).astype(np.uint8)),
        (encode(IMAGE, "PNG"), IMAGE),
    ],
    ids=["palette", "grey", "16 bits", "signed", "1 bit", "colours"],
)
def test_a_mask_decodes_to_the_values_that_are_stored(file, expected):
    mask = vision.Decode(kinds="mask")(file)
    assert mask.dtype == expected.dtype and np.array_equal(mask, expected)


@pytest.mark.parametrize("source", ["columns", "items"])
@pytest.mark.parametrize("first", ["Decode({})", "RandomCropDecodeResize(64, antialias=True, {})"])
def test_a_segmentation_pipeline(source, first):
    names, row = ["image", "mask", "boxes"], (encode(IMAGE, quality=100), palette_file(), BOXES)
    steps = [with_kinds(text, *names) for text in (first, UPRIGHT[6], UPRIGHT[10], TURNING[3])]
    data = (
        ds.GeneratorDataset([row] * 8, names)
        if source == "columns"
        else ds.from_items([dict(zip(names, row, strict=True))] * 8)
    )
    with data.map(steps, names).batch(8).iterator(1, num_workers=2) as batches:
        (batch,) = batches
    assert batch["boxes"].shape == (8, 2, 4) and set(np.unique(batch["mask"])) == {0, 3, 15, 255}
    assert np.mean((batch["mask"] == 3) != (batch["image"][..., 0] > 127)) < 0.01


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Resize(8, kinds=('image', 'mask'))", (IMAGE,), "but it got 1 columns"),
        ("Resize(8)", (IMAGE, MASK[1:]), "same height and width"),
        ("Pad(1, kinds='mask', mask_fill=-1)", (MASK,), "uint8 cannot hold mask_fill=-1"),
        ("Pad(1, kinds=('image', 'boxes'))", (IMAGE, BOXES * 2), "does not lie in the image"),
        ("Pad(1, kinds=('image', 'boxes', 'labels'))", (IMAGE, BOXES, [1]), "each of the 2 boxes, got 1"),
        ("Decode()", (palette_file(), palette_file()), r"kinds=\('image', 'mask'\)"),
        ("Decode(kinds='mask')", (palette_file()[:80],), "damaged|not in a format"),
    ],
)
def test_bad_data(text, columns, message):
    with pipeline_error(message):
        build(text)(*columns)


@pytest.mark.parametrize("kinds", ["masks", ("boxes",), ("image", "labels"), ()])
def test_bad_kinds(kinds):
    with pytest.raises(ValueError, match="kinds must"):
        vision.Resize(8, kinds=kinds)
