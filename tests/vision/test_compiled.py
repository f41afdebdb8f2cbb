"""The compiled loops against their twins, and what they refuse."""

import cv2
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from loader import vision
from loader._formats.images import image_jpeg
from loader._formats.images.image import as_bytes, decode_image
from loader.vision import scaling
from loader.vision.images import compiled
from tests.vision.support import encode, photograph

needs_pixels = pytest.mark.skipif(compiled is None, reason="needs the compiled loops and AVX2")
needs_decoder = pytest.mark.skipif(image_jpeg.compiled is None, reason="needs the compiled decoder")

SIDES = st.integers(1, 20) | st.integers(1, 300)
JPEG = as_bytes(encode(photograph()))


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@st.composite
def images(draw):
    """Whole images, crops of larger ones, and views that are upside down."""
    margin = draw(st.sampled_from([0, 3]))
    image = noise(draw(SIDES) + margin, draw(SIDES) + margin, 3)[margin:, margin:]
    return image[::-1] if draw(st.booleans()) else image


@needs_pixels
@settings(derandomize=True, max_examples=500, deadline=None)
@given(images(), SIDES, SIDES)
def test_resizing_gives_the_pixels_of_opencv(image, height, width):
    assert np.array_equal(compiled.resize_linear(image, height, width), cv2.resize(image, (width, height)))


@needs_pixels
@pytest.mark.parametrize(
    "sides", [(48, 48), (48, 24), (48, 16), (48, 12), (24, 48), (50_001, 9), (9, 50_001)]
)
def test_resizing_by_whole_or_extreme_factors(sides):
    old, new = sides
    for image, size in [
        (noise(old, min(old, 48), 3), (new, min(new, 48))),
        (noise(min(old, 48), old, 3), (min(new, 48), new)),
    ]:
        assert np.array_equal(compiled.resize_linear(image, *size), cv2.resize(image, size[::-1]))


@needs_pixels
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 3000), SIDES, st.data())
def test_no_other_rows_matter_than_those_that_are_said_to_be_read(height, new_height, data):
    start = data.draw(st.integers(0, new_height - 1))
    stop = data.draw(st.integers(start + 1, new_height))
    rows = compiled.rows_read(height, new_height, start, stop)
    assert (np.diff(rows) > 0).all() and len(rows) <= 2 * (stop - start)
    image, sparse = noise(height, 2, 3), np.zeros((height, 2, 3), np.uint8)
    sparse[rows] = image[rows]
    results = [compiled.resize_linear(source, new_height, 2)[start:stop] for source in (image, sparse)]
    assert np.array_equal(*results)


@needs_pixels
@settings(derandomize=True, max_examples=300, deadline=None)
@given(images(), st.sampled_from([1, 3]), st.booleans(), st.integers(0, 4), st.data())
def test_scaling_gives_the_bits_of_opencv_and_writes_nothing_else(image, count, mirrored, offset, data):
    mean, std = (data.draw(st.lists(st.floats(0.01, 255), min_size=count, max_size=count)) for _ in range(2))
    scale = vision.Normalize(mean, std).fuse(vision.HWC2CHW())
    flip = vision.RandomHorizontalFlip(int(mirrored))
    memory = np.zeros(image.size + 12, np.float32)
    out = memory[offset : offset + image.size].reshape(3, *image.shape[:2])
    flip.fuse(scale).run(image).write(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scaling, "compiled", None)
        assert out.tobytes() == scale(flip(image)).tobytes()
    assert not memory[:offset].any() and not memory[offset + image.size :].any()


@needs_pixels
@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 rounds differently, so it does the scaling")
def test_the_usual_scaling_is_compiled():
    scale = vision.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]).fuse(vision.HWC2CHW())
    assert scale.is_compiled_for(photograph())


@needs_pixels
@pytest.mark.parametrize(
    "image",
    [
        noise(4, 4),
        noise(4, 4, 4),
        noise(4, 4, 4)[..., :3],
        noise(4, 4, 3)[:, ::-1],
        noise(4, 4, 3)[..., ::-1],
        noise(4, 4, 3)[:0],
        noise(4, 4, 3).view(np.int8),
        noise(1, 4, 4, 3),
        None,
    ],
)
def test_the_loops_refuse_other_images(image):
    assert not compiled.takes(image)
    with pytest.raises(ValueError, match="8-bit RGB"):
        compiled.resize_linear(image, 2, 2)
    with pytest.raises(ValueError, match="8-bit RGB"):
        compiled.scale_planes(image, np.ones((3, 2), np.float32), False, np.empty((3, 4, 4), np.float32))


@needs_pixels
@pytest.mark.parametrize(
    "out",
    [np.empty((3, 4, 3), np.float32), np.empty((3, 4, 4), np.float16), np.empty((4, 4, 3), np.float32).T],
)
def test_scaling_refuses_other_planes(out):
    with pytest.raises(ValueError, match="float32 planes"):
        compiled.scale_planes(noise(4, 4, 3), np.ones((3, 2), np.float32), False, out)


@needs_decoder
@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.integers(1, 120), st.integers(1, 70), st.sampled_from(["444", "422", "420", "440", "411"]), st.data()
)
def test_sampled_rows_have_the_pixels_of_the_whole_image(height, width, sampling, data):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, data.draw(st.integers(0, 2))]
    file = as_bytes(cv2.imencode(".jpg", noise(height, width, 3), options)[1])
    sampled = np.array(sorted(data.draw(st.sets(st.integers(0, height - 1), min_size=1))), np.intp)
    rows = range(sampled[0], data.draw(st.integers(sampled[-1] + 1, height)))
    left = data.draw(st.integers(0, width - 1))
    columns = range(left, data.draw(st.integers(left + 1, width)))
    image = np.zeros((height, width, 3), np.uint8)
    assert image_jpeg.compiled.decode_region(file, rows, columns, sampled, image)
    region = np.ix_(sampled, columns)
    assert np.array_equal(image[region], decode_image(file)[region])
    assert not np.delete(image, [*sampled, *(sampled + 1) % height, rows[-1]], axis=0).any()


@needs_decoder
@settings(derandomize=True, max_examples=600, deadline=None)
@given(
    st.tuples(st.integers(64, 100), st.integers(64, 150)),
    st.sampled_from(["444", "422", "420", "440", "411", "grey"]),
    st.sampled_from([1, 2, 4, 8]),
    st.sampled_from([5, 75, 100]),
    st.data(),
)
def test_any_region_at_any_scale_has_the_pixels_of_libjpeg(shape, sampling, reduction, quality, data):
    pixels = noise(*shape, 3) if data.draw(st.booleans()) else photograph()[: shape[0], : shape[1]]
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, data.draw(st.integers(0, 1))]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, data.draw(st.sampled_from([0, 0, 1, 7]))]
    if sampling != "grey":
        options += [
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
            getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}"),
        ]
    file = as_bytes(cv2.imencode(".jpg", pixels[..., 0] if sampling == "grey" else pixels, options)[1])
    height, width = (-(-side // reduction) for side in shape)
    starts = [data.draw(st.integers(0, side - 1)) for side in (height, width)]
    rows, columns = (
        range(at, data.draw(st.integers(at + 1, side)))
        for at, side in zip(starts, (height, width), strict=True)
    )
    image = np.zeros((height, width, 3), np.uint8)
    assert image_jpeg.compiled.decode_region(file, rows, columns, None, image, reduction)
    region = np.ix_(rows, columns)
    assert np.array_equal(
        image[region], simplejpeg.decode_jpeg(file, min_height=height, min_width=width)[region]
    )


@needs_decoder
@pytest.mark.parametrize("options", [{}, {"optimize": True, "restart_marker_blocks": 5}])
def test_a_changed_byte_is_declined_or_decoded_as_libjpeg_does(options):
    file, rng = encode(photograph()[:40, :56], **options), np.random.default_rng(0)
    accepted = 0
    for place, value in rng.integers((len(file), 256), size=(3000, 2)):
        changed, image = file.copy(), np.zeros((40, 56, 3), np.uint8)
        changed[place] = value
        if image_jpeg.compiled.decode_region(changed.data, range(20, 40), range(30, 56), None, image):
            assert np.array_equal(image[20:, 30:], simplejpeg.decode_jpeg(changed)[20:, 30:])
            accepted += 1
    assert 100 < accepted < 2900


@needs_decoder
@pytest.mark.parametrize(
    ("file", "shape", "sampled"),
    [
        (JPEG, (100, 150, 3), None),
        (JPEG, (99, 151, 3), None),
        (JPEG, (100, 151, 3), [5, 2]),
        (JPEG, (100, 151, 3), [-1]),
        (JPEG, (100, 151, 3), [2**32]),
        (JPEG[:700], (100, 151, 3), None),
        (b"", (100, 151, 3), None),
        (encode(photograph(), progressive=True), (100, 151, 3), None),
    ],
    ids=["narrower", "lower", "descending", "negative", "too far", "cut off", "empty", "progressive"],
)
def test_the_decoder_declines_what_does_not_fit(file, shape, sampled):
    sampled = sampled and np.array(sampled, np.intp)
    image = np.zeros(shape, np.uint8)
    assert not image_jpeg.compiled.decode_region(file, range(50), range(50), sampled, image)


@needs_decoder
@pytest.mark.parametrize(
    ("rows", "columns"),
    [(range(101), range(9)), (range(9), range(152)), (range(-1, 9), range(9)), (range(0), range(9))],
)
def test_the_decoder_refuses_a_region_outside_the_image(rows, columns):
    with pytest.raises(ValueError, match="within the image"):
        image_jpeg.compiled.decode_region(JPEG, rows, columns, None, np.zeros((100, 151, 3), np.uint8))
