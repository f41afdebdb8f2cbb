"""Antialiased resizing gives Pillow's pixels, alone and fused."""

import numpy as np
import PIL
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

import loader as ds
from loader import vision
from loader.vision import Inter
from loader.vision.crops import Box
from loader.vision.resampling import resize
from tests.vision.support import difference, encode, photograph

FILTERS = {Inter.BILINEAR: Image.BILINEAR, Inter.BICUBIC: Image.BICUBIC, Inter.ANTIALIAS: Image.LANCZOS}
SIDES = st.integers(1, 12) | st.integers(1, 200)


def by_pillow(image, size, interpolation=Inter.BICUBIC, box=None):
    return np.asarray(Image.fromarray(image).resize(size[::-1], FILTERS[interpolation], box))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), st.sampled_from(list(FILTERS)), st.booleans(), st.data()
)
def test_any_part_at_any_size_is_within_one_level(shape, size, interpolation, is_stark, data):
    # Older versions always resize across first.
    assume(int(PIL.__version__.split(".")[0]) >= 13 or shape[0] - size[0] <= max(2 * (shape[1] - size[1]), 0))
    image = np.random.default_rng(shape).integers(0, 256, (*shape, 3), np.uint8)[::-1]
    image = image // 128 * 255 if is_stark else image
    top, left = (data.draw(st.integers(0, side - 1)) for side in size)
    part = Box(top, left, data.draw(st.integers(1, size[0] - top)), data.draw(st.integers(1, size[1] - left)))
    expected = by_pillow(image, size, interpolation)[np.ix_(part.rows, part.columns)]
    assert difference(resize(image, size, interpolation, True, part), expected).max() <= 1


@pytest.mark.parametrize(
    ("shape", "size"), [((9, 50_001), (9, 9)), ((5001, 5001), (3, 3)), ((2, 9), (3, 50_001))]
)
def test_extreme_factors(shape, size):
    image = np.resize(photograph(), (*shape, 3))
    assert difference(resize(image, size, Inter.BICUBIC, True), by_pillow(image, size)).max() <= 1


def test_a_rectangle_may_cut_through_pixels():
    source = (0.75, 0.25, 150.5, 99.125)
    found = resize(photograph(), (40, 40), Inter.BICUBIC, True, source=source)
    assert difference(found, by_pillow(photograph(), (40, 40), box=source)).max() <= 1


@pytest.mark.parametrize(
    "operation", [vision.Resize(64, Inter.BICUBIC, antialias=True), vision.Resize(64, Inter.PILCUBIC)]
)
def test_other_types_and_shapes_are_resized_channel_by_channel(operation):
    image, size = photograph(), (64, 96)
    expected = by_pillow(image, size)
    assert difference(operation(image), expected).mean() < 0.05
    assert difference(operation(np.stack([image] * 2)[..., ::-1])[1], expected[..., ::-1]).max() <= 1
    assert np.array_equal(operation(image[..., 0]), expected[..., 0])
    assert np.array_equal(operation(image[..., [0, 1, 2, 0]]), expected[..., [0, 1, 2, 0]])
    floats = image.astype(np.float32)
    assert np.array_equal(operation(floats)[..., 1], by_pillow(floats[..., 1], size))
    assert (
        difference(operation(image.astype(np.uint16)).clip(0, 255), expected.astype(np.uint16)).mean() < 0.5
    )


@pytest.mark.parametrize(("height", "top"), [(7, 2), (9, 2), (11, 4), (4, 0)])
def test_the_centre_crop_rounds_half_to_even(height, top):
    assert vision.CenterCrop((4, 1))(np.arange(height, dtype=np.uint8)[:, None])[0, 0] == top


def test_the_centre_crop_pads_the_odd_pixel_at_the_end():
    assert vision.CenterCrop((1, 4))(np.ones((1, 1), np.uint8)).tolist() == [[0, 1, 0, 0]]


@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (41, 47)])
def test_the_evaluation_recipe_gives_the_pixels_of_pillow(shape):
    file = encode(by_pillow(photograph(), shape))
    steps = [
        vision.Decode(),
        vision.Resize(41, Inter.BICUBIC, antialias=True),
        vision.CenterCrop(36),
        vision.HWC2CHW(),
    ]
    data = ds.GeneratorDataset([(file,)], "image").map(steps)
    assert "Decode+Resize+CenterCrop" in data.explain()
    size = tuple(side * 41 // min(shape) for side in shape)
    top, left = (round((side - 36) / 2) for side in size)
    expected = by_pillow(vision.Decode()(file), size)[top : top + 36, left : left + 36]
    assert difference(next(iter(data))[0], expected.transpose(2, 0, 1)).max() <= 1


@pytest.mark.parametrize("size", [20, 45, 100])
def test_a_reduced_scale_keeps_the_crop_in_place(size):
    file = encode(by_pillow(photograph(), (601, 907)), quality=95)
    results = []
    for reduced in (False, True):
        ds.config.set_seed(size)
        crop = vision.RandomCropDecodeResize(
            size, (0.3, 1), interpolation=Inter.BICUBIC, antialias=True, reduced_scale=reduced
        )
        results.append([crop(file) for _ in range(8)])
    assert 0 < difference(*results).mean() < 2
