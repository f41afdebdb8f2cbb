"""Rarer formats, depths and metadata."""

import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

import loader as ds
from loader import vision
from loader._core.errors import DataError
from loader._formats.images.image import decode_image
from tests.sources.image_samples import write
from tests.sources.reading import arrays
from tests.vision.support import difference, encode, photograph

RGB = np.concatenate([np.full((4, 151, 3), 255, np.uint8), photograph()[:40]])
GREY = np.ascontiguousarray(RGB[..., 0])
ORIENTATION, MAKE = 0x0112, 0x010F

Image.init()
needs_avif = pytest.mark.skipif("AVIF" not in Image.SAVE, reason="needs Pillow 11.3")


def deepened(pixels, bits, dtype):
    return (pixels / 255 * (2**bits - 1)).round().astype(dtype)


def tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def packed_tiff(pixels, bits):
    """A TIFF whose samples do not fill whole bytes."""
    samples = deepened(pixels, bits, "u2").reshape(len(pixels), -1, 1)
    digits = (samples >> np.arange(bits)[::-1] & 1).astype("u1").reshape(len(pixels), -1)
    strip, channels = np.packbits(digits, axis=1).tobytes(), pixels[0, 0].size
    tags = {
        256: 151,
        257: len(pixels),
        258: bits,
        262: 1 + (channels > 1),
        273: 98,
        277: channels,
        279: len(strip),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return struct.pack("<4sIH", b"II*\0", 8, len(tags)) + entries + bytes(4) + strip


def netpbm(header, pixels, bits):
    return header % (2**bits - 1) + deepened(pixels, bits, ">u2" if bits > 8 else "u1").tobytes()


def by_opencv(extension, samples):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if extension == ".jp2" else []
    return bytes(cv2.imencode(extension, samples[..., ::-1] if samples.ndim == 3 else samples, options)[1])


def png_with_text(text, **options):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("note", text, zip=len(text) > 100)
    return bytes(encode(RGB, "PNG", pnginfo=notes, **options))


def exif_of(orientation):
    exif = Image.Exif()
    exif[ORIENTATION], exif[MAKE] = orientation, "camera"
    return exif


PAM = b"P7\nWIDTH 151\nHEIGHT 44\nDEPTH 3\nMAXVAL %d\nTUPLTYPE RGB\nENDHDR\n"
FILES = {
    **{f"grey {bits}-bit tiff": packed_tiff(GREY, bits) for bits in (10, 12, 14)},
    "12-bit tiff": packed_tiff(RGB, 12),
    **{
        f"{name}{kind}{bits} tiff": tiff(deepened(pixels, bits - (kind == "i"), f"{kind}{bits // 8}"))
        for name, pixels in [("grey ", GREY), ("", RGB)]
        for kind in "ui"
        for bits in (8, 16, 32)
    },
    "grey tiff with white as zero": tiff(~deepened(GREY, 16, "u2"), photometric="miniswhite"),
    "planar tiff": tiff(
        deepened(RGB, 16, "u2").transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "big-endian bigtiff": tiff(RGB, bigtiff=True, byteorder=">"),
    "16-bit jpeg 2000": by_opencv(".jp2", deepened(RGB, 16, "u2")),
    "grey 16-bit jpeg 2000": by_opencv(".jp2", deepened(GREY, 16, "u2")),
    "16-bit png": by_opencv(".png", deepened(RGB, 16, "u2")),
    "grey 10-bit pgm": netpbm(b"P5 151 44 %d\n", GREY, 10),
    "10-bit ppm": netpbm(b"P6 151 44 %d\n", RGB, 10),
    "pam": netpbm(PAM, RGB, 8),
    "10-bit pam": netpbm(PAM, RGB, 10),
    "pam by opencv": by_opencv(".pam", RGB),
    "sun raster": by_opencv(".ras", RGB),
    "tga": bytes(encode(RGB, "TGA")),
    "png with a long note": png_with_text("x" * 3_000_000),
    "png with a damaged note": png_with_text("hello").replace(b"hello", b"jello"),
    "png with a large profile": bytes(encode(RGB, "PNG", icc_profile=bytes(3_000_000))),
}


@pytest.mark.parametrize("name", FILES)
def test_every_depth_and_variant_gives_the_picture(name):
    if name == "u32 tiff" and cv2.__version__ < "5":
        pytest.skip("needs OpenCV 5")
    pixels = decode_image(FILES[name] + bytes(100))
    assert difference(pixels, np.dstack([GREY] * 3) if "grey" in name else RGB).max() <= 1
    assert pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_each_is_refused_when_cut_off(name):
    with pytest.raises(DataError, match="damaged"):
        decode_image(FILES[name][: len(FILES[name]) * 3 // 4])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.sampled_from(list(FILES)), st.lists(st.tuples(st.integers(0, 250), st.integers(0, 255)), max_size=3)
)
def test_mutated_headers_give_an_image_or_a_data_error(name, changes):
    data = bytearray(FILES[name])
    for position, byte in changes:
        data[position] = byte
    try:
        pixels = decode_image(data)
    except DataError:
        return
    assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tiff(GREY.astype("i4")), "32-bit samples, but its largest is 255"),
        (tiff(RGB.astype("u2")), "16-bit samples, but its largest is 255"),
        (by_opencv(".png", GREY.astype("u2")), "all black"),
        (by_opencv(".png", RGB.astype("u2")), "all black"),
        (tiff(GREY.astype("i2") * 100 - 1000), "down to -1000"),
        (tiff(GREY.astype("f4")), "floating-point"),
        (tiff(RGB / 255), "floating-point"),
        (by_opencv(".hdr", RGB.astype("f4")), "floating-point"),
        (packed_tiff(RGB, 4), "Neither Pillow nor OpenCV decodes this TIFF, which has 4-bit"),
        (packed_tiff(RGB, 12).replace(struct.pack("<I", 151), struct.pack("<I", 10**7), 1), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_scaled_is_refused_and_not_called_damaged(data, words):
    with pytest.raises(DataError, match=words) as caught:
        decode_image(data)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 3)])
def test_a_black_image_is_black(shape):
    for data in tiff(np.zeros(shape, "u2")), by_opencv(".png", np.zeros(shape, "u2")):
        assert np.array_equal(decode_image(data), np.zeros((4, 4, 3)))


@needs_avif
def test_avif_by_every_path(tmp_path):
    data = write(tmp_path / "cat" / "1.avif", bytes(encode(RGB, "AVIF", quality=90, speed=10))).read_bytes()
    pixels = vision.Decode(min_size=8)(data)
    assert difference(pixels, RGB).mean() < 5
    dataset = ds.ImageFolderDataset(tmp_path, decode=True).map(vision.Crop((2, 2), 8), "image")
    assert np.array_equal(arrays(dataset)[0][0], pixels[2:10, 2:10])
    assert vision.RandomCropDecodeResize(8)(data).shape == (8, 8, 3)
    with pytest.raises(DataError, match="damaged"):
        decode_image(data[:-500])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", pytest.param("AVIF", marks=needs_avif)])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright_exactly_once(kind, orientation):
    data = bytes(encode(RGB, kind, exif=exif_of(orientation)))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert expected.shape == ((151, 44, 3) if orientation > 4 else (44, 151, 3))
    turning, crop = vision.Decode(apply_exif=True), vision.Crop((3, 5), 20)
    assert np.array_equal(turning(data), expected)
    assert np.array_equal(turning.fuse(crop)(data), crop(expected))
    for apply_exif in (False, True):
        image = vision.Decode(to_pil=True, apply_exif=apply_exif)(data)
        assert np.array_equal(ImageOps.exif_transpose(image), expected)
        assert kind == "TIFF" or image.getexif()[MAKE] == "camera"


def test_a_reduced_jpeg_keeps_its_orientation():
    data = encode(RGB, exif=exif_of(6))
    assert vision.Decode(min_size=22, apply_exif=True)(data).shape == (76, 22, 3)
    assert vision.Decode(to_pil=True, min_size=22)(data).getexif()[ORIENTATION] == 6


def test_to_pil_keeps_the_metadata_that_is_true_of_the_result():
    decode = vision.Decode(to_pil=True)
    assert decode(png_with_text("hello")).info["note"] == "hello"
    assert decode(png_with_text("x" * 3_000_000, exif=exif_of(6))).getexif()[ORIENTATION] == 6
    assert decode(encode(RGB, icc_profile=b"rgb")).info["icc_profile"] == b"rgb"
    assert "icc_profile" not in decode(encode(Image.fromarray(RGB).convert("CMYK"), icc_profile=b"cmyk")).info


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_exif_that_cannot_be_parsed_counts_as_upright(kind):
    data = encode(RGB, kind, exif=b"Exif\0\0not a TIFF header")
    assert np.array_equal(vision.Decode(apply_exif=True)(data), vision.Decode()(data))
