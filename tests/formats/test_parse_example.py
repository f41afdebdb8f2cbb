import numpy as np
import pytest

import loader as ds
from loader._formats.records import example_columns
from loader.transforms import ParseExample
from tests.formats.examples import example, field, floats, ints, same, strings


def parser(kind, shape):
    schema = ds.Schema()
    schema.add_column("x", kind, shape)
    return ParseExample(schema)


@pytest.mark.parametrize(
    ("feature", "kind", "shape", "expected"),
    [
        (ints(7), "int64", [], np.int64(7)),
        (ints(1, 2, 3, 4), "int32", [-1, 2], np.int32([[1, 2], [3, 4]])),
        (ints(1, 255), "uint8", [2], np.uint8([1, 255])),
        (ints(0, 256), "bool", None, [False, True]),
        (ints(), "int16", [-1, 3], np.zeros((0, 3), np.int16)),
        (field(3, b"\x08\x01\x08\xac\x02"), "int64", None, [1, 300]),
        (floats(0.5, 2), "float64", [2, 1], [[0.5], [2.0]]),
        (strings("é".encode()), "string", [], "é"),
        (strings(b"a", b"bcd"), "string", None, ["a", "bcd"]),
        (strings(b"a", b"b\0"), "uint8", None, np.uint8([97, 98, 0])),
    ],
)
def test_types_and_shapes_alone_and_in_batches(feature, kind, shape, expected):
    record, operation = example(other=floats(1), x=feature), parser(kind, shape)
    assert same(operation(record), expected)
    assert operation(record).flags.writeable
    for count in (2, 9):
        assert same(operation([record] * count), np.array([expected] * count))


@pytest.mark.parametrize(
    "convert",
    [bytearray, np.array, lambda data: np.array(data, "S99"), lambda data: np.frombuffer(data, "u1")],
)
def test_every_form_of_a_record_keeps_its_last_zero(convert):
    record = example(x=ints(5, 0))
    assert same(ParseExample()(convert(record)), [5, 0])
    assert same(ParseExample()(np.array([record, example(x=ints(500, 0))])), [[5, 0], [500, 0]])


@pytest.mark.parametrize("columns_list", [None, ["a", "b"]])
def test_before_and_after_batch_give_the_same(columns_list):
    rows = [(example(b=floats(i), a=ints(100 * i, 0)), i) for i in range(25)]
    source = ds.GeneratorDataset(rows, ["record", "i"], shuffle=False)
    step = {
        "operations": ParseExample(None, columns_list),
        "input_columns": "record",
        "output_columns": ["a", "b"],
    }
    for dataset in source.map(**step).batch(10), source.batch(10).map(**step):
        a, b, i = map(np.concatenate, zip(*dataset.create_tuple_iterator(None, 1, True), strict=True))
        assert same(a, np.outer(i, [100, 0])) and same(b, np.float32(i)[:, None]) and same(i, np.arange(25))


@pytest.mark.skipif(not example_columns.IS_COMPILED, reason="needs the compiled parser")
def test_a_batch_that_follows_parses_all_of_its_rows_at_once(monkeypatch):
    monkeypatch.setattr("loader._formats.records.example_columns.parse_record", None)
    operation = parser("int32", [])
    source = ds.GeneratorDataset([(example(x=ints(i)),) for i in range(16)], "record", shuffle=False)
    dataset = source.map(operation, "record", operation.columns).batch(8)
    assert [batch.tolist() for (batch,) in dataset] == np.arange(16).reshape(2, 8).tolist()


@pytest.mark.parametrize(
    ("operation", "value", "words"),
    [
        (parser("float32", None), example(x=ints(1)), "can be read as an integer type or bool"),
        (parser("uint8", None), example(x=ints(1, 257)), "'x' has the value 257, which uint8 cannot hold"),
        (parser("int32", None), example(x=strings(b"abcd")), "can be read as string or uint8"),
        (parser("string", []), example(x=strings(b"\xff")), "not UTF-8 text.*uint8"),
        (parser("int64", [-1, 2]), example(x=ints(1, 2, 3)), r"3 values.*\[-1, 2\]"),
        (parser("int64", [-1, -1]), example(x=ints(1)), "only one size can be -1"),
        (ParseExample(), [example(x=ints(1)), example(x=ints())], "record 1.*padded_batch"),
        (
            parser("int64", [1]),
            [example(x=ints(1))] * 9 + [b""],
            "Record 9 of the batch: Feature 'x' is missing",
        ),
        (parser("int64", [0]), [example(x=ints())] * 9 + [example(x=b"")], "no kind.*-1 in its shape"),
        (ParseExample(None, ["x"]), example(y=ints(1)), "'x' is missing.*give its type in a schema"),
        (ParseExample(), [], "no records"),
        (ParseExample(), "text", "must be one serialized Example"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(operation, value, words):
    with pytest.raises(ds.DatasetError, match=words):
        operation(value)
