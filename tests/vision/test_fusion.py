import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loader._core.columns import Deferred
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError
from loader._core.operation import infer_steps
from loader._core.randomness import Draws
from tests.vision.support import build, difference, encode, files_as_people_keep_them, photograph

FILES = files_as_people_keep_them()
NORMALIZE = "Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4])"
NORMALIZE_PLANES = "Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], is_hwc=False)"


def chain(texts):
    return [build(text).on_stream(stream) for stream, text in enumerate(texts)]


def fused(steps):
    joined = steps[:1]
    for step in steps[1:]:
        pair = joined[-1].fuse(step)
        joined[-1:] = [pair] if pair else [joined[-1], step]
    return joined


def run(steps, value, rows=6):
    """Several rows of one task, which shows too that no result shares memory with the next."""
    results = [value] * rows
    draws = Draws("task", lambda: 0)
    for row in range(rows):
        for step in steps:
            results[row] = draws.run(step, results[row])
    return results


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "texts",
    [
        ["RandomResizedCrop(32)"],
        ["RandomResizedCrop(32, interpolation=Inter.PILCUBIC)"],
        ["RandomResizedCrop(32, antialias=True)"],
        ["Resize(23, Inter.ANTIALIAS)", "RandomCrop(9)"],
        ["Resize((9, 140), antialias=True)", "CenterCrop((5, 70))"],
        ["Pad(3, 9)"],
        ["RandomCrop(32)"],
        ["RandomCrop(90, 40, padding_mode=Border.REFLECT)"],
        ["CenterCrop(120)"],
        ["Resize(40)"],
        ["Resize(40)", "CenterCrop(20)"],
        ["Resize(240, Inter.BICUBIC)", "RandomCrop(20)"],
        ["Resize(23, Inter.AREA)", "RandomResizedCrop(20)"],
    ],
    ids="+".join,
)
@pytest.mark.usefixtures("partial_decoding")
def test_decoding_less_changes_no_pixel_and_no_draw(texts, name):
    steps = chain(["Decode()", *texts])
    (operation,) = fused(steps)
    assert np.array_equal(run([operation], FILES[name]), run(steps, FILES[name]))


@pytest.mark.usefixtures("partial_decoding")
@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(0, 2),
    st.integers(1, 40),
    st.sampled_from(["LINEAR", "CUBIC", "AREA", "NEAREST", "PILCUBIC", "ANTIALIAS"]),
)
def test_decoding_less_of_any_size(height, width, subsampling, size, interpolation):
    noise = np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)
    data = encode(noise, subsampling=subsampling)
    for texts in ([f"Resize({size}, Inter.{interpolation})", "RandomCrop(1)"], ["RandomResizedCrop(7)"]):
        steps = chain(["Decode()", *texts])
        assert np.array_equal(run(fused(steps), data), run(steps, data))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.usefixtures("partial_decoding")
def test_random_crop_decode_resize_is_decode_and_random_resized_crop(name):
    steps = [build("Decode()"), *chain(["RandomResizedCrop(32)"])]
    assert np.array_equal(run(chain(["RandomCropDecodeResize(32)"]), FILES[name]), run(steps, FILES[name]))


@pytest.mark.parametrize(
    "image",
    [
        photograph(),
        photograph()[::-1, 5:6],
        photograph().astype(np.float32),
        photograph().astype(np.int32),
        np.stack([photograph()] * 2),
        Image.fromarray(photograph()),
    ],
    ids=["bytes", "view", "floats", "ints", "video", "pil"],
)
@pytest.mark.parametrize(
    "texts",
    [
        [NORMALIZE, "HWC2CHW()"],
        ["ToTensor()", NORMALIZE_PLANES],
        ["Rescale(1 / 255, 0)", "Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])"],
        ["Rescale(1 / 255, 0)", "Normalize([0.13], [0.3])", "HWC2CHW()"],
        ["HWC2CHW()", "Rescale(1 / 255, 0)", NORMALIZE_PLANES],
    ],
    ids="+".join,
)
def test_scaling_in_one_pass_differs_by_rounding_only(texts, image):
    steps = chain(texts)
    (operation,) = fused(steps)
    assert difference(run([operation], image, 1), run(steps, image, 1)).max() < 1e-5
    spec = ColumnSpec.of(np.asarray(image))
    assert operation.infer(spec) == infer_steps(steps, (spec,))


@pytest.mark.parametrize(
    "image",
    [photograph(), photograph().astype(np.float32), photograph()[..., 0], Image.fromarray(photograph())],
    ids=["bytes", "floats", "grey", "pil"],
)
@pytest.mark.parametrize("flip", ["RandomHorizontalFlip()", "HorizontalFlip()"])
@pytest.mark.parametrize("last", ["HWC2CHW()", "Rescale(2, 1)"])
def test_a_flip_that_the_scaling_does_changes_no_value_and_no_draw(flip, last, image):
    flip, scaling = fused(chain([flip, "Normalize([120], [60])", last]))
    assert np.array_equal(run([flip.fuse(scaling)], image), run([flip, scaling], image))


@pytest.mark.parametrize("width", [1, 7, 8, 151])
def test_a_flip_that_the_change_of_layout_does(width):
    image = photograph()[:, :width]
    (operation,) = fused(chain(["HorizontalFlip()", "HWC2CHW()"]))
    assert np.array_equal(operation(image), image[:, ::-1].transpose(2, 0, 1))


@pytest.mark.usefixtures("partial_decoding")
def test_a_resize_that_reads_few_rows_still_notices_a_loss_in_the_last():
    with pytest.raises(DatasetError, match="damaged"):
        fused(chain(["Decode()", "Resize(2)"]))[0](np.delete(FILES["jpeg"], slice(-60, -2)))


@pytest.mark.parametrize("margin", [0, 3])
def test_scaling_writes_into_the_array_that_it_is_given(margin):
    steps = chain([NORMALIZE, "HWC2CHW()"])
    deferred = fused(steps)[0].run(photograph())
    assert isinstance(deferred, Deferred)
    batch = np.zeros((2, 3, 100, 151 + margin), np.float32)
    deferred.write(batch[1, ..., :151])
    assert np.allclose(batch[1, ..., :151], run(steps, photograph(), 1)[0], atol=1e-5)
    assert not batch[0].any() and not batch[1, ..., 151:].any()


@pytest.mark.parametrize(
    "texts",
    [
        ["Decode(to_pil=True)", "Resize(8)"],
        ["Decode(min_size=8)", "CenterCrop(8)"],
        ["HWC2CHW()", NORMALIZE],
        ["HWC2CHW()", "HWC2CHW()"],
        [NORMALIZE_PLANES, "HWC2CHW()"],
        ["ToTensor(np.float16)", NORMALIZE_PLANES],
    ],
    ids="+".join,
)
def test_chains_that_would_change_are_not_fused(texts):
    assert len(fused(chain(texts))) == 2


@pytest.mark.parametrize(
    ("texts", "value", "message"),
    [
        (["Decode()", "RandomCrop(500)"], FILES["jpeg"], r"(?s)^Shape is incorrect.*\[RandomCrop\] failed"),
        (["Decode()", "Resize(8)"], photograph(), r"\[Decode\] failed.*decoded already"),
        ([NORMALIZE, "HWC2CHW()"], photograph()[..., :1], r"\[Normalize\] failed.*have 3 channels"),
    ],
)
def test_errors_name_the_operation_at_fault(texts, value, message):
    with pytest.raises(DatasetError, match=message):
        fused(chain(texts))[0](value)
