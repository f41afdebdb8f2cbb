"""What holds for every operation: inference, purity, seeding, pickling and argument checks."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loader import vision
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError, DatasetError
from loader._core.randomness import current_generator, seed_direct_calls
from tests.vision import test_boxes
from tests.vision.bad_arguments import BAD_ARGUMENTS
from tests.vision.support import build, encode, photograph

ON_PIXELS = [
    "ToPIL()",
    "ToNumpy()",
    "ToTensor()",
    "ToTensor(np.float16)",
    "ToType(np.int32)",
    "Rescale(2, 1)",
    "Normalize([1, 2, 3], [4, 5, 6])",
    "Normalize([1], [2], False)",
    "NormalizePad([1], [2])",
    "NormalizePad([1], [2], 'float16', False)",
    "HWC2CHW()",
    "ConvertColor(ConvertMode.COLOR_RGB2GRAY)",
    "ConvertColor(ConvertMode.COLOR_RGB2BGRA)",
    "Grayscale()",
    "Grayscale(3)",
    "RandomGrayscale(0.9)",
    "Resize(11)",
    "Resize((3, 5), Inter.BICUBIC)",
    "Resize(4, Inter.AREA)",
    "Resize(4, Inter.ANTIALIAS)",
    "Crop((1, 0), 2)",
    "CenterCrop((4, 9))",
    "RandomCrop(6, 1, True, 7)",
    "RandomCrop((3, 9), 4, padding_mode=Border.REFLECT)",
    "RandomResizedCrop((4, 6))",
    "Pad((1, 2, 3, 4))",
    "HorizontalFlip()",
    "VerticalFlip()",
    "RandomHorizontalFlip()",
    "RandomVerticalFlip()",
    "Rotate(30)",
    "Rotate(30, Inter.BICUBIC, True)",
    "RandomRotation(90, Inter.BILINEAR, fill_value=9)",
    "RandomAffine(30, (0.2, 0.1), (0.5, 2), 20)",
    "RandomPerspective(1, 0.9)",
    "RandomColorAdjust(0.4, 0.4, 0.4, 0.1)",
    "RandomColor()",
    "RandomSharpness()",
    "RandomPosterize((1, 8))",
    "RandomSolarize()",
    "RandomLighting()",
    "AutoContrast(5, 0)",
    "Equalize()",
    "Invert()",
    "GaussianBlur(3)",
    "AutoAugment()",
    "RandAugment(4)",
    "TrivialAugmentWide()",
    "RandomErasing(0.9, value='random')",
    "CutOut(2)",
]
OTHERS = {
    "Decode()": (encode(photograph()),),
    "RandomCropDecodeResize((5, 6))": (encode(photograph()),),
    "MixUpBatch()": (np.stack([photograph()] * 2), np.eye(2, dtype=np.int32)),
    "CutMixBatch(ImageBatchFormat.NHWC)": (np.stack([photograph()] * 2), np.eye(2)[:, None]),
}
INPUTS = {**dict.fromkeys(ON_PIXELS, (photograph(),)), **OTHERS}


def as_arrays(result):
    return [np.asarray(column) for column in (result if isinstance(result, tuple) else (result,))]


def assert_holds(specs, columns):
    for spec, column in zip(specs, columns, strict=True):
        assert spec.either(ColumnSpec.of(column)) == spec, f"{spec} was inferred for {ColumnSpec.of(column)}"


@st.composite
def images(draw):
    sides = (draw(st.integers(1, 12)), draw(st.integers(1, 12)))
    leading, trailing = draw(
        st.sampled_from([((), (3,)), ((), ()), ((), (1,)), ((), (4,)), ((2,), (3,)), ((1, 2), (1,))])
    )
    dtype = draw(st.sampled_from(["u1", "u1", "u1", "f4", "f8", "f2", "u2", "i4", "i8", "?"]))
    shape = (*leading, *sides, *trailing)
    image = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    if dtype == "u1" and not leading and trailing != (1,) and draw(st.booleans()):
        return Image.fromarray(image)
    image.flags.writeable = False
    return image[::-1] if draw(st.booleans()) else image


@pytest.mark.parametrize("text", ON_PIXELS)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(images(), st.integers(0, 127))
def test_inference_holds_for_any_image_that_is_accepted(text, image, hidden):
    operation = build(text)
    seed_direct_calls(hidden)
    try:
        result = as_arrays(operation(image))
    except DatasetError as error:
        # A refusal is one of our own messages, or Pillow's for a mode that it lacks.
        assert isinstance(error.__cause__, DataError) or isinstance(image, Image.Image) or text == "ToPIL()"
        return
    known = ColumnSpec.of(np.asarray(image))
    partly = tuple(None if hidden >> axis & 1 else side for axis, side in enumerate(known.shape))
    for spec in (known, ColumnSpec(partly, known.dtype), ColumnSpec(None, known.dtype), ColumnSpec(partly)):
        assert_holds(operation.infer(spec), result)


@pytest.mark.parametrize("text", INPUTS)
def test_inference_is_complete_for_an_rgb_image(text):
    operation = build(text)
    specs = operation.infer(*map(ColumnSpec.of, INPUTS[text]))
    result = as_arrays(operation(*INPUTS[text]))
    assert_holds(specs, result)
    if text not in ("Decode()", "Rotate(30, Inter.BICUBIC, True)"):
        assert list(specs) == [ColumnSpec.of(column) for column in result]


@pytest.mark.parametrize("text", INPUTS)
def test_a_pickled_copy_repeats_the_seeded_result_in_memory_of_its_own(text):
    operation = build(text)
    results = []
    for copy in (operation, pickle.loads(pickle.dumps(operation))):
        seed_direct_calls(5)
        before = current_generator().bit_generator.state
        results.append(as_arrays(copy(*INPUTS[text])))
        assert (current_generator().bit_generator.state != before) == operation.random
    for first, second, given_value in zip(*results, INPUTS[text], strict=True):
        assert np.array_equal(first, second)
        assert not np.shares_memory(first, given_value)


def test_no_operation_is_left_out_above():
    operations = {name for name in vision.__all__ if hasattr(getattr(vision, name), "infer")}
    assert operations == {text.partition("(")[0] for text in [*INPUTS, *test_boxes.OPERATIONS]}
    assert all(inspect.getdoc(getattr(vision, name)) for name in vision.__all__)


@pytest.mark.parametrize(("text", "error"), BAD_ARGUMENTS)
def test_bad_arguments_are_refused_by_name(text, error):
    with pytest.raises(error, match=r"\w+ must "):
        build(text)
