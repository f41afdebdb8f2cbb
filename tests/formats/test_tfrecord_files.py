import gzip
import struct
import zlib

import google_crc32c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.errors import DataError
from loader._formats.records import tfrecord
from loader._formats.storage.data_file import LocalFile
from tests.formats.examples import write_records

COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
RECORDS = [b"first", b"", b"third" * 3]


def read_indexed(path):
    index = tfrecord.index_file(LocalFile(path))
    return [tfrecord.read_record(index, number, True) for number in range(index.num_records)]


def read_streamed(path, compression=""):
    return list(tfrecord.stream_records(LocalFile(path), compression, True))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 1, 5000, 29_120])), min_size=1))
def test_round_trip(tmp_path_factory, pieces):
    records = [piece * count for piece, count in pieces]
    path = tmp_path_factory.mktemp("records") / "file"
    assert read_indexed(write_records(path, records)) == records
    for compression, compress in COMPRESSORS.items():
        assert read_streamed(write_records(path, records, compress), compression) == records


@pytest.mark.parametrize("read", [read_indexed, read_streamed])
def test_every_flipped_bit_and_every_cut_names_its_record(tmp_path, read):
    path = tmp_path / "file"
    write_records(path, RECORDS)
    whole = path.read_bytes()
    owners = [number for number, record in enumerate(RECORDS) for _ in range(len(record) + 16)]
    for position, owner in enumerate(owners):
        path.write_bytes(
            whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :]
        )
        with pytest.raises(DataError, match=f"record {owner} of {path}.*checksum"):
            read(str(path))
        if position != owners.index(owner):
            path.write_bytes(whole[:position])
            with pytest.raises(DataError, match=f"record {owner} of {path}.*cut off"):
                read(str(path))


@pytest.mark.parametrize("read", [read_indexed, read_streamed])
@pytest.mark.parametrize(("length", "words"), [(2**63, "the limit is"), (2**30, "cut off")])
def test_an_absurd_length_with_a_good_checksum(tmp_path, read, length, words):
    crc = google_crc32c.value(struct.pack("<Q", length))
    (tmp_path / "file").write_bytes(
        struct.pack("<QI", length, ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    )
    with pytest.raises(DataError, match=words):
        read(str(tmp_path / "file"))


@pytest.mark.parametrize("actual", COMPRESSORS)
def test_the_wrong_compression_is_named(tmp_path, actual):
    path = write_records(tmp_path / "file", RECORDS, COMPRESSORS[actual])
    words = f"Pass compression_type='{actual}'" if actual else "not compressed"
    for stated in COMPRESSORS.keys() - {actual}:
        with pytest.raises(DataError, match=words):
            read_streamed(path, stated) if stated else read_indexed(path)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compressed_files_may_be_joined_but_not_cut(tmp_path, compression):
    path = tmp_path / "file"
    write_records(path, RECORDS, COMPRESSORS[compression])
    whole = path.read_bytes()
    path.write_bytes(whole * 2)
    assert read_streamed(str(path), compression) == RECORDS * 2
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match="cut off"):
            read_streamed(str(path), compression)
