import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader import config
from loader.errors import DatasetError
from loader.formats import text
from loader.samplers import Shuffle
from loader.sources.text_files import CSVDataset, TextFileDataset
from tests.processes import first_column
from tests.sources.reading import arrays, values

IN_ORDER = {"shuffle": False, "num_parallel_workers": 1}
CLEAN = 'id,score,note\n1,0.5,café\n2,-1.5,"two\nlines, ""quoted"""\n3,2e3,\n'
ROWS = [[1, 0.5, "café"], [2, -1.5, 'two\nlines, "quoted"'], [3, 2000.0, ""]]
PROPERTY = settings(derandomize=True, max_examples=100, deadline=None)


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def table(folder, content, **options):
    return CSVDataset(save(folder / "table.csv", content), **{**IN_ORDER, **options})


def lines(folder, content, **options):
    return first_column(TextFileDataset(save(folder / "lines.txt", content), **IN_ORDER, **options))


@pytest.fixture
def pattern(tmp_path):
    for name, count in (("b", 20), ("a", 30), ("empty", 0), ("c", 11)):
        save(tmp_path / f"{name}.txt", "".join(f"{name}{n:02}\n" for n in range(count)))
    return tmp_path / "*.txt"


def test_types_rows_and_batches(tmp_path):
    dataset = table(tmp_path, CLEAN, column_defaults=[0, 0.0], num_parallel_workers=2)
    assert dataset.get_col_names() == ["id", "score", "note"]
    assert [column.dtype for column in arrays(dataset)[0]] == [np.int32, np.float32, "U4"]
    assert dataset.output_types() == [np.int32, np.float32, str]
    assert values(dataset) == ROWS
    by_column = [list(map(list, zip(*ROWS, strict=True)))]
    assert values(dataset.batch(3)) == values(dataset.map(lambda value: value).batch(3)) == by_column
    assert values(table(tmp_path, CLEAN))[0] == ["1", "0.5", "café"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n", "\r").replace("two\r", "two\n"), {}),
        (CLEAN[:-1], {}),
        ("\n,,\n" + CLEAN.replace("é\n", "é\n\n , ,\n  \n") + ",,\n,\n\n", {}),
        (CLEAN.replace("id,score,note", '"id", score ,note'), {}),
        (CLEAN.replace("1,0.5", "1.0, .5 "), {}),
        ('id,score,note,,\n1,0.5,café,,\n2,-1.5,"two\nlines, ""quoted""",,\n3,2e3,,,\n', {}),
        (CLEAN.replace(",", ";").replace("s; ", "s, "), {"field_delim": ";"}),
        ('Report "2\n\n' + CLEAN, {"skip_rows": 1}),
        (CLEAN, {"skip_rows": 1, "column_names": ["id", "score", "note"]}),
        (CLEAN.partition("\n")[2], {"column_names": ["id", "score", "note"]}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("gb18030"), {"encoding": "GB18030"}),
        (CLEAN.encode(), {"encoding": "utf-8-sig"}),
        (CLEAN.replace("\n", "\r\n").encode("utf-16"), {"encoding": "utf-16"}),
        (("\ufeff" + CLEAN).encode("utf-16-be"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-32"), {"encoding": "utf-32"}),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content, options):
    dataset = table(tmp_path, content, column_defaults=[0, 0.0, ""], **options)
    assert dataset.get_col_names() == ["id", "score", "note"]
    assert values(dataset) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "line", "advice"),
    [
        ("a;b\n1;2\n", {}, 1, "field_delim=';'"),
        ('"a"\t"b"\n1\t2\n', {}, 1, r"field_delim='\\t'"),
        ("1|2\n", {"column_names": ["a", "b"]}, 1, r"field_delim='\|'"),
        ("Sales\n\na,b\n1,2\n", {}, 3, "skip_rows=2"),
        ("# Sales\n# 2024\na,b\n1,2\n", {}, 3, "skip_rows=2"),
        ("Sales\n1,2\n", {"column_names": ["a", "b"]}, 1, "skip_rows=1"),
        ("Sales,,\na,b,c\n1,2,3\n", {}, 2, "skip_rows=1"),
        ("Sales,,2024\na,b,c\n", {}, 1, "Column 2 .* no name.*skip_rows=1"),
        ("a,a\n1,2\n", {}, 1, "'a' 2 times.*column_names"),
        ("A,b\n1,2\n", {"column_names": ["a", "b"]}, 1, "skip_rows=1"),
        ("a,b\n1,2\n\ufeffa,b\n", {}, 3, "repeats the header"),
        ('a,b\n"1\n",2\n3\n', {}, 4, "1 fields, but the header in line 1 has 2"),
        ("a,b\n1,2\n3,4,\n", {}, 3, "3 fields"),
        ('a,b\n1,2\n"3,4\n5,6\n', {}, 3, "not valid CSV"),
        (CLEAN.encode("cp1252"), {}, 2, "encoding="),
        (CLEAN.encode("utf-16"), {}, 1, "encoding="),
        ("a,b\n".encode("utf-16-le"), {}, 1, "encoding="),
        (CLEAN.encode("utf-16")[:-1], {"encoding": "utf-16"}, 5, "encoding="),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_argument(tmp_path, content, options, line, advice):
    with pytest.raises(DatasetError, match=rf"table\.csv, line {line}: .*{advice}"):
        table(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("field", "default"),
    [("1.5", 0), ("1.000", 0), ("", 0), ("2147483648", 0), ("9" * 30, 0), ('"1,5"', 0.0), ("1e50", 0.0)],
)
def test_a_field_that_is_no_such_number(tmp_path, field, default):
    dataset = table(tmp_path, f"a,b\nx,1\n\ny,{field}\n", column_defaults=["", default])
    with pytest.raises(
        DatasetError, match=r"(?s)column 'b' holds.*column_defaults.*table\.csv, line 4"
    ) as caught:
        arrays(dataset.batch(2))
    assert field.strip('"') in str(caught.value)
    config.set_error_samples_mode(config.ErrorSamplesMode.SKIP)
    assert values(dataset.batch(2)) == [[["x"], [1]]]


def test_several_tables_need_one_header(tmp_path):
    paths = [
        save(tmp_path / f"{n}.csv", content)
        for n, content in enumerate(["a,b\n1,2", "", "a,b\n3,4", "b,a\n"])
    ]
    assert values(CSVDataset(paths[2::-1], **IN_ORDER)) == [["1", "2"], ["3", "4"]]
    with pytest.raises(DatasetError, match=r"3\.csv, line 1: The header \['b', 'a'\] differs"):
        CSVDataset(paths)


def test_the_unnamed_index_of_pandas_and_a_long_field(tmp_path):
    dataset = table(tmp_path, f",text\n0,{'x' * 200_000}\n")
    assert dataset.get_col_names() == ["", "text"]
    assert first_column(dataset.project("text")) == ["x" * 200_000]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"field_delim": ";;"}, ValueError),
        ({"field_delim": '"'}, ValueError),
        ({"column_defaults": [None]}, TypeError),
        ({"column_defaults": [0] * 4}, RuntimeError),
        ({"column_names": [1]}, TypeError),
        ({"encoding": "ansi-ish"}, ValueError),
        ({"encoding": "hex"}, ValueError),
        ({"skip_rows": -1}, ValueError),
        ({"shuffle": "files"}, TypeError),
    ],
)
def test_bad_arguments(tmp_path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        table(tmp_path, CLEAN, **options)


def test_lines(tmp_path):
    content = "\ufeffone\r\n\r\n\n two \n \nnot\rsplit\x0b\u2028here\nlast"
    assert lines(tmp_path, content) == ["one", " two ", "not\rsplit\x0b\u2028here", "last"]
    assert lines(tmp_path, "old\rMac\r") == ["old", "Mac"]
    assert lines(tmp_path, "上\n下".encode("utf-16"), encoding="utf-16") == ["上", "下"]
    with pytest.raises(DatasetError, match=r"no rows of data in .*lines\.txt"):
        lines(tmp_path, "\n\n")


def test_a_line_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 10)
    with pytest.raises(DatasetError, match="line 2: It is longer than the limit of 10"):
        lines(tmp_path, "short\n" + "x" * 11)


def test_a_file_that_changed_is_not_misread(tmp_path):
    dataset = table(tmp_path, CLEAN)
    save(tmp_path / "table.csv", "\n" + CLEAN)
    with pytest.raises(DatasetError, match="has changed since"):
        arrays(dataset)


def test_later_errors_name_the_line(pattern):
    with pytest.raises(DatasetError, match=r"b\.txt, line 3"):
        arrays(TextFileDataset(pattern).map(lambda line: 1 / int(line != "b02")))


def test_shuffle_modes(pattern):
    rows = first_column(TextFileDataset(pattern, **IN_ORDER))
    assert rows == sorted(rows)
    mixed, by_file, in_file = (
        first_column(TextFileDataset(pattern, shuffle=mode))
        for mode in (Shuffle.GLOBAL, Shuffle.FILES, Shuffle.INFILE)
    )
    assert sorted(mixed) == sorted(in_file) == sorted(by_file, key=lambda row: row[0]) == rows
    assert [row[0] for row in in_file] == [row[0] for row in rows] != [row[0] for row in mixed]
    assert in_file != rows


def test_shards_are_runs_that_wrap_round(pattern):
    rows = first_column(TextFileDataset(pattern, **IN_ORDER))
    shards = [first_column(TextFileDataset(pattern, **IN_ORDER, num_shards=2, shard_id=n)) for n in range(2)]
    assert shards == [rows[:31], rows[31:] + rows[:1]]
    shuffled = [first_column(TextFileDataset(pattern, num_shards=2, shard_id=n)) for n in range(2)]
    assert {*shuffled[0], *shuffled[1]} == set(rows)
    assert len(TextFileDataset(pattern, num_samples=3, num_shards=2, shard_id=0)) == 3


FIELDS = st.text('a上é ,;"\n\t\x1c\U0001f600', max_size=5)


@PROPERTY
@given(
    st.lists(st.tuples(FIELDS, FIELDS.map("x{}".format)).map(list), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, ending, encoding):
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows(
        [["p", "q"], *rows]
    )
    content = out.getvalue().encode(encoding)
    assert (
        values(table(tmp_path_factory.getbasetemp(), content, field_delim=delimiter, encoding=encoding))
        == rows
    )


@settings(PROPERTY, max_examples=250)
@given(
    st.lists(st.sampled_from([b"a", b"1", b",", b'"', b"\n", b"\r", b" ", b"\xef\xbb\xbf", b"\xff", b"\0"]))
)
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, pieces):
    try:
        dataset = table(tmp_path_factory.getbasetemp(), b"p,q\n" + b"".join(pieces))
    except DatasetError as error:
        assert "table.csv" in str(error)
    else:
        assert [len(row) for row in values(dataset)] == [2] * len(dataset)
