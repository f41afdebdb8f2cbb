"""Operations whose result is fixed by their arguments give MindSpore's pixels."""

import types

import mindspore.dataset.vision as theirs
import numpy as np
import pytest
from PIL import Image

import loader
from loader.vision import c_transforms
from tests.vision.support import WALLPAPERS, build, difference, encode, files_as_people_keep_them, photograph

# The centre crop of `loader` is torchvision's, and this one is that of `loader.mindspore`.
vision = types.SimpleNamespace(**{**vars(loader.vision), "CenterCrop": c_transforms.CenterCrop})

COLOUR = photograph() // 4 * 3 + 20
INPUTS = {
    "rgb": COLOUR,
    "portrait": COLOUR.transpose(1, 0, 2).copy(),
    "grey": COLOUR[..., 0].copy(),
    "one-channel": COLOUR[..., :1].copy(),
    "rgba": np.dstack([COLOUR, COLOUR[..., 0]]),
    "float": COLOUR.astype(np.float32),
    "chw": COLOUR.transpose(2, 0, 1).copy(),
    "video": np.stack([COLOUR, COLOUR[::-1]]),
    "pil": Image.fromarray(COLOUR),
}
MOST = "rgb grey one-channel float pil"
ALL = MOST + " portrait rgba video"
BORDERS = [f"Border.{mode.name}" for mode in vision.Border]

# The operation, its inputs, and the largest difference allowed. MindSpore has an older OpenCV built in.
CASES = [
    ("ToTensor()", "rgb grey one-channel rgba float pil", 1e-7),
    ("ToTensor(np.float64)", "rgb", 1e-7),
    ("ToTensor(np.float16)", "rgb", 5e-4),
    ("ToPIL()", "rgb grey one-channel rgba pil", 0),
    ("ToNumpy()", "rgb pil", 0),
    ("ToType(np.int32)", "rgb float pil", 0),
    ("Rescale(1 / 255, -0.5)", ALL, 1e-6),
    ("Normalize([120.5, 110, 100], [58.4, 57, 60])", "rgb float video pil", 0),
    ("Normalize([120.5], [58.4])", ALL, 0),
    ("Normalize([120.5, 110, 100], [58.4, 57, 60], is_hwc=False)", "chw", 0),
    # With the channels last, MindSpore puts the zeros after the whole image and so scrambles it.
    ("NormalizePad([120.5], [58.4], is_hwc=False)", "chw", 0),
    ("NormalizePad([120.5, 110, 100], [58.4, 57, 60], 'float16', False)", "chw", 2e-3),
    ("HWC2CHW()", MOST, 0),
    *[
        (f"ConvertColor(ConvertMode.{mode.name})", "grey" if "_GRAY" in mode.name else "rgb rgba", 0)
        for mode in vision.ConvertMode
    ],
    ("Grayscale()", "pil", 0),
    ("Grayscale(3)", "pil", 0),
    ("RandomGrayscale(1)", "pil", 0),
    ("Resize(64)", ALL, 1e-2),
    ("Resize((224, 200), Inter.NEAREST)", ALL, 0),
    ("Resize(64, Inter.BICUBIC)", ALL, 1),
    ("Resize(64, Inter.AREA)", "rgb grey video", 0),
    ("Resize(64, Inter.PILCUBIC)", "rgb video", 1),
    ("Resize(64, Inter.ANTIALIAS)", "pil", 0),
    ("Crop((3, 5), (20, 30))", MOST, 0),
    ("CenterCrop((51, 60))", ALL, 0),
    ("CenterCrop((121, 60))", MOST, 0),
    ("CenterCrop(200)", MOST, 0),
    ("RandomResizedCrop(40, scale=(2, 2))", "rgb portrait video", 0),
    *[(f"Pad((1, 2, 3, 4), (9, 8, 7), {border})", "rgb grey one-channel float", 0) for border in BORDERS],
    *[(f"Pad((120, 170), 5, {border})", "rgb pil", 0) for border in BORDERS],
    *[(f"RandomCrop((104, 157), (3, 2), False, (9, 8, 7), {b})", "rgb video pil", 0) for b in BORDERS],
    ("HorizontalFlip()", ALL, 0),
    ("VerticalFlip()", MOST, 0),
    ("RandomHorizontalFlip(1)", MOST, 0),
    ("RandomVerticalFlip(1)", MOST, 0),
    ("Rotate(180)", "video rgba", 0),
    ("Rotate(90, expand=True)", MOST, 0),
    ("RandomRotation((25, 25), Inter.BILINEAR, True, (10, 20), (9, 8, 7))", "pil", 0),
    *[
        (f"RandomColorAdjust({name}=({factor}, {factor}))", kinds, tolerance)
        # MindSpore sends a PIL image through 8-bit HSV even when the hue stays.
        for kinds, tolerance in (("rgb float", 1), ("pil", 6))
        for name in ("brightness", "contrast", "saturation")
        for factor in (0.63, 1.37)
    ],
    ("RandomColorAdjust(hue=(0.13, 0.13))", "rgb pil", 1),
    ("RandomColorAdjust(hue=(-0.27, -0.27))", "rgb pil", 1),
    ("RandomColor((1.6, 1.6))", "rgb float pil", 1e-3),
    ("RandomSharpness((1.6, 1.6))", MOST, 1e-3),
    ("RandomPosterize(3)", "rgb grey pil", 0),
    ("RandomSolarize((100, 100))", MOST, 0),
    ("AutoContrast()", "rgb grey pil", 1),
    ("AutoContrast(3, [20, 23])", "rgb grey pil", 1),
    ("Equalize()", "rgb grey pil", 0),
    ("Invert()", "rgb float pil", 0),
    ("GaussianBlur(5)", MOST, 1e-3),
    ("GaussianBlur((3, 9))", "rgb", 0),
    ("GaussianBlur((3, 9), (2, 0))", "rgb", 0),
]


@pytest.mark.parametrize(
    ("text", "kind", "tolerance"),
    [(text, kind, most) for text, kinds, most in CASES for kind in kinds.split()],
)
def test_same_pixels(text, kind, tolerance):
    expected, result = (build(text, module)(INPUTS[kind]) for module in (theirs, vision))
    assert isinstance(result, Image.Image) == isinstance(expected, Image.Image)
    assert difference(result, expected).max() <= tolerance


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR", "BICUBIC"])
@pytest.mark.parametrize("kind", ["rgb", "grey", "float"])
@pytest.mark.parametrize(
    "text",
    [
        "Rotate(30, {}, fill_value=70)",
        "Rotate(-200, {}, True)",
        "RandomRotation((25, 25), {}, center=(10, 20))",
        "RandomAffine((20, 20), (0.1, 0.1, -0.2, -0.2), (1.2, 1.2), (15, 15, -10, -10), {}, (9, 80, 200))",
    ],
)
def test_warps_differ_only_where_a_position_rounds_the_other_way(text, kind, interpolation):
    text = text.format(f"Inter.{interpolation}")
    assert difference(*(build(text, module)(INPUTS[kind]) for module in (theirs, vision))).mean() < 0.05


def test_resize_rounds_the_longer_side_alike():
    for height, width, size in [
        (75, 100, 27),
        (22, 26, 11),
        (41, 47, 41),
        (47, 61, 47),
        (49, 1, 2),
        (3, 7, 27),
    ]:
        for array in (np.zeros((height, width), np.uint8), np.zeros((width, height), np.uint8)):
            for image in (array, Image.fromarray(array)):
                assert np.shape(vision.Resize(size)(image)) == np.shape(theirs.Resize(size)(image))


# MindSpore decodes neither WebP nor GIF to an array.
FILES = {name: data for name, data in files_as_people_keep_them().items() if name not in ("webp", "gif")}


@pytest.mark.parametrize("name", FILES)
def test_decode_gives_the_same_pixels(name):
    assert difference(vision.Decode()(FILES[name]), theirs.Decode()(FILES[name])).max() == 0


def test_decode_to_pil():
    result, expected = (module.Decode(to_pil=True)(encode(COLOUR)) for module in (vision, theirs))
    assert result.mode == expected.mode
    assert difference(result, expected).max() == 0


@pytest.mark.parametrize("path", WALLPAPERS)
def test_evaluation_recipe_on_real_photographs(path):
    results = []
    for module in (vision, theirs):
        image = np.fromfile(path, np.uint8)
        for text in ["Decode()", "Resize(256)", "CenterCrop(224)", "Normalize([120], [60])", "HWC2CHW()"]:
            image = build(text, module)(image)
        results.append(image)
    assert difference(*results).max() == 0
