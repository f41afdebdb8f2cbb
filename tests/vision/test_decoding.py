import struct
import zlib

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import loader as ds
from loader import vision
from loader._core.errors import DataError, DatasetError
from loader._core.randomness import seed_direct_calls
from loader._formats.images.image import as_bytes, decode_image
from loader._formats.images.image_jpeg import read_jpeg
from tests.vision.support import WALLPAPERS, difference, encode, files_as_people_keep_them, photograph

FILES = files_as_people_keep_them()
DECODERS = [vision.Decode(), vision.RandomCropDecodeResize(8), vision.Decode().fuse(vision.Crop((0, 0), 8))]


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_becomes_the_same_upright_rgb(name):
    image, expected = decode_image(FILES[name]), photograph()
    if name.startswith("grey"):
        grey = expected[..., 0] if "16-bit" in name else Image.fromarray(expected).convert("L")
        expected = np.dstack([grey] * 3)
    lossless = "jpeg" not in name and name not in ("webp", "gif", "palette png")
    assert difference(image, expected).mean() <= (0 if lossless else 10)
    assert image.flags.writeable


@pytest.mark.parametrize(
    "wrap", [bytes, lambda data: np.array(bytes(data)), lambda data: np.array([bytes(data)])]
)
def test_bytes_in_the_forms_that_record_files_give(wrap):
    assert np.array_equal(vision.Decode()(wrap(FILES["png"])), photograph())


def test_to_pil():
    assert np.array_equal(vision.Decode(to_pil=True)(FILES["png"]).convert("RGB"), photograph())


@pytest.mark.parametrize("value", ["photo.jpg", photograph(), np.zeros(5), [1, 2]])
def test_what_is_not_a_file_is_a_type_error(value):
    with pytest.raises(TypeError, match="bytes or a 1-d uint8 array"):
        vision.Decode()(value)


@pytest.mark.parametrize("decoder", DECODERS, ids=repr)
@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_is_an_error_even_below_the_crop(name, decoder):
    with pytest.raises(DatasetError, match=r"Decode(Resize)?\] failed.*damaged"):
        decoder(FILES[name][: len(FILES[name]) * 9 // 10])


def test_a_jpeg_that_lost_its_middle_is_an_error():
    with pytest.raises(DataError, match="damaged"):
        decode_image(np.delete(FILES["jpeg"], slice(1500, 2500)))


@pytest.mark.parametrize(
    "data", [b"", b"\0\0\0\x18ftypheic" + bytes(40), b"<html>Not found</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n"]
)
def test_other_files_are_not_images(data):
    with pytest.raises(DataError, match="is not an image in a format") as caught:
        decode_image(data)
    assert "damaged" not in str(caught.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("decoder", DECODERS, ids=repr)
@pytest.mark.parametrize("side", [13_300, 60_000])
def test_the_pixel_limit_is_read_from_the_header(side, decoder):
    jpeg, png = bytearray(FILES["jpeg"]), bytearray(FILES["png"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        with pytest.raises(DatasetError, match="limit of 175,000,000 pixels"):
            decoder(bytes(data))


@pytest.mark.parametrize("name", [name for name in FILES if "jpeg" in name and "cmyk" not in name])
def test_upper_rows_are_those_of_the_whole_image(name):
    whole, jpeg = decode_image(FILES[name]), read_jpeg(as_bytes(FILES[name]))
    for reduction in (1, 2, 4, 8):
        expected = jpeg.decode(reduction=reduction).copy() if reduction > 1 else whole
        for rows in range(1, len(expected) + 1):
            jpeg.decode(reduction=reduction)[...] = 0
            assert np.array_equal(jpeg.decode(range(rows), None, reduction)[:rows], expected[:rows])


def test_what_is_not_needed_is_not_decoded(partial_decoding):
    image = read_jpeg(as_bytes(FILES["jpeg"])).decode(range(40, 60), range(70, 90))
    assert image[40:60, 70:90].any()
    image[np.s_[40:60, 64:94] if partial_decoding == "regions" else np.s_[:62]] = 0
    assert not image.any()


@st.composite
def spans(draw):
    length = draw(st.integers(1, 100))
    start = draw(st.integers(0, length - 1))
    return length, range(start, draw(st.integers(start + 1, length)))


@pytest.mark.usefixtures("partial_decoding")
@settings(derandomize=True, max_examples=300, deadline=None)
@given(spans(), spans(), st.sampled_from(["444", "422", "420", "440", "411", "grey"]), st.integers(0, 2))
def test_a_region_has_the_pixels_of_the_whole_image(down, across, sampling, restarts):
    (height, rows), (width, columns) = down, across
    noise = np.random.default_rng(0).integers(
        0, 256, (height, width, 1 if sampling == "grey" else 3), np.uint8
    )
    factors = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling.replace('grey', '444')}")
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors, cv2.IMWRITE_JPEG_RST_INTERVAL, restarts]
    data = cv2.imencode(".jpg", noise, options)[1]
    jpeg, region = read_jpeg(as_bytes(data)), np.ix_(rows, columns)
    assert np.array_equal(jpeg.decode(rows, columns)[region], decode_image(data)[region])


@pytest.mark.usefixtures("partial_decoding")
def test_a_region_of_a_jpeg_that_lost_its_middle_is_an_error():
    jpeg = read_jpeg(as_bytes(np.delete(FILES["jpeg"], slice(1500, -200))))
    with pytest.raises(DataError, match="damaged"):
        jpeg.decode(range(70, 80), range(20, 40))


@pytest.mark.usefixtures("partial_decoding")
def test_a_jpeg_without_tables_does_not_borrow_those_of_the_last():
    data = bytes(FILES["jpeg"])
    read_jpeg(as_bytes(data)).decode(range(8), range(8))
    comments_for_tables = data.replace(b"\xff\xdb", b"\xff\xfe")
    with pytest.raises(DataError, match="damaged"):
        read_jpeg(as_bytes(comments_for_tables)).decode(range(8), range(8))


@pytest.mark.parametrize("path", WALLPAPERS)
def test_real_photographs_decode_as_pillow_decodes_them(path):
    data = np.fromfile(path, np.uint8)
    with Image.open(path) as image:
        expected = np.asarray(image)
    assert np.array_equal(vision.Decode()(data), expected)
    assert np.array_equal(vision.Decode().fuse(vision.Crop((9, 9), 500))(data), expected[9:509, 9:509])


@pytest.mark.parametrize(
    ("min_size", "shape"), [(60, (100, 151)), (50, (50, 76)), (20, (25, 38)), (1, (13, 19))]
)
@pytest.mark.parametrize("name", ["jpeg", "progressive jpeg"])
def test_min_size_reduces_a_jpeg_but_not_below_it(name, min_size, shape):
    image = vision.Decode(min_size=min_size)(FILES[name])
    assert image.shape == (*shape, 3)
    assert np.abs(image.mean(axis=(0, 1)) - photograph().mean(axis=(0, 1))).max() < 4


def test_reduced_scale_shows_the_same_crop():
    data = encode(Image.fromarray(photograph()).resize((1200, 800)), quality=95)
    results = []
    for reduced in (False, True):
        seed_direct_calls(0)
        operation = vision.RandomCropDecodeResize(64, interpolation=vision.Inter.AREA, reduced_scale=reduced)
        results.append([operation(data) for _ in range(8)])
    assert 0 < difference(*results).mean() < 8


@pytest.mark.usefixtures("partial_decoding")
@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from(["jpeg", "progressive jpeg", "jpeg with restarts", "png", "webp", "gif"]),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=3),
    st.none() | st.integers(0, 2000),
)
def test_mutated_files_give_an_image_or_a_data_error(name, changes, length):
    data = FILES[name].copy()
    for position, byte in changes:
        data[position] = byte
    try:
        assert vision.RandomCropDecodeResize(8)(data[:length]).shape == (8, 8, 3)
    except DatasetError as error:
        assert isinstance(error.__cause__, DataError)


def test_the_image_column_of_hugging_face(tmp_path):
    file = encode(photograph())
    file.tofile(tmp_path / "b.jpg")
    images = [{"bytes": file.tobytes(), "path": "a.jpg"}, {"bytes": None, "path": str(tmp_path / "b.jpg")}]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    for steps in (
        [vision.Decode()],
        [vision.Decode(), vision.Resize(20)],
        [vision.RandomCropDecodeResize(9, (2, 2))],
    ):
        expected = ds.transforms.Compose(steps)(file)
        found = [row["image"] for row in ds.read_parquet(tmp_path / "a.parquet").map(steps, "image")]
        assert np.array_equal(found, [expected] * 2)
    with pytest.raises(RuntimeError, match=r"no bytes, and its path 'gone\.jpg'"):
        vision.Decode()({"bytes": None, "path": "gone.jpg"})
