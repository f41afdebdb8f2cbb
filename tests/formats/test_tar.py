import gzip
import os
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.errors import DataError
from loader._formats.corpus import Position
from loader._formats.storage.file_version import FileChangedError
from loader._formats.tar import corpus as tar
from loader._formats.tar.corpus import TarCorpus
from tests.formats.corpora import (
    COMPRESSORS,
    entries,
    find_corpus_files,
    parts_of,
    read_all,
    read_checked,
    tar_bytes,
    written,
)

SAMPLES = [{"__key__": str(n), "jpg": bytes([n]) * 700, "cls": b"%d" % n} for n in range(6)]


def corpus_of(files):
    return TarCorpus(find_corpus_files(files))


def members_of(samples):
    return [(f"{each['__key__']}.{name}", each[name]) for each in samples for name in list(each)[1:]]


def header(name, **fields):
    made = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(made, field, value)
    return made


def test_samples_come_back_however_they_are_stored_and_cut(tmp_path):
    data = st.sampled_from([0, 1, 511, 512, 513, 1500]).map(
        lambda size: b"\0x" * (size // 2) + b"y" * (size % 2)
    )
    fields = st.dictionaries(st.sampled_from(["jpg", "seg.png", "cls"]), data, min_size=1)
    folders = st.sampled_from(["", "./", "v1.2/", "é =\n/", "long" * 30 + "/"])

    @settings(max_examples=100)
    @given(
        st.lists(st.tuples(folders, fields), min_size=1, max_size=8),
        st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]),
        st.sampled_from(list(COMPRESSORS)),
        st.sampled_from([1, 3000, 100_000]),
    )
    def run(drawn, format, codec, part_bytes):
        samples = [{"__key__": f"{folder}{n}", **each} for n, (folder, each) in enumerate(drawn)]
        path = written(tmp_path / "a", COMPRESSORS[codec](tar_bytes(members_of(samples), format)))
        with parts_of(part_bytes):
            assert read_checked(corpus_of(path)) == samples

    run()


@pytest.mark.parametrize("format", ["gnu", "posix", "ustar", "v7"])
def test_what_the_tar_program_writes(tmp_path, format):
    (tmp_path / "in").mkdir()
    strays = [("._0.jpg", b"a"), (".DS_Store", b"b"), ("README", b"c" * 2000)]
    for name, data in members_of(SAMPLES) + strays:
        (tmp_path / "in" / name.replace("jpg", "JPG")).write_bytes(data)
    subprocess.run(
        ["tar", "cf", "a.tar", "--sort=name", f"--format={format}", "in"], cwd=tmp_path, check=True
    )
    assert read_all(corpus_of(tmp_path / "a.tar")) == [
        {**each, "__key__": f"in/{each['__key__']}"} for each in SAMPLES
    ]
    assert sorted(os.listdir(tmp_path)) == ["a.tar", "in"]


def test_joined_archives_read_as_one(tmp_path):
    written(tmp_path / "a", tar_bytes(members_of(SAMPLES[:2])) + tar_bytes(members_of(SAMPLES[2:])))
    corpus = corpus_of(tmp_path / "*")
    assert (read_checked(corpus), len(corpus.sizes), len(corpus.checksums)) == (SAMPLES, 1, 1)


def test_every_cut_is_noticed_and_gives_no_partial_sample(tmp_path):
    data = tar_bytes(members_of(SAMPLES))
    for size in range(256, 6 * 2560 + 512, 256):
        with parts_of(4000):
            *rows, fault = read_checked(corpus_of(written(tmp_path / "a", data[:size])))
        assert rows == SAMPLES[: min(5, max(0, size - 512) // 2560)]
        assert fault.startswith(f"{tmp_path}/a, sample {len(rows)}: ") and "cut off" in fault


@pytest.mark.parametrize(
    ("spoil", "good", "message"),
    [
        (
            lambda data: data[:5120] + b"x" + data[5121:],
            1,
            "header before byte 5632 is damaged: bad checksum",
        ),
        (lambda data: data[:6144] + bytes(2**24 + 1024), 2, "only zeros from byte 6656"),
        (lambda data: gzip.compress(data)[:-8] + bytes(8), 5, "compressed data is cut off or damaged"),
        (lambda data: b"Not Found" * 99, 0, "not a tar archive"),
        (
            lambda data: header("x", type=b"x", size=2**32).tobuf(tarfile.GNU_FORMAT) + data,
            0,
            "limit is 1,048,576",
        ),
        (lambda data: header("x.a", size=-512).tobuf(tarfile.GNU_FORMAT) + data, 0, "negative"),
        (lambda data: header("x.a", size=2**80).tobuf(tarfile.GNU_FORMAT) + data, 0, "past the limit"),
    ],
)
def test_damage_ends_the_archive_with_one_bad_row(tmp_path, spoil, good, message):
    *rows, fault = read_all(corpus_of(written(tmp_path / "a", spoil(tar_bytes(members_of(SAMPLES))))))
    assert rows == SAMPLES[:good] and message in fault


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (("0.JPG", b"again"), "'0.jpg' repeats an extension"),
        (("0.__key__", b""), "repeats an extension"),
        ((header("0.png", type=tarfile.SYMTYPE, linkname="0.jpg"), b""), "is a link"),
        (("0.png", bytes(5000)), "past the limit of 4,000 bytes"),
    ],
)
def test_a_faulty_sample_leaves_the_others(tmp_path, monkeypatch, member, message):
    monkeypatch.setattr(tar, "LARGEST_SAMPLE", 4000)
    fault, *rows = read_checked(corpus_of(written(tmp_path / "a", tar_bytes([member, *members_of(SAMPLES)]))))
    assert message in fault and rows == SAMPLES[1:]


def test_a_plain_archive_resumes_without_reading_what_came_before(tmp_path):
    data = tar_bytes(members_of(SAMPLES))
    with parts_of(5000):
        first, second, _ = corpus_of(written(tmp_path / "a", data)).read(0, Position(), 5000)
        spoilt = corpus_of(written(tmp_path / "b", b"x" * first.end.offset + data[first.end.offset :]))
        assert entries(next(spoilt.read(0, first.end, 5000))) == entries(second) == SAMPLES[2:4]


def test_zeros_that_a_downloader_reserved_are_not_the_end(tmp_path):
    data = tar_bytes([(f"{n}.jpg", b"x" * 3000) for n in range(30)])
    *rows, fault = read_all(corpus_of(written(tmp_path / "a", data[:50_000].ljust(len(data), b"\0"))))
    assert "only zeros" in fault and all(row["jpg"] == b"x" * 3000 for row in rows)
    large_record = data.ljust(1 << 20, b"\0")
    assert len(read_all(corpus_of(written(tmp_path / "a", large_record)))) == 30


@pytest.mark.parametrize("codec", ["plain", "gzip"])
def test_an_unsorted_archive_is_refused(tmp_path, codec):
    data = tar_bytes(sorted(members_of(SAMPLES), key=lambda member: member[0][2:]))
    with pytest.raises(DataError, match="--sort=name"):
        read_all(corpus_of(written(tmp_path / "a", COMPRESSORS[codec](data))))


def test_a_change_between_parts_is_raised(tmp_path):
    path = written(tmp_path / "a", tar_bytes(members_of(SAMPLES)))
    with parts_of(1):
        next(parts := corpus_of(path).read(0, Position(), 1))
        os.truncate(path, 3000)
        with pytest.raises(FileChangedError):
            next(parts)
