import csv
import io
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader import config
from loader._core.errors import DatasetError
from loader._formats.text import csv_syntax
from loader._formats.text.csv_numbers import NumberColumn
from loader.sources.text_files import CSVDataset
from tests.processes import first_column
from tests.sources.reading import arrays, values
from tests.sources.text_samples import CLEAN, IN_ORDER, save, table

ROWS = [[1, 0.5, "café"], [2, -1.5, 'two\nlines, "quoted"'], [3, 2000.0, ""]]
PROPERTY = settings(derandomize=True, max_examples=100, deadline=None)


def ended(ending):
    """CLEAN with other row endings, and the same line break inside its quotes."""
    return CLEAN.replace("\n", ending).replace("two" + ending, "two\n")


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
        (ended("\r\n"), {}),
        (ended("\r\r\n"), {}),
        (ended("\r"), {}),
        (CLEAN.replace("note\n", "note\r").replace("é\n", "é\r\n"), {}),
        ("Sales\r\r\n2024\r\r\n" + ended("\r\r\n"), {"skip_rows": 2}),
        (ended(",\n"), {}),
        (ended(",\n").replace("note,", "note"), {}),
        (ended(", \r\n").replace("note, ", "note"), {}),
        (CLEAN.replace("note", "note,"), {}),
        (ended(",\n"), {"skip_rows": 1, "column_names": ["id", "score", "note"]}),
        (' "id", "score",  "note"\n1, "0.5", "café"\n2, -1.5, "two\nlines, ""quoted"""\n3, 2e3, ""\n', {}),
        (CLEAN.replace('"', "'").replace("''", '"'), {"quote": "'"}),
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
        (ended("\r\n").encode("utf-16"), {"encoding": "utf-16"}),
        (("\ufeff" + CLEAN).encode("utf-16-be"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-32"), {"encoding": "utf-32"}),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content, options, caplog):
    dataset = table(tmp_path, content, column_defaults=[0, 0.0, ""], **options)
    assert not caplog.records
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
        ("Sales\nMade,today\na,b,c\n1,2,3\n", {}, 2, "skip_rows=2"),
        ("Sales\na,b\n1,2\nEnd of report\n", {}, 2, "skip_rows=1"),
        ("Sales,by,city\na,b\n1,2\n", {}, 2, "skip_rows=1"),
        ("Sales\nby city\n1,2\n", {"column_names": ["a", "b"]}, 1, "skip_rows=2"),
        ("a,b,\n1,2,\n", {"column_names": ["a", "b"]}, 1, "skip_rows=1"),
        ("a,b\n1,2,\n3,4\n", {}, 2, "3 fields"),
        ('a\tb\n"Stop" he said\t1\n', {"field_delim": "\t"}, 2, "quote=None"),
        ('a,b\n1, "x, y"\n2, "z\n', {}, 3, "not valid CSV"),
        ('a,b\n"x,y",1\n', {"quote": None}, 2, "3 fields.*With quote=None"),
        ("a,a\n1,2\n", {}, 1, "'a' 2 times.*column_names"),
        ("A,b\n1,2\n", {"column_names": ["a", "b"]}, 1, "skip_rows=1"),
        ("a,b\n1,2\n\ufeffa,b\n", {}, 3, "repeats the header"),
        ('a,b\n"1\n",2\n3\n', {}, 4, "1 fields, but the header in line 1 has 2"),
        ("a,b\n1,2\n3,4,\n", {}, 3, "3 fields"),
        ('a,b\n1,2\n"3,4\n5,6\n', {}, 3, "not valid CSV"),
        (CLEAN.encode("cp1252"), {}, 2, "encoding="),
        ("a,b\n".encode("utf-16-le"), {}, 1, "encoding="),
        (CLEAN.encode("utf-16")[:-1], {"encoding": "utf-16"}, 5, "encoding="),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_argument(tmp_path, content, options, line, advice):
    with pytest.raises(DatasetError, match=rf"table\.csv, line {line}: .*{advice}"):
        table(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n1,2,3\n4,5\n6,7\n", {}),
        ("a,b\nx,y,z\nv,w\n", {}),
        ("a,b\nx,y\nx,y,z\n", {}),
        ("a,b,c\n1,2,3\n4,5\n6,7\n", {}),
        ("a,b\n1,2,3\n4,5,6\n", {}),
        ('a,b\nx,y,z\n"open\n', {}),
        ("1\n2,3\n", {"column_names": ["a", "b"]}),
        ("x,y,z\nv,w\n", {"column_names": ["a", "b"]}),
        ("x\ny\n", {"column_names": ["a", "b"]}),
    ],
)
def test_a_row_of_the_wrong_width_is_not_blamed_on_a_title(tmp_path, content, options):
    with pytest.raises(DatasetError, match=r"The row has \d fields") as caught:
        table(tmp_path, content, **options)
    assert "skip_rows" not in str(caught.value)


@pytest.mark.parametrize("field", ["a\r\nb", "a\rb\rc\rd\re", "a\n\n \nb\n", "a\n\ufeffb", "a\0b", ' , "a"'])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_what_is_inside_quotes_is_data(tmp_path, field, ending):
    quoted = field.replace('"', '""')
    assert values(table(tmp_path, f'p,q{ending}"{quoted}",1{ending}')) == [[field, "1"]]


def test_only_spaces_before_a_quote_are_dropped(tmp_path):
    assert values(table(tmp_path, 'p,q\n a , " b, "" c"\n')) == [[" a ", ' b, " c']]
    assert values(table(tmp_path, 'p q r\n1  "a b"\n', field_delim=" ")) == [["1", "", "a b"]]


@pytest.mark.parametrize("prose", [' "Stop" he said', ' "never closed'])
def test_prose_with_a_quote_after_a_space_is_kept(tmp_path, prose, caplog):
    content = f"p,q\n1,{prose}\n2,x\n"
    assert values(table(tmp_path, content, quote=None)) == [["1", prose], ["2", "x"]]
    assert not caplog.records
    assert values(table(tmp_path, content)) == [["1", prose], ["2", "x"]]
    (warning,) = caplog.messages
    assert "line 2" in warning and "quote=None" in warning


def test_quotes_that_join_rows_of_a_tsv_file(tmp_path, caplog):
    rows = [["fine", "0"], ['"Well', "1"], ["so", "2"], ['be it"', "3"]]
    content = "text\tlabel\n" + "".join("\t".join(row) + "\n" for row in rows)
    paths = [save(tmp_path / name, content) for name in ("a.tsv", "b.tsv")]
    assert values(CSVDataset(paths, "\t", quote=None, **IN_ORDER)) == 2 * rows
    assert values(table(tmp_path, 'p\tq\n"a\n\tb\tc"\t1\n"d\ne"\t2\n', field_delim="\t"))[1] == ["d\ne", "2"]
    assert not caplog.records
    assert len(values(CSVDataset(paths, "\t", multiline=True))) == 4
    with pytest.raises(DatasetError, match=r"a\.tsv, lines 3 to 5.*quote=None"):
        CSVDataset(paths, "\t")


def test_a_long_field_of_many_lines_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_syntax, "_BYTES_PARSED_IN_FULL", 8)
    content = 'p,q\n"' + "\n" * 9 + 'late\n",\n"a\nb ""c""\nd\ne","f\ng\nh"\n'
    assert values(table(tmp_path, content)) == [["\n" * 9 + "late\n", ""], ['a\nb "c"\nd\ne', "f\ng\nh"]]


@pytest.mark.parametrize(
    ("default", "dtype", "field", "value"),
    [
        (np.int64(0), np.int64, "-9223372036854775808", -(2**63)),
        (np.int64(0), np.int64, "9.007199254740993e15", 2**53 + 1),
        (np.uint64(0), np.uint64, "18446744073709551615", 2**64 - 1),
        (np.float64(0), np.float64, "1234567890.125", 1234567890.125),
        (np.uint8(0), np.int32, "-300", -300),
        (np.float32(0), np.float32, "-Infinity", -np.inf),
        *((0, np.int32, field, 70) for field in ["+70", "070", "70.", "70.000", " 70.0 ", "7E+01", "70\xa0"]),
    ],
)
def test_numbers(tmp_path, default, dtype, field, value):
    dataset = table(tmp_path, f"n\n{field}\n1\n", column_defaults=[default])
    ((column,),) = arrays(dataset.batch(2))
    assert (column.dtype, column.tolist()) == (dtype, [value, 1])
    assert [row[0].dtype for row in arrays(dataset)] == dataset.output_types() * 2 == [dtype] * 2


@pytest.mark.parametrize("default", [float("nan"), np.float32("nan"), np.float64("nan")])
def test_missing_numbers_are_nan_where_the_default_is(tmp_path, default):
    cells = ["", " ", '""', "NA", "n/a", "#N/A", "NULL", "NaN", "2.5"]
    content = "name,x\n" + "".join(f"NA,{cell}\n" for cell in cells)
    ((names, numbers),) = arrays(table(tmp_path, content, column_defaults=["", default]).batch(9))
    assert names.tolist() == ["NA"] * 9
    np.testing.assert_array_equal(numbers, [np.nan] * 8 + [2.5])


@pytest.mark.parametrize(
    ("field", "default", "cure"),
    [
        ("NA", 0.0, 'float("nan")'),
        ("", 0, 'float("nan")'),
        ("3000000000", 0, "np.int64(0)"),
        ("1.5", 0, "np.float64(0)"),
        ("1e50", 0.0, "np.float64(0)"),
        ("many", np.nan, '""'),
    ],
)
def test_a_bad_number_names_the_default_that_reads_it(tmp_path, field, default, cure):
    with pytest.raises(DatasetError) as caught:
        arrays(table(tmp_path, f"a,b\nx,{field}\n", column_defaults=["", default]))
    assert f"give it {cure} in column_defaults" in str(caught.value)


@pytest.mark.parametrize(
    ("field", "default"),
    [
        *((field, 0) for field in ["1.5", "", "2147483648", "9" * 30, "1e999999999", "1e-999999999", "nan"]),
        *((field, 0) for field in ["1.00000000000000000001", "1.0.0", "1 .0", "0x10", "inf"]),
        *((field, default) for field in ["1_000", "1_0.0", "\uff11", "\u0663"] for default in (0, 0.0)),
        ("9223372036854775808", np.int64(0)),
        ("-1", np.uint64(0)),
        ('"1,5"', 0.0),
        ("1e50", 0.0),
        ("1e999", np.float64(0)),
    ],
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
        for n, content in enumerate(["a,b\n1,2", "\n", "a,b\n3,4", "b,a\n"])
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
        ({"field_delim": "'", "quote": "'"}, ValueError),
        ({"quote": ""}, ValueError),
        ({"quote": False}, TypeError),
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


FIELDS = st.text('a上é ,;"\r\n\t\x1c\U0001f600', max_size=5)


@PROPERTY
@given(
    st.lists(st.tuples(FIELDS, FIELDS.map("x{}".format)).map(list), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, encoding):
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows([["p", "q"], *rows])
    content = out.getvalue().encode(encoding)
    assert (
        values(
            table(
                tmp_path_factory.getbasetemp(),
                content,
                field_delim=delimiter,
                encoding=encoding,
                multiline=True,
            )
        )
        == rows
    )


@PROPERTY
@given(
    st.lists(st.tuples(FIELDS, FIELDS.map("x{}".format)).map(list), min_size=1, max_size=4),
    st.sampled_from(",\t|^]\\"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", " ", "   "]),
)
def test_quoted_fields_are_read_back_after_any_spaces(tmp_path_factory, rows, delimiter, ending, spaces):
    quoted = [[spaces + '"' + field.replace('"', '""') + '"' for field in row] for row in [["p", "q"], *rows]]
    content = ending.join(map(delimiter.join, quoted))
    assert values(table(tmp_path_factory.getbasetemp(), content, field_delim=delimiter)) == rows


@PROPERTY
@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["d", "+.0f", ".3f", ".18e", ".20E"]))
def test_a_whole_number_in_any_spelling(number, style):
    field = format(number if style == "d" else Decimal(number), style)
    assert NumberColumn(np.dtype(np.int64)).parse("n", [field]).tolist() == [number]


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
