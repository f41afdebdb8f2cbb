import datetime
import decimal
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.ragged import Lists
from loader._formats.corpus import PART_BYTES, Position
from loader._formats.parquet.corpus import ParquetCorpus
from loader._formats.storage.file_version import FileChangedError
from tests.formats.corpora import find_corpus_files, parts_of, read_all, read_checked, written


def corpus_of(files, columns=None):
    return ParquetCorpus(find_corpus_files(files), columns)


def save(path, columns, **options):
    path.unlink(missing_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def nullable(values):
    return st.one_of(values, values, values, st.none())


SMALL = st.integers(0, 127)
TYPES = [
    (pa.int8(), st.integers(-128, 127)),
    (pa.uint32(), st.integers(0, 2**32 - 1)),
    (pa.uint64(), st.sampled_from([0, 2**63 - 1, 2**63, 2**64 - 1])),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), st.floats()),
    (pa.bool_(), st.booleans()),
    (pa.string(), st.text(max_size=4)),
    (pa.large_binary(), st.binary(max_size=4)),
    (pa.dictionary(pa.int32(), pa.string()), st.sampled_from(["a", "b"])),
    (pa.timestamp("us"), st.datetimes()),
    (pa.decimal128(5, 0), SMALL.map(decimal.Decimal)),
    (pa.list_(pa.uint16()), st.lists(SMALL, max_size=3)),
    (pa.large_list(pa.int64()), st.lists(nullable(SMALL), max_size=3)),
    (pa.list_(pa.float32()), st.lists(st.floats(width=32), max_size=3)),
    (
        pa.list_(pa.list_(pa.float32())),
        st.lists(nullable(st.lists(nullable(st.just(0.5)), max_size=2)), max_size=2),
    ),
    (pa.struct({"a": pa.float32()}), st.fixed_dictionaries({"a": nullable(st.just(0.5))})),
    (pa.list_(pa.bool_()), st.lists(st.booleans(), max_size=3)),
    (pa.list_(pa.list_(pa.int8())), st.lists(st.lists(SMALL, max_size=2), max_size=2)),
    (
        pa.struct({"a": pa.int8(), "b": pa.string()}),
        st.fixed_dictionaries({"a": nullable(SMALL), "b": st.just("x")}),
    ),
]


@st.composite
def tables(draw):
    count, kinds = draw(st.integers(0, 20)), draw(st.lists(st.sampled_from(TYPES), min_size=1, max_size=3))
    return {
        f"c{number}": pa.array(draw(st.lists(nullable(values), min_size=count, max_size=count)), kind)
        for number, (kind, values) in enumerate(kinds)
    }


def in_python_types(value):
    if isinstance(value, dict):
        return {key: in_python_types(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(in_python_types, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def test_rows_are_pyarrows_in_value_however_they_are_cut(tmp_path):
    @settings(max_examples=150)
    @given(tables(), st.integers(1, 20), st.sampled_from([8, 100, 10_000]))
    def run(columns, group_rows, part_bytes):
        path = save(tmp_path / "a", columns, row_group_size=group_rows)
        with parts_of(part_bytes):
            rows = in_python_types(read_checked(corpus_of(path)))
            assert repr(rows) == repr(pq.ParquetFile(path).read().to_pylist())

    run()


def test_numbers_stay_in_arrays(tmp_path):
    columns = {
        "ids": pa.array([[1, 2], []], pa.list_(pa.uint16())),
        "label": pa.array([1, 2], pa.int8()),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
    }
    (part,) = corpus_of(save(tmp_path / "a", columns)).read(0, Position())
    ids, label, vector = part.rows.fields.values()
    assert isinstance(ids, Lists) and ids.flat.dtype == np.uint16
    assert (label.dtype, vector.dtype, vector.tolist()) == (np.int64, np.float32, [[1, 2], [3, 4]])
    assert part.rows.take(np.array([1, 0])).rows()[1]["ids"] == [1, 2]


def test_a_fixed_size_list_is_an_array_whatever_its_neighbours(tmp_path):
    vectors = pa.array([[1, 2], [3, None], [5, 6]], pa.list_(pa.int8(), 2))
    rows = [row["v"] for row in read_all(corpus_of(save(tmp_path / "a", {"v": vectors})))]
    assert repr(rows) == repr([np.int8([1, 2]), [3, None], np.int8([5, 6])])


def test_columns_come_in_the_order_asked_and_a_dot_is_part_of_a_name(tmp_path):
    path = save(tmp_path / "a", {"a": [{"b": 1, "c": 2}], "a.b": [3], "z": [4]})
    assert repr(read_all(corpus_of(path, ("z", "a.b")))) == "[{'z': 4, 'a.b': 3}]"
    assert read_all(corpus_of(path, ("a",))) == [{"a": {"b": 1, "c": 2}}]


def test_files_whose_values_are_alike_agree(tmp_path):
    save(tmp_path / "a", {"n": pa.array([1], pa.int8()), "s": ["x"], "l": [[1]]})
    save(tmp_path / "b", {"s": pa.array(["y"], pa.large_string()), "l": [[]], "n": [2]})
    save(tmp_path / "c", {"n": [3], "s": [None], "l": pa.array([[2]], pa.large_list(pa.int16()))})
    save(tmp_path / "d", {"other": pa.array([], pa.int8())})
    corpus = corpus_of(tmp_path / "*")
    assert (corpus.faults, corpus.row_counts.tolist()) == ([], [1, 1, 1])
    assert [tuple(row.values()) for row in read_all(corpus)] == [(1, "x", [1]), (2, "y", []), (3, None, [2])]


@pytest.mark.parametrize(
    ("spoil", "columns", "message"),
    [
        (lambda path: written(path, path.read_bytes()[:-9]), None, "no Parquet footer"),
        (lambda path: written(path, b"PAR1" + b"\xff" * 20 + b"\x10\0\0\0PAR1"), None, "footer is damaged"),
        (lambda path: save(path, {"n": ["1"]}), None, "column 'n' is string, not int64"),
        (lambda path: save(path, {"n": [1], "m": [1]}), None, "also has the column 'm'"),
        (lambda path: save(path, {"m": [1]}), ("n",), "no column 'n'. Its columns are ['m']"),
    ],
)
def test_a_faulty_file_is_one_bad_row(tmp_path, spoil, columns, message):
    for name in "abc":
        save(tmp_path / name, {"n": [1, 2]})
    spoil(tmp_path / "a")
    corpus = corpus_of(tmp_path / "*", columns)
    fault, *rows = read_checked(corpus)
    assert [fault] == list(map(str, corpus.faults))
    assert fault.startswith(f"{tmp_path}/a: ") and message in fault
    assert rows == [{"n": 1}, {"n": 2}] * 2


def test_damage_hides_only_the_rest_of_its_row_group(tmp_path):
    options = {
        "write_page_checksum": True,
        "use_dictionary": False,
        "data_page_size": 1,
        "write_batch_size": 50,
    }
    path = save(tmp_path / "a", {"n": np.arange(1000)}, row_group_size=500, compression=None, **options)
    data = bytearray(path.read_bytes())
    data[data.index(np.int64([320, 321]).tobytes())] ^= 1
    with parts_of(800):
        rows = read_checked(corpus_of(written(path, data)))
    first = next(n for n, row in enumerate(rows) if isinstance(row, str))
    assert first <= 300  # the start of the batch that holds the damaged page
    assert rows[:first] + rows[500:] == [{"n": n} for n in [*range(first), *range(500, 1000)]]
    message = f"{path}, rows {first} to 499: The row group is damaged"
    assert all(row.startswith(message) for row in rows[first:500])


def test_a_value_that_python_cannot_hold_is_one_bad_row(tmp_path):
    text = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    times = pa.array([0, 0, 2**50], pa.timestamp("ms"))
    path = save(tmp_path / "a", {"text": text, "time": times}, row_group_size=2)
    good, *bad = read_checked(corpus := corpus_of(path))
    assert good == {"text": "a", "time": datetime.datetime(1970, 1, 1)}
    assert [message.partition(":")[0] for message in bad] == [f"{path}, row 1", f"{path}, row 2"]
    assert corpus.describe(1, 0) == f"row 2 of {path}"


def test_a_large_row_group_is_never_held_whole(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 2**62, 4_000_000)
    corpus = corpus_of(
        save(tmp_path / "a", {"n": numbers}, row_group_size=len(numbers), use_dictionary=False)
    )
    before, most, total = pa.total_allocated_bytes(), 0, 0
    tracemalloc.start()
    for part in corpus.read(0, Position()):
        most = max(most, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
        total += len(part.rows)
    tracemalloc.stop()
    assert total == len(numbers) and most < 6 * PART_BYTES


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("part_bytes", [1 << 14, 1 << 21])
def test_parts_of_repeated_text_have_the_size_asked_for(tmp_path, store_schema, part_bytes):
    prompts = pa.DictionaryArray.from_arrays(np.int32([0] * 2000 + [1] * 3000), ["", "long" * 1000])
    corpus = corpus_of(save(tmp_path / "a", {"prompt": prompts}, store_schema=store_schema))
    parts = list(corpus.read(0, Position(), part_bytes))
    assert all(part.rows.nbytes <= part.nbytes <= 2 * part_bytes for part in parts)
    assert len(parts) < 2 * 12_000_000 / part_bytes
    with parts_of(part_bytes):
        assert [row["prompt"] for row in read_checked(corpus)] == prompts.to_pylist()


def test_a_copy_has_the_same_checksum_and_a_change_is_noticed(tmp_path):
    path = save(tmp_path / "a", {"n": [1, 2]})
    corpus = corpus_of([path, shutil.copy(path, tmp_path / "b"), save(tmp_path / "c", {"n": [1, 3]})])
    assert corpus.checksums[0] == corpus.checksums[1] != corpus.checksums[2]
    read_all(corpus)
    os.replace(tmp_path / "c", path)
    for block in (0, 2):
        with pytest.raises(FileChangedError):
            next(corpus.read(block, Position()))


def test_reading_starts_no_thread_and_imports_no_pandas(tmp_path):
    path = save(tmp_path / "a", {"ids": [[1, 2]] * 99, "text": ["a"] * 99, "n": range(99)})
    script = f"""
import os, sys
from loader._formats.corpus import Position
from loader._formats.storage.data_file import LocalFile
from loader._formats.parquet.corpus import ParquetCorpus
corpus = ParquetCorpus([LocalFile({str(path)!r})], None)
before = os.listdir("/proc/self/task")
assert len(next(corpus.read(0, Position())).rows) == 99
assert os.listdir("/proc/self/task") == before and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
