"""Random operations have MindSpore's distributions."""

import collections
import random

import mindspore.dataset as mindspore_dataset
import mindspore.dataset.vision as theirs
import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp

from loader import vision
from loader._core.randomness import seed_direct_calls
from tests.vision.support import build, encode, photograph

SMALL = photograph()[::3, ::3] // 4 * 3 + 20
# Each pixel holds its own row and column, so that the result shows where it came from.
GRID = np.dstack([*np.indices((40, 60)) * 4, np.full((40, 60), 255)]).astype(np.uint8)
DRAWS = 1000


def sample(module, text, *inputs, count=DRAWS):
    """Results of `count` draws. Seeded, MindSpore repeats one draw in direct calls, but not in a pipeline."""
    operation = build(text, module)
    if module is vision or isinstance(inputs[0], Image.Image):
        seed_direct_calls(1)
        random.seed(1)
        np.random.seed(1)
        results = [operation(*inputs) for _ in range(count)]
        return [result if isinstance(result, tuple) else (np.asarray(result),) for result in results]
    names = ["image", "label"][: len(inputs)]
    unseeded = mindspore_dataset.config.get_seed()
    mindspore_dataset.config.set_seed(1)
    try:
        data = mindspore_dataset.GeneratorDataset(lambda: (inputs for _ in range(count)), names)
        data = data.map(operation, names, num_parallel_workers=1)
        return list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))
    finally:
        mindspore_dataset.config.set_seed(unseeded)


def assert_alike(text, features, *inputs):
    ours, expected = (
        np.array([features(*row) for row in sample(m, text, *inputs)]) for m in (vision, theirs)
    )
    assert ours.std(axis=0).max() > 0
    for position, (first, second) in enumerate(zip(ours.T, expected.T, strict=True)):
        assert ks_2samp(first.round(4), second.round(4), method="asymp").pvalue > 1e-4, f"feature {position}"


def distinct(rows):
    """The different images, flat, and how often each came."""
    counts = collections.Counter(image.tobytes() for (image,) in rows)
    return np.array([np.frombuffer(image, np.uint8) for image in counts]), np.array(list(counts.values()))


def look(image):
    """The mean of each channel, whole and in two corners, and the spread and roughness of the image."""
    image = image.astype(float)
    parts = (image, image[:8, :8], image[-8:, -8:])
    means = [mean for part in parts for mean in part.mean(axis=(0, 1))]
    return [*means, image.std(), np.abs(np.diff(image, axis=0)).mean()]


GEOMETRY = [
    "RandomCrop((20, 30))",
    "RandomCrop(40, 4, padding_mode=Border.REFLECT)",
    "RandomCrop((50, 30), pad_if_needed=True)",
    "RandomResizedCrop(16)",
    "RandomResizedCrop((16, 24), (0.5, 1), (0.5, 3), max_attempts=2)",
    "RandomHorizontalFlip(0.3)",
    "RandomVerticalFlip(0.7)",
    "RandomRotation(40)",
    "RandomRotation((10, 100))",
]
COLOUR = [
    "RandomColorAdjust(0.4, 0.4, 0.4, 0.1)",
    "RandomColor()",
    "RandomSharpness()",
    "RandomLighting(0.5)",
]


@pytest.mark.parametrize(
    "text", [*GEOMETRY, "RandomAffine(20, (-0.1, 0.2, 0, 0.1), (0.8, 1.2), (-10, 10, 0, 5))", "CutOut(12, 2)"]
)
def test_geometry_of_arrays(text):
    assert_alike(text, look, GRID)


@pytest.mark.parametrize("text", [*GEOMETRY, "RandomAffine(0, (0.2, 0.1))", "RandomPerspective(0.6, 0.8)"])
def test_geometry_of_pil_images(text):
    assert_alike(text, look, Image.fromarray(GRID))


def test_crop_of_an_encoded_image():
    assert_alike("RandomCropDecodeResize(16)", look, encode(GRID, quality=100, subsampling=0))


@pytest.mark.parametrize("text", [*COLOUR, "RandomPosterize((2, 6))", "RandomSolarize((50, 200))"])
def test_colour_of_arrays(text):
    assert_alike(text, look, SMALL)


@pytest.mark.parametrize("text", [*COLOUR, "RandomGrayscale(0.3)"])
def test_colour_of_pil_images(text):
    assert_alike(text, look, Image.fromarray(SMALL))


@pytest.mark.parametrize("value", ["0", "(1, 2, 3)", "'random'"])
def test_erasing(value):
    # A range of ratios is drawn from as torchvision does it.
    planes = GRID.transpose(2, 0, 1).astype(np.float32)
    assert_alike(
        f"RandomErasing(0.8, ratio=(2, 2), value={value})",
        lambda image: look(image.transpose(1, 2, 0)),
        planes,
    )


@pytest.mark.parametrize(
    "text",
    ["MixUpBatch(0.4)", "CutMixBatch(ImageBatchFormat.NHWC, 2.0, 0.7)", "CutMixBatch(ImageBatchFormat.NCHW)"],
)
def test_mixing(text):
    images = np.stack([GRID.astype(np.float32) * n for n in range(4)])
    if "NCHW" in text:
        images = images.transpose(0, 3, 1, 2).copy()
    labels = np.eye(4, dtype=np.int32)
    assert_alike(text, lambda mixed, shares: [mixed[0].mean(), *shares[0], shares.trace()], images, labels)


@pytest.mark.parametrize(
    "text",
    [
        *[
            f"AutoAugment(AutoAugmentPolicy.{policy.name}, Inter.BILINEAR)"
            for policy in vision.AutoAugmentPolicy
        ],
        "RandAugment(1, interpolation=Inter.BILINEAR, fill_value=70)",
        "RandAugment(1, 6, 8, Inter.BILINEAR)",
        "TrivialAugmentWide(5, Inter.BILINEAR)",
    ],
)
def test_policies_give_the_same_images(text, monkeypatch):
    # MindSpore takes a shift in pixels for one in widths, and so moves the whole image out of sight.
    kind = type(build(text))
    monkeypatch.setattr(kind, "_strongest", kind._strongest._replace(shift_share=10))
    ours, expected = (distinct(sample(module, text, SMALL, count=4000)) for module in (vision, theirs))
    distances = np.array([np.abs(ours[0] - image.astype(np.int16)).mean(axis=1) for image in expected[0]])
    # Images that are rare enough may be missing from either sample.
    assert distances.min(axis=1)[expected[1] >= 10].max() < 1
    assert distances.min(axis=0)[ours[1] >= 10].max() < 1
    if not text.startswith("AutoAugment"):
        # There, MindSpore picks AutoContrast, and one of the two directions, twice as often as the papers.
        return
    for near in distances < 1:
        own_count, expected_count = (
            ours[1][near].sum(),
            expected[1][(distances[:, near] < 1).any(axis=1)].sum(),
        )
        assert abs(own_count - expected_count) <= 5 * np.sqrt(own_count + expected_count)
