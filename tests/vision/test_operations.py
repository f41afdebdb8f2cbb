"""What each family computes, against NumPy, OpenCV, Pillow and values worked out by hand."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from loader import vision
from loader._core.errors import DatasetError
from loader._core.randomness import seed_direct_calls
from loader.vision import Border, ImageBatchFormat, Inter
from tests.vision.support import build, difference, encode, photograph

IMAGE = photograph()
GRID = np.arange(6 * 8, dtype=np.uint8).reshape(6, 8)


@pytest.fixture(autouse=True)
def seeded():
    seed_direct_calls(0)
    yield
    seed_direct_calls(None)


@pytest.mark.parametrize(
    ("mode", "border"),
    [
        (Border.CONSTANT, cv2.BORDER_CONSTANT),
        (Border.EDGE, cv2.BORDER_REPLICATE),
        (Border.REFLECT, cv2.BORDER_REFLECT_101),
        (Border.SYMMETRIC, cv2.BORDER_REFLECT),
    ],
)
@pytest.mark.parametrize("shape", [(6, 8), (1, 1), (2, 3)])
def test_padding_is_opencvs(mode, border, shape):
    image = GRID[: shape[0], : shape[1]]
    expected = cv2.copyMakeBorder(image, 2, 20, 17, 3, border)
    assert np.array_equal(vision.Pad((17, 2, 3, 20), padding_mode=mode)(image), expected)
    assert np.array_equal(
        vision.RandomCrop(expected.shape, (17, 2, 3, 20), padding_mode=mode)(image), expected
    )


def test_two_paddings_are_horizontal_and_vertical_and_the_fill_is_rgb():
    padded = vision.Pad((1, 2), (7, 8, 9))(IMAGE)
    assert np.array_equal(padded[2:-2, 1:-1], IMAGE)
    assert padded[0, 0].tolist() == vision.Rotate(45, fill_value=(7, 8, 9))(IMAGE)[0, 0].tolist() == [7, 8, 9]


def test_a_palette_image_keeps_its_colours_when_padded():
    image = Image.fromarray(IMAGE).quantize()
    assert np.array_equal(np.asarray(vision.Pad(1)(image).convert("RGB"))[1:-1, 1:-1], image.convert("RGB"))


def test_random_crop_reaches_every_place():
    crop = vision.RandomCrop((4, 5))
    assert {crop(GRID)[0, 0] for _ in range(300)} == set(GRID[:3, :4].flat)


def test_pad_if_needed_keeps_the_whole_image_at_any_place():
    crops = [vision.RandomCrop((8, 8), pad_if_needed=True)(GRID + 1) for _ in range(50)]
    assert all(np.array_equal(crop[crop[:, 0] > 0], GRID + 1) for crop in crops)
    assert {crop[:, 0].nonzero()[0][0] for crop in crops} == {0, 1, 2}


@pytest.mark.parametrize(
    "text",
    [
        "RandomCrop(50, 4)",
        "RandomResizedCrop(20, interpolation=Inter.NEAREST)",
        "RandomHorizontalFlip()",
        "RandomVerticalFlip()",
    ],
)
def test_an_image_its_mask_and_a_video_share_one_draw(text):
    operation, seen = build(text), set()
    for _ in range(10):
        image, mask, video = operation(IMAGE, IMAGE[..., 0].astype(np.int64), np.stack([IMAGE] * 2))
        assert mask.dtype == np.int64
        assert np.array_equal(image[..., 0], mask) and np.array_equal(video, [image] * 2)
        seen.add(image.tobytes())
    assert len(seen) > 1


PIL = Image.fromarray(IMAGE)
EXPECTED = {
    "ToTensor()": IMAGE.transpose(2, 0, 1) / 255,
    "Rescale(2, -1)": IMAGE * 2.0 - 1,
    "Normalize([1, 2, 3], [4, 5, 6])": (IMAGE - [1, 2, 3]) / [4, 5, 6],
    "NormalizePad([1], [2])": np.dstack([(IMAGE - 1.0) / 2, 0 * IMAGE[..., 0]]),
    "HWC2CHW()": IMAGE.transpose(2, 0, 1),
    "ConvertColor(ConvertMode.COLOR_RGB2BGR)": IMAGE[..., ::-1],
    "Grayscale()": PIL.convert("L"),
    "RandomGrayscale(1)": PIL.convert("L").convert("RGB"),
    "Resize((200, 302), Inter.NEAREST)": IMAGE.repeat(2, 0).repeat(2, 1),
    "Resize(50, Inter.ANTIALIAS)": PIL.resize((75, 50), Image.LANCZOS),
    "Crop((1, 2), (3, 4))": IMAGE[1:4, 2:6],
    "CenterCrop(50)": IMAGE[25:75, 50:100],
    "RandomResizedCrop(100, (2, 2), (1, 1))": IMAGE[:, 25:125],
    "HorizontalFlip()": IMAGE[:, ::-1],
    "VerticalFlip()": IMAGE[::-1],
    "Rotate(90, expand=True)": np.rot90(IMAGE),
    "RandomAffine((180, 180))": IMAGE[::-1, ::-1],
    "RandomAffine(0, (0, 0, 0.1, 0.1))": np.vstack([0 * IMAGE[:10], IMAGE[:-10]]),
    "RandomPerspective(0, 1)": IMAGE,
    "RandomColorAdjust(brightness=(2, 2))": np.minimum(IMAGE * 2.0, 255),
    "RandomPosterize(3)": ImageOps.posterize(PIL, 3),
    "RandomSolarize((100, 100))": ImageOps.solarize(PIL, 100),
    "AutoContrast(4)": ImageOps.autocontrast(PIL, 4),
    "AutoContrast()": ImageOps.autocontrast(PIL),
    "Invert()": 255 - IMAGE,
    "RandAugment(0)": IMAGE,
}


@pytest.mark.parametrize("text", EXPECTED)
def test_result(text):
    tolerance = 1 if text.startswith(("AutoContrast", "Resize(50")) else 1e-5
    np.testing.assert_allclose(build(text)(IMAGE), np.asarray(EXPECTED[text]), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "text",
    [
        "RandomColorAdjust(0.4, 0.4, 0.4, 0.2)",
        "RandomColor()",
        "RandomSharpness()",
        "RandomLighting(1)",
        "Equalize()",
        "RandomRotation(40, Inter.BILINEAR)",
        "RandomAffine(40, None, (0.5, 2), (0, 20, 0, 20), Inter.BILINEAR)",
        "RandomPerspective(0.5, 1)",
    ],
)
def test_arrays_and_pil_images_get_nearly_the_same_change(text):
    results = []
    for image in (IMAGE, PIL):
        seed_direct_calls(1)
        results.append(build(text)(image))
    assert isinstance(results[1], Image.Image)
    assert difference(*results).mean() < difference(results[0], IMAGE).mean() / 3


def test_hue_turns_floats_as_it_turns_bytes():
    turn = vision.RandomColorAdjust(hue=(1 / 3, 1 / 3))
    assert np.allclose(turn(np.array([[[1, 0, 0]]], np.float32)), [0, 1, 0], atol=1e-5)
    assert np.allclose(turn(np.array([[[255, 0, 0]]], np.uint8)), [0, 255, 0], atol=3)


def test_blur_spreads_a_point_by_sigma():
    point = np.zeros((21, 21))
    point[10, 10] = 1
    blurred, squares = vision.GaussianBlur(21, (1, 2))(point), np.arange(-10, 11) ** 2
    assert [blurred.sum(0) @ squares, blurred.sum(1) @ squares] == pytest.approx([1, 4], abs=1e-3)


def test_policies_shift_by_pixels_and_either_way_alike():
    point = np.zeros((81, 81, 3), np.uint8)
    point[40, 40] = 255
    policy = vision.TrivialAugmentWide(2)
    results = [policy(point)[..., 0] for _ in range(2000)]
    counts = [
        sum(result[place] == 255 > result[0, 0] for result in results)
        for place in [(40, 8), (40, 72), (8, 40), (72, 40)]
    ]
    assert all(20 < count < 55 for count in counts), counts


def test_erasing_fills_one_rectangle_of_the_asked_area():
    planes = np.zeros((3, 40, 50), np.float32)
    erased = vision.RandomErasing(1, (0.1, 0.1), (2, 2), (1, 2, 3))(planes)
    rows, columns = erased[0].nonzero()
    assert (np.ptp(rows), np.ptp(columns), erased.sum(axis=(1, 2)).tolist()) == (9, 19, [200, 400, 600])
    assert not planes.any()


@pytest.mark.parametrize("value", [(1, 2, 3), 7])
def test_erasing_does_the_same_in_either_layout(value):
    erase, planes = vision.RandomErasing(1, value=value), IMAGE.transpose(2, 0, 1)
    results = []
    for image in (IMAGE, planes):
        seed_direct_calls(3)
        results.append(erase(image))
    assert np.array_equal(results[0].transpose(2, 0, 1), results[1])
    assert not np.array_equal(results[0], IMAGE)


def test_erasing_fills_bytes_with_noise_in_rectangles_as_often_tall_as_wide():
    erase = vision.RandomErasing(1, (0.1, 0.1), value="random")
    erased = np.array([erase(np.zeros((40, 40, 3), np.uint8)) for _ in range(400)])
    assert erased[erased > 0].mean() == pytest.approx(128, abs=2)
    heights, widths = (erased.any((axis, 3)).sum(1) for axis in (2, 1))
    assert np.mean(heights > widths) == pytest.approx(np.mean(heights < widths), abs=0.15)


def test_two_shifts_are_the_largest_either_way():
    point = np.zeros((101, 101), np.uint8)
    point[50, 50] = 1
    places = np.array([np.argwhere(vision.RandomAffine(0, (0.1, 0.05))(point))[0] for _ in range(300)])
    assert (places.min(0).tolist(), places.max(0).tolist()) == ([45, 40], [55, 60])


def test_sharpness_is_the_same_for_rgb_and_for_each_channel_alone():
    sharpen = vision.RandomSharpness((1.7, 1.7))
    for image in (IMAGE, IMAGE[::-1, 3:5], IMAGE[:1]):
        assert np.array_equal(sharpen(image), np.dstack([sharpen(image[..., n]) for n in range(3)]))


def test_cut_out_reaches_every_pixel_alike():
    share = np.mean([vision.CutOut(3, is_hwc=False)(np.ones((1, 6, 8))) == 0 for _ in range(2000)], axis=0)
    assert np.abs(share - 9 / 120).max() < 0.025


@pytest.mark.parametrize(
    "operation", [vision.MixUpBatch(), *map(vision.CutMixBatch, ImageBatchFormat)], ids=repr
)
def test_labels_are_mixed_as_the_images_are(operation):
    levels = np.arange(6, dtype=np.float32)
    images = np.broadcast_to(levels[:, None, None, None], (6, 4, 9, 4))
    mixed, labels = operation(images, np.eye(6, dtype=np.int32))
    assert np.allclose(mixed.mean(axis=(1, 2, 3)), labels @ levels, atol=1e-5)
    assert np.allclose(labels.sum(axis=1), 1) and labels.trace() < 6


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        ("RandomCrop(101)", [IMAGE], "^Shape is incorrect"),
        ("RandomCrop(4)", [IMAGE, GRID], "same height and width"),
        ("Crop((99, 0), 2)", [IMAGE], "outside the image"),
        ("Resize(8)", [encode(IMAGE)], "Decode it first"),
        ("Invert()", [IMAGE, IMAGE], "one column"),
        ("Resize(8)", [IMAGE[:0]], "empty"),
        ("Resize(2**24)", [IMAGE], "limit"),
        ("Pad(2**30)", [IMAGE], "limit"),
        ("Normalize([1, 2, 3], [1, 2, 3])", [IMAGE.transpose(2, 0, 1)], "is_hwc=True"),
        ("Equalize()", [IMAGE / 255], "uint8"),
        ("RandomColor()", [IMAGE.transpose(2, 0, 1)], "channels"),
        ("RandomAffine(0, (0.3, 0.1, 0, 0))", [IMAGE], "x min, x max"),
        ("RandomAffine(0, (0.1, 0.3))", [IMAGE], r"two meanings. Write \(-0.1, 0.1, -0.3, 0.3\)"),
        ("RandomErasing()", [np.ones((9, 9, 6))], "Pass is_hwc"),
        ("RandomErasing()", [PIL], "ToTensor"),
        ("CutOut(101)", [IMAGE], "bigger than the image"),
        ("MixUpBatch()", [IMAGE, np.eye(100)], "batch before it"),
        ("MixUpBatch()", [IMAGE[None], np.arange(1)], "OneHot"),
        ("CutMixBatch(ImageBatchFormat.NCHW)", [IMAGE[None], np.eye(1)], "not NCHW"),
    ],
)
def test_errors_name_the_cause(text, inputs, message):
    with pytest.raises(DatasetError, match=message):
        build(text)(*inputs)


def test_a_call_takes_only_images():
    with pytest.raises(TypeError, match="NumPy array or a PIL image"):
        vision.Resize(4)([[1, 2]])


def test_utils():
    assert [vision.utils.get_image_size(image) for image in (IMAGE, PIL, GRID)] == [[100, 151]] * 2 + [[6, 8]]
    assert [vision.get_image_num_channels(image) for image in (IMAGE, PIL, GRID)] == [3, 3, 1]
    assert vision.utils.Inter is Inter


def test_the_modules_of_mindspore_1_keep_their_meanings():
    from loader.vision import c_transforms, py_transforms
    from loader.vision.transforms import Resize

    data = encode(IMAGE, "PNG")
    assert Resize is c_transforms.Resize is py_transforms.Resize is vision.Resize
    assert np.array_equal(c_transforms.Decode(True)(data), IMAGE)
    assert np.array_equal(c_transforms.Decode(rgb=False)(data), IMAGE[..., ::-1])
    image = py_transforms.Decode()(data)
    assert isinstance(image, Image.Image)
    planes = py_transforms.Normalize([0, 0, 1], [1, 1, 1])(py_transforms.ToTensor()(image))
    assert planes[2].max() <= 0 <= planes[0].min()
    assert py_transforms.Cutout(50)(planes).shape == py_transforms.NormalizePad([0], [1])(planes)[:3].shape


@pytest.mark.parametrize("module", ["", "utils", "transforms", "c_transforms", "py_transforms"])
def test_names_that_are_not_built_say_so(module):
    with pytest.raises(AttributeError, match=r"not built.*Crop and then Resize"):
        _ = getattr(vision, module, vision).ResizedCrop


def test_without_the_extra_crops_work_and_the_rest_gives_the_install_command():
    script = """
import sys
sys.modules.update(cv2=None, PIL=None, simplejpeg=None)
import numpy as np
from loader import vision
print(vision.RandomCrop(2, 1, padding_mode=vision.Border.EDGE)(np.ones((2, 2))).sum())
vision.Resize(2)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "4.0\n"
    assert 'pip install ".[vision]"' in done.stderr
