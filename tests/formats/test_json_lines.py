import codecs
import gzip
import json
import pickle
import tracemalloc

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from loader._formats.corpus import Position
from loader._formats.storage.file_version import FileChangedError
from loader._formats.text import json_values, line_runs
from loader._formats.text.line_corpus import JsonLinesCorpus
from tests.formats.corpora import COMPRESSORS, find_corpus_files, parts_of, read_all, read_checked, written

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["2020-01-01", "a\u2028\x85é\n"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)
OBJECTS = st.dictionaries(st.sampled_from("ab"), VALUES).map(lambda row: json.dumps(row, ensure_ascii=False))
LINES = st.lists(st.one_of(OBJECTS, OBJECTS, st.sampled_from(["", " \t", "{bad", "[1]"])), max_size=12)


def corpus_of(files, columns=None):
    return JsonLinesCorpus(find_corpus_files(files), columns)


def numbered(count):
    return b"".join(b'{"n": %d}\n' % n for n in range(count))


def test_each_line_is_what_json_gives_or_a_fault_with_its_number(tmp_path):
    @settings(max_examples=200)
    @given(
        LINES,
        st.sampled_from(["\n", "\r\n", "\r\r\n", "\n\ufeff"]),
        st.booleans(),
        st.sampled_from(["plain", "plain", "gzip", "zstd"]),
        st.sampled_from([3, 7, 20, 64, 1000]),
    )
    def run(lines, ending, is_dressed, codec, part_bytes):
        text = "\ufeff" * is_dressed + ending.join(lines) + ending * is_dressed
        assume(text)
        path = written(tmp_path / "a.jsonl", COMPRESSORS[codec](text.encode()))
        kept = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        with parts_of(part_bytes):
            corpus = corpus_of(path)
            unread = pickle.loads(pickle.dumps(corpus))
            rows = read_checked(corpus)
            places = [
                unread.describe(block, row)
                for block in range(len(corpus.sizes))
                for part in corpus.read(block, Position())
                for row in range(part.first, part.end.row)
            ]
        assert places == [f"line {number} of {path}" for number, _ in kept]
        for row, (number, line) in zip(rows, kept, strict=True):
            if line in ("{bad", "[1]"):
                assert row.startswith(f"{path}, line {number}: ")
            else:
                assert repr(row) == repr(json.loads(line))

    run()


@given(
    st.from_regex(r'-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,25})?(e-?[0-9]{1,3})?|"\\ud[89c][0-9]0"', fullmatch=True)
)
def test_the_fast_parser_gives_the_values_of_json(text):
    assert repr(json_values.loads(text.encode())) == repr(json.loads(text))


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2", "xz"])
def test_a_later_stream_that_is_damaged_is_not_the_end(tmp_path, codec):
    stream = COMPRESSORS[codec](numbered(100))
    *rows, fault = read_all(corpus_of(written(tmp_path / "a", stream + b"?" + stream[1:] + stream)))
    assert len(rows) == 100 and "damaged" in fault


def test_padded_xz_and_a_long_zstd_window(tmp_path):
    padded = (COMPRESSORS["xz"](numbered(2)) + bytes(4)) * 2
    assert len(read_all(corpus_of(written(tmp_path / "a", padded)))) == 4
    long_window = b"\x28\xb5\x2f\xfd\x00\xa8" + (9 << 3 | 1).to_bytes(3, "little") + numbered(1)
    assert read_all(corpus_of(written(tmp_path / "a", long_window))) == [{"n": 0}]


def test_columns_keep_what_a_line_has_of_them(tmp_path):
    path = written(tmp_path / "a", b'{"a": 1, "b": 2.5, "c": 3}\n{"b": 1}\n{"B": 1}\n')
    *rows, fault = read_all(corpus_of(path, ("b", "a")))
    assert repr(rows) == "[{'b': 2.5, 'a': 1}, {'b': 1}]"
    assert fault.startswith(f"{path}, line 3: It has none of the columns ['b', 'a']. Its keys are ['B'].")


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_joined_files_read_as_one_and_a_cut_loses_nothing_silently(tmp_path, codec):
    half = COMPRESSORS[codec](numbered(8000))
    expected = [{"n": n} for n in range(8000)] * 2
    assert read_all(corpus_of(written(tmp_path / "a", half * 2))) == expected
    with parts_of(50_000):
        *rows, fault = read_checked(corpus_of(written(tmp_path / "a", (half * 2)[:-5])))
    assert len(rows) > 5000 and rows == expected[: len(rows)]
    assert fault.startswith(f"{tmp_path}/a, line {len(rows) + 1}: ")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"x": {"0": 1, "1": 2}}', "holds many records"),
        ('{"a": "é"}\n'.encode("cp1252"), "line 1: It is not UTF-8 text, at byte 8"),
        (b'[{"a": 1}, {"a": 2}]', "one JSON document. Use read_json"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"a": %s}' % (b"1" * 9999), "line 1: Exceeds the limit"),
        (b"PAR1\0\n\0\n", "It is a Parquet file"),
    ],
    ids=range(6),
)
def test_a_fault_names_its_cause(tmp_path, data, message):
    (fault,) = read_checked(corpus_of(written(tmp_path / "a", data)))
    assert message in fault


@pytest.mark.parametrize("codec", ["plain", "gzip"])
def test_a_line_past_the_limit_is_one_bad_row(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(line_runs, "LONGEST_LINE", 100)
    lines = [b'{"s": "%s"}' % (b"x" * (size - 9)) for size in (100, 101, 1000, 10, 500)]
    with parts_of(32):
        rows = read_checked(corpus_of(written(tmp_path / "a", COMPRESSORS[codec](b"\n".join(lines)))))
    assert [rows[0], rows[3]] == [json.loads(lines[0]), json.loads(lines[3])] and len(rows) == 5
    for number in (2, 3, 5):
        assert f"line {number}: It is longer than the limit" in rows[number - 1]


def test_an_endless_line_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(line_runs, "LONGEST_LINE", 1 << 20)
    corpus = corpus_of(written(tmp_path / "a", gzip.compress(b"x" * 2**24, 1) * 4))
    tracemalloc.start()
    (fault,) = read_all(corpus)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "longer than the limit" in fault and peak < 2**24


@pytest.mark.parametrize("codec", ["plain", "gzip"])
def test_an_open_read_holds_little(tmp_path, codec):
    corpus = corpus_of(written(tmp_path / "a", COMPRESSORS[codec](numbered(200_000))))
    tracemalloc.start()
    sizes = [next(parts := corpus.read(0, Position(100_000), 16_384)).nbytes, next(parts).nbytes]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert all(8000 < size < 32_000 for size in sizes) and held < 1_000_000


def test_lines_are_not_counted_without_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(line_runs, "FARTHEST_COUNT", 40)
    with parts_of(6):
        assert (
            corpus_of(written(tmp_path / "a", numbered(10))).describe(3, 1).startswith("line 2 from byte 54 ")
        )
        packed = corpus_of(written(tmp_path / "b", gzip.compress(numbered(10))))
        assert packed.describe(0, 9).startswith("non-blank line 10 ")


def test_skipping_parses_nothing(tmp_path, monkeypatch):
    parsed, loads = [], json.loads
    monkeypatch.setattr(json_values, "loads", lambda line: parsed.append(line) or loads(line))
    with parts_of(100):
        (part,) = corpus_of(written(tmp_path / "a", gzip.compress(numbered(500)))).read(0, Position(499), 100)
    assert len(parsed) == len(part.rows) < 12


@pytest.mark.parametrize("codec", ["plain", "gzip"])
def test_a_change_is_raised(tmp_path, codec):
    corpus = corpus_of(path := written(tmp_path / "a", COMPRESSORS[codec](numbered(5))))
    written(path, COMPRESSORS[codec](codecs.BOM_UTF8 + numbered(5)))
    assert corpus_of(path).checksums != corpus.checksums
    with pytest.raises(FileChangedError):
        read_all(corpus)
