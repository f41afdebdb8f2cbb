"""The `read_*` functions, as users call them."""

import csv
import io
import itertools
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import loader as ds
from loader._formats.parquet.arrow_corpus import ArrowCorpus
from loader._formats.text.csv_corpus import CsvCorpus
from loader._formats.text.csv_syntax import Dialect
from loader._formats.text.delimited import CsvScanner
from loader._formats.text.json_documents import JsonCorpus
from loader._formats.text.line_corpus import TextCorpus
from tests.formats.corpora import COMPRESSORS, find_corpus_files, parts_of, read_checked, written

ROWS = [{"n": n, "text": f"Köln {n}"} for n in range(60)]


def rows_of(data):
    return list(data.iterator(1, num_workers=0))


def as_csv(rows):
    csv.writer(stream := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
    return stream.getvalue()


def as_arrow(rows, new=pa.ipc.new_stream):
    table = pa.Table.from_pylist(rows)
    with new(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 7)
    return stream.getvalue()


TEXTS = {
    "csv": as_csv,
    "json": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "jsonl": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "text": lambda rows: "".join(row["text"] + "\n" for row in rows),
}


def expected_of(kind):
    return [{"text": row["text"]} for row in ROWS] if kind == "text" else ROWS


@pytest.mark.parametrize("kind", ["csv", "json", "text", "arrow"])
def test_a_folder_shuffles_shards_and_resumes(tmp_path, kind):
    for number, compress in enumerate(COMPRESSORS.values()):
        rows = ROWS[12 * number :][:12]
        written(
            tmp_path / str(number),
            compress(as_arrow(rows) if kind == "arrow" else TEXTS[kind](rows).encode()),
        )
    data = getattr(ds, f"read_{kind}")(tmp_path)
    assert rows_of(data) == expected_of(kind)
    shards = [data.shuffle(seed=1).shard(2, rank, even=None) for rank in range(2)]
    with shards[0].iterator(1, num_workers=2) as first, shards[0].iterator(1, num_workers=0) as second:
        rows = list(itertools.islice(first, 9))
        second.load_state_dict(first.state_dict())
        rows += [*second, *rows_of(shards[1])]
    assert rows != expected_of(kind) and sorted(map(repr, rows)) == sorted(map(repr, expected_of(kind)))


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_text_as_windows_and_spreadsheets_save_it(tmp_path, kind, encoding, ending):
    text = TEXTS[kind](ROWS).replace("\r\n", "\n").replace("\n", ending)
    path = written(tmp_path / "a", text.encode(encoding))
    assert rows_of(getattr(ds, f"read_{kind}")(path)) == expected_of(kind)


def test_every_format_gives_its_rows_however_they_are_cut(tmp_path):
    texts = st.text(' ab,"é', max_size=5)

    @settings(max_examples=40)
    @given(
        st.lists(texts, min_size=1, max_size=9), st.sampled_from(["plain", "zstd"]), st.sampled_from([4, 40])
    )
    def run(drawn, codec, part_bytes):
        def files(data):
            return find_corpus_files(written(tmp_path / "a", COMPRESSORS[codec](data)))

        rows = [{"n": n, "text": f"{text}\n{text}"} for n, text in enumerate(drawn)]
        lines = "".join(f"{text}\n" for text in drawn).encode("cp1252")
        scanner = CsvScanner(Dialect(",", '"'), None, None, False)
        with parts_of(part_bytes):
            assert read_checked(CsvCorpus(files(as_csv(rows).encode()), None, scanner, "utf-8", {})) == rows
            assert read_checked(JsonCorpus(files(json.dumps(rows).encode()), None, None)) == rows
            assert read_checked(ArrowCorpus(files(as_arrow(rows)), None)) == rows
            for data, encoding in [(lines, "cp1252"), (lines.decode("cp1252").encode(), "utf-8")]:
                assert read_checked(TextCorpus(files(data), encoding, True)) == [
                    {"text": each} for each in drawn
                ]

    run()


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl", "text", "arrow"])
def test_mutated_input_gives_rows_or_a_dataset_error(tmp_path, kind):
    sound = as_arrow(ROWS[:9]) if kind == "arrow" else TEXTS[kind](ROWS[:9]).encode()

    @settings(max_examples=40)
    @example(221, b"\x01", "plain")  # in Arrow, a batch of terabytes
    @given(
        st.integers(0, len(sound) - 1), st.binary(min_size=1, max_size=2), st.sampled_from(["plain", "zstd"])
    )
    def run(place, noise, codec):
        path = written(
            tmp_path / "a", COMPRESSORS[codec](sound[:place] + noise + sound[place + len(noise) :])
        )
        try:
            assert all(type(row) is dict for row in rows_of(getattr(ds, f"read_{kind}")(path)))
        except ds.DatasetError as error:
            assert str(path) in str(error)

    run()


def test_the_types_of_csv_columns_fit_all_their_values(tmp_path):
    text = "n\tx\tzip\tword\n" + "1\t2\t10115\tNA\n" * 5000 + "\t0.5\t01067\tb\n"
    path = written(tmp_path / "a.tsv", text.encode())
    first, *_, last = rows_of(data := ds.read_csv(path))
    assert repr(first) == repr({"n": 1, "x": 2.0, "zip": "10115", "word": "NA"}) and len(data) == 5001
    assert last == {"n": None, "x": 0.5, "zip": "01067", "word": "b"}
    assert rows_of(ds.read_csv(path, "x", types={"x": np.float32}).batch(9))[0]["x"].dtype == np.float32
    with pytest.raises(ds.DatasetError, match=r"a\.tsv, line 5002"):
        rows_of(ds.read_csv(path, types={"x": int}))


def test_records_under_a_key_and_by_column(tmp_path):
    path = written(tmp_path / "a.json", json.dumps({"version": 1, "data": ROWS}).encode())
    assert rows_of(ds.read_json(path, key="data")) == ROWS
    for read, cure in [(ds.read_json, r"key= one of \['data'\]"), (ds.read_jsonl, "use read_json")]:
        with pytest.raises(ds.DatasetError, match=cure):
            rows_of(read(path))
    assert rows_of(ds.read_json(written(path, pd.DataFrame(ROWS).to_json().encode()))) == ROWS


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl"])
def test_a_column_that_no_row_has_is_an_error(tmp_path, kind):
    with pytest.raises(ds.DatasetError, match="column 'label'"):
        getattr(ds, f"read_{kind}")(written(tmp_path / "a", TEXTS[kind](ROWS).encode()), ["text", "label"])


def test_arrow_files_and_a_stream_that_is_cut_between_batches(tmp_path):
    path = written(tmp_path / "a", as_arrow(ROWS, pa.ipc.new_file))
    assert rows_of(ds.read_arrow(path, "n")) == [{"n": n} for n in range(60)]
    with pytest.raises(ds.DatasetError, match="cut off"):
        rows_of(ds.read_arrow(written(path, as_arrow(ROWS)[:-8])))


@pytest.mark.parametrize(
    "read", [ds.read_parquet, ds.read_jsonl, ds.read_tar, ds.read_text, ds.read_csv, ds.TextFileDataset]
)
def test_another_format_is_named(tmp_path, read):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("a", "b")
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for cure, data in {
        "git lfs pull": pointer,
        "read_arrow": as_arrow(ROWS),
        "Unpack": archive.getvalue(),
    }.items():
        with pytest.raises(ds.DatasetError, match=cure):
            rows_of(read(written(tmp_path / "a", data)))


@pytest.mark.parametrize("read", [ds.read_text, ds.read_csv, ds.TextFileDataset, ds.CSVDataset])
def test_a_hole_that_a_downloader_left_in_text_is_an_error(tmp_path, read):
    with pytest.raises(ds.DatasetError, match=r"line 2.*download"):
        rows_of(read(written(tmp_path / "a", b"text\nbegun" + bytes(4096) + b"ended\n")))


def test_the_dataset_classes_take_compressed_files_and_folders(tmp_path):
    for name, compress in COMPRESSORS.items():
        written(tmp_path / name, compress(as_csv(ROWS).encode()))
    assert (len(ds.CSVDataset(tmp_path)), len(ds.TextFileDataset(f"{tmp_path}/{{xz,gzip}}"))) == (300, 122)


def test_partition_columns_are_in_the_rows(tmp_path):
    rows = [{"text": "a", "lang": "d/e", "year": 2020}, {"text": "b", "lang": None, "year": 2021}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), folder := tmp_path / "lr=0.1", ["lang", "year"])
    assert rows_of(ds.read_parquet(folder)) == rows[::-1]
    assert rows_of(ds.read_parquet(f"{folder}/**/*.parquet", "year")) == [{"year": 2021}, {"year": 2020}]


def test_the_schema_decides_the_types_of_a_batch(tmp_path):
    images = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(images.transpose(0, 1, 3, 2))
    columns = {
        "x": pa.array([0.5, 1], pa.float32()),
        "xs": pa.array([[0.5], [1, 2]], pa.list_(pa.float32())),
        "hash": pa.array([2**64 - 1, 5], pa.uint64()),
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        "turned": turned,
    }
    pq.write_table(pa.table(columns), tmp_path / "a")
    (batch,) = rows_of(ds.read_parquet(tmp_path).padded_batch(2))
    assert [str(each.dtype) for each in batch.values()] == ["float32", "float32", "uint64", "uint8", "uint8"]
    assert batch["hash"].tolist() == [2**64 - 1, 5] and batch["image"].tolist() == images.tolist()
    assert batch["turned"].tolist() == images.transpose(0, 1, 3, 2).tolist()


def test_shards_from_pandas_merge(tmp_path):
    pd.DataFrame({"stars": [1]}).to_parquet(tmp_path / "0")
    pd.DataFrame({"stars": [2, 3, 4]}, index=[0, 1, 7]).to_parquet(tmp_path / "1")
    pd.DataFrame({"stars": [5, None]}).to_parquet(tmp_path / "2")
    assert repr(rows_of(ds.read_parquet(tmp_path))) == repr(
        [{"stars": n} for n in [1.0, 2.0, 3.0, 4.0, 5.0, None]]
    )


def test_peek_gives_schema_size_and_first_rows(tmp_path):
    look = ds.read_csv(written(tmp_path / "a", as_csv(ROWS).encode())).peek(2)
    assert (look.schema, look.num_rows, look.num_files) == ({"n": "int", "text": "str"}, 60, 1)
    assert (
        look.rows == ROWS[:2] and look.estimated_bytes > 0 and repr(look).startswith("60 rows, from 1 file")
    )
