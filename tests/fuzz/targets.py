"""What must hold for any bytes: rows or a `DataError`, and the same rows by every path.

Each target is a check, called with the bytes and a scratch folder, and a function that gives valid inputs.
"""

import contextlib
import gzip
import io
import json
import shutil
import zlib
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from loader._core.errors import DataError
from loader._formats.images import image_jpeg
from loader._formats.images.image import simplejpeg
from loader._formats.records import tfrecord
from loader._formats.records.example_columns import Feature, features_of, parse_frames
from loader._formats.records.mindrecord_reader import open_set, select_fields
from loader._formats.records.mindrecord_rows import RowCodec
from loader._formats.storage.data_file import LocalFile
from loader.vision import Inter
from loader.vision.resampling import resize, sampled_rows
from tests.formats.examples import (
    check_against_twin,
    example,
    field,
    floats,
    ints,
    plain_rows,
    rows_of,
    same,
    same_rows,
    strings,
)
from tests.formats.stored import FIXTURES

EXAMPLE = example(a=ints(1, 300, -2, 2**40), b=floats(0.5, 2), c=strings(b"xy", b"z"))
SCHEMA = [
    Feature("a", np.dtype("i2"), (None, 2)),
    Feature("b", np.dtype("f8"), (2,)),
    Feature("c", np.dtype(str)),
]
OPTIONAL = [Feature("a", np.dtype("i8")), Feature("c", np.dtype("u1"))]
CODEC = RowCodec(
    {name: {"type": name} for name in ["int32", "int64", "float32", "float64", "string", "bytes"]}
    | {f"{name}s": {"type": name, "shape": [-1, 2]} for name in ["int32", "int64", "float32"]}
)


def outcome(function, *arguments):
    with contextlib.suppress(DataError):
        return function(*arguments)


def rewrite(path, data):
    # Some file systems flush a file that is truncated and written again, which is slow.
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def check_example(data, scratch):
    for features, records in [(SCHEMA, [EXAMPLE, data]), (outcome(features_of, data), [data, data])]:
        if features and check_against_twin(records, features) is None:
            plain_rows(records, features)


def example_seeds():
    return [
        EXAMPLE,
        example(a=ints(*range(0, 90_000, 900), -1)),
        example(a=field(3, b"\x08\x01\x4b\x08\x03\x4c\x08\x02"), b=field(2, b"\x0d1234")),
    ]


def with_sound_headers(data):
    """No fuzzer finds a checksum, so give each length the right one."""
    data, start = bytearray(data), 0
    while start + 12 <= len(data):
        length = bytes(data[start : start + 8])
        data[start + 8 : start + 12] = tfrecord.frame(length)[-4:]
        start += int.from_bytes(length, "little") + 16
    return bytes(data)


def offsets_or_error(path):
    try:
        return tfrecord.index_file(LocalFile(path)).offsets.tolist()
    except DataError as error:
        return str(error)


def check_tfrecord(data, scratch):
    path = str(scratch / "file")
    for content in dict.fromkeys([data, with_sound_headers(data)]):
        rewrite(scratch / "file", content)
        version = LocalFile(path)
        streamed = outcome(list, tfrecord.stream_records(version, "", False))
        for compression in ("GZIP", "ZLIB"):
            outcome(list, tfrecord.stream_records(version, compression, False))
        with mock.patch.object(tfrecord, "compiled", None):
            expected = offsets_or_error(path)
        assert offsets_or_error(path) == expected
        assert isinstance(expected, str) == (streamed is None)
        if streamed:
            index = tfrecord.index_file(LocalFile(path))
            assert [tfrecord.read_record(index, n, False) for n in range(index.num_records)] == streamed
        for verify in (False, True):
            records = outcome(list, tfrecord.stream_records(version, "", verify))
            if rows := rows_of(parse_frames([content], len(streamed or [b""]), OPTIONAL, verify)):
                assert same_rows(rows, plain_rows(records, OPTIONAL))


def check_compiled_records(data, scratch):
    """Only the compiled calls, so that the sanitizer sees far more inputs than it can beside the twin."""
    if (compiled := tfrecord.compiled) is None:
        return
    content = with_sound_headers(data)
    ends = compiled.frame_ends(content, 0, len(content), 2**30)
    for block, count, framed in [(data, 1, False), (content, len(ends), True)]:
        found = compiled.parse_examples([block], count, [b"a", b"b", b"c", b""], 2**27, framed, len(data) % 2)
        for feature in (found or {}).values():
            assert feature.offsets[-1] == len(feature.values) <= len(data)
            assert len(feature.strings()) == count


def tfrecord_seeds():
    plain = b"".join(map(tfrecord.frame, [EXAMPLE, b"", b"abc"]))
    return [plain, tfrecord.frame(EXAMPLE) * 2, gzip.compress(plain, mtime=0), zlib.compress(plain)]


def check_mindrecord_row(data, scratch):
    raw, _, blob = data.partition(b"|")
    fields = list(CODEC.fields.values())
    if values := outcome(CODEC.decode, raw, blob, fields):
        raw, blob, _ = CODEC.encode(dict(zip(CODEC.fields, values, strict=True)))
        assert all(map(same, map(np.asarray, CODEC.decode(raw, blob, fields)), values))


def mindrecord_row_seeds():
    row = {"int32": 1, "int64": 2**40, "float32": 0.5, "float64": 0.1, "string": "é", "bytes": b"xy"}
    arrays = {"int32s": [1, -300, 70000, 0], "int64s": [2**40, -1], "float32s": [0.5, 2]}
    return [b"|".join(CODEC.encode(row | arrays)[:2])]


def read_mindrecord(path):
    shards = open_set(str(path))
    fields = select_fields(shards, None)
    return [list(shard.rows(range(len(shard)), fields)) for shard in shards]


def check_mindrecord_header(data, scratch):
    path = scratch / "rows.mindrecord"
    if not path.exists():
        shutil.copytree(FIXTURES, scratch, dirs_exist_ok=True)
    with path.open("r+b") as file:
        file.write(len(data).to_bytes(8, "little") + data)
    outcome(read_mindrecord, path)


def mindrecord_header_seeds():
    stored = (FIXTURES / "rows.mindrecord").read_bytes()
    return [json.dumps(json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])).encode()]


def check_mindrecord_index(data, scratch):
    """The index is larger than an input, so each three bytes are a position in it and a new value."""
    path = scratch / "rows.mindrecord"
    if not path.exists():
        shutil.copy(FIXTURES / path.name, path)
    index = bytearray((FIXTURES / "rows.mindrecord.db").read_bytes())
    for start in range(0, len(data) - 2, 3):
        index[int.from_bytes(data[start : start + 2]) % len(index)] = data[start + 2]
    rewrite(scratch / "rows.mindrecord.db", index)
    outcome(read_mindrecord, path)


def mindrecord_index_seeds():
    # SQLite fills its pages from the end.
    return [(4096 * page - 20).to_bytes(2) + b"\x01" for page in range(1, 5)]


def check_jpeg(data, scratch):
    """The first five bytes choose a crop and the side that it is resized to, and the rest is the file."""
    # An array has no spare byte at its end, in which a read past it could hide.
    file = np.frombuffer(data[5:], np.uint8).copy().data
    jpeg = image_jpeg.read_jpeg(file)
    if jpeg is None or jpeg.height * jpeg.width > 1 << 18:
        return
    top, left, side = data[0] % jpeg.height, data[1] % jpeg.width, data[4] % 40 + 1
    rows = range(top, min(top + 1 + data[2], jpeg.height))
    columns = range(left, min(left + 1 + data[3], jpeg.width))
    sampled = sampled_rows(range(side), len(rows), side, Inter.LINEAR)
    sampled = None if sampled is None else top + sampled
    if image_jpeg.compiled:
        # The sanitizer cannot see what the system's libjpeg writes.
        guarded = np.zeros((jpeg.height + 64, jpeg.width, 3), np.uint8)
        image_jpeg.compiled.decode_region(file, rows, columns, sampled, guarded[32:-32])
        assert not guarded[: 32 + top].any() and not guarded[32 + rows.stop :].any()
    image = outcome(jpeg.decode, rows, columns, 1, sampled)
    try:
        whole = simplejpeg.decode_jpeg(file)
    except ValueError:
        return  # The damage may lie below the crop.
    crop = np.s_[top : rows.stop, left : columns.stop]
    resized = resize(image[crop].copy(), (side, side), Inter.LINEAR)
    assert np.array_equal(resized, cv2.resize(whole[crop], (side, side)))


def jpeg_seeds():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 4, 3), np.uint8)).resize((37, 50))
    kinds = [("RGB", {"subsampling": kind}) for kind in range(3)]
    kinds += [("L", {}), ("RGB", {"restart_marker_blocks": 2}), ("RGB", {"progressive": True})]
    seeds = []
    for mode, options in kinds:
        picture.convert(mode).save(file := io.BytesIO(), "JPEG", **options)
        seeds.append(bytes([9, 18, 35, 12, 4]) + file.getvalue())
    return seeds


TARGETS = {
    "jpeg": (check_jpeg, jpeg_seeds),
    "example": (check_example, example_seeds),
    "tfrecord": (check_tfrecord, tfrecord_seeds),
    "compiled_records": (check_compiled_records, lambda: example_seeds() + tfrecord_seeds()),
    "mindrecord_row": (check_mindrecord_row, mindrecord_row_seeds),
    "mindrecord_header": (check_mindrecord_header, mindrecord_header_seeds),
    "mindrecord_index": (check_mindrecord_index, mindrecord_index_seeds),
}
