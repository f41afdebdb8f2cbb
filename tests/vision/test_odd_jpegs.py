"""A harmless oddity changes no pixel of a JPEG, and hides no loss."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loader import vision
from loader._core.errors import DataError, DatasetError
from loader._formats.images.image import decode_image
from tests.vision.support import encode, photograph

PHOTO = Image.fromarray(photograph())
END = b"\xff\xd9"
KINDS = {
    "baseline": bytes(encode(PHOTO)),
    "grey": bytes(encode(PHOTO.convert("L"), restart_marker_blocks=7)),
    "progressive": bytes(encode(PHOTO, progressive=True)),
    "restarts": bytes(encode(PHOTO, restart_marker_blocks=3)),
    "progressive with restarts": bytes(encode(PHOTO, progressive=True, restart_marker_rows=1)),
    "cmyk": bytes(encode(PHOTO.convert("CMYK"))),
}
ODDITIES = {
    "none": lambda data: data,
    "stray bytes in the header": lambda data: data.replace(b"\xff\xda", b"\0\0\xff\xda", 1),
    "a later JFIF version": lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
    "zeros for the scan's parameters": lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
    "padded runs": lambda data: re.sub(rb"(?=\xff[\xd0-\xd7\xc4])", b"\1" * 12, data, count=6),
    "a broken profile": lambda data: data[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + data[2:],
    "padding before the end": lambda data: data[:-2] + b"\1" * 20 + END,
    "padding after the end": lambda data: data + bytes(500),
    "no end": lambda data: data[:-2],
    "zeros for the end": lambda data: data[:-2] + bytes(50_000),
    "spaces for the end": lambda data: data[:-2] + b" " * 50_000,
}
LOW_CROP = vision.Crop((80, 0), (10, 151))
DECODERS = [
    vision.Decode(),
    vision.Decode(to_pil=True),
    vision.Decode(min_size=50),
    vision.Decode().fuse(LOW_CROP),
    vision.Decode().fuse(vision.Resize(50)),
    vision.RandomCropDecodeResize(8, (1, 1), (1.51, 1.51)),
]
pytestmark = pytest.mark.usefixtures("partial_decoding")


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_changes_no_pixel(oddity):
    for data in KINDS.values():
        odd, expected = ODDITIES[oddity](data), decode_image(data)
        assert np.array_equal(vision.Decode()(odd), expected)
        assert np.array_equal(vision.Decode().fuse(LOW_CROP)(odd), LOW_CROP(expected))
        assert vision.Decode(min_size=50)(odd).shape in [(50, 76, 3), (100, 151, 3)]


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_hides_no_lost_half(oddity):
    for data in KINDS.values():
        for decoder in DECODERS:
            with pytest.raises(DatasetError, match="damaged"):
                decoder(ODDITIES[oddity](data[: len(data) // 2] + END))


@pytest.mark.parametrize("lost", [1, 8])
def test_padding_hides_no_lost_restart_intervals(lost):
    data = ODDITIES["padded runs"](KINDS["restarts"])
    markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", data)]
    for decoder in DECODERS:
        with pytest.raises(DatasetError, match="damaged"):
            decoder(data[: markers[9]] + data[markers[9 + lost] :])


def test_a_progressive_file_that_is_cut_between_scans():
    data = KINDS["progressive"]
    with pytest.raises(DataError, match="ends early"):
        decode_image(data[: data.rindex(b"\xff\xc4")] + bytes(100))


@settings(max_examples=200)
@given(st.sampled_from(list(KINDS)), st.sampled_from(list(ODDITIES)), st.floats(0, 1))
def test_a_file_that_is_cut_anywhere_is_refused_or_whole(kind, oddity, share):
    data = KINDS[kind]
    cut = ODDITIES[oddity](data[: 2 + int(share * (len(data) - 4))] + END)
    try:
        pixels = decode_image(cut)
    except DataError as error:
        assert "damaged" in str(error)
    else:
        # Padding may stand in for the last bytes, and a progressive file may end after any scan.
        if not ("progressive" in kind and cut.count(b"\xff\xda") < data.count(b"\xff\xda") and END in cut):
            assert np.array_equal(pixels[:80], decode_image(data)[:80])


def test_twelve_bits_are_no_damage():
    with pytest.raises(DataError, match=r"^The JPEG has 12-bit samples"):
        decode_image(KINDS["baseline"].replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"))
