import numpy as np
import pytest

from loader._core.errors import DatasetError
from loader.transforms import (
    Concatenate,
    Duplicate,
    Fill,
    Mask,
    OneHot,
    PadEnd,
    Relational,
    Slice,
    TypeCast,
    Unique,
)
from loader.transforms.py_transforms import OneHotOp

A = np.array
GRID = np.arange(6).reshape(2, 3)


def frozen(value):
    array = np.array(value)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("operation", "value", "expected"),
    [
        (TypeCast("int32"), [1.7, -1.7], A([1, -1], np.int32)),
        (TypeCast(np.uint8), [300, -1], A([44, 255], np.uint8)),
        (TypeCast(bool), 0.5, A(True)),
        (TypeCast("string"), ["ab"], A(["ab"])),
        (Fill(3.7), A([1, 2], np.uint8), A([3, 3], np.uint8)),
        (Fill(np.int8(-3)), A(1, np.int16), A(-3, np.int16)),
        (Mask(Relational.GT, -1), A([0, 255], np.uint8), A([True, True])),
        (Mask(Relational.EQ, -100), A([65436], np.uint16), A([False])),
        (Mask(Relational.LT, 1e9), A([1, np.inf], np.float16), A([True, False])),
        (Fill("long"), ["a", "b"], A(["long", "long"])),
        (Fill(b"long"), [b"a"], A([b"long"])),
        (Mask(Relational.GE, 1.5), [0, 1, 2], A([False, True, True])),
        (Mask(Relational.EQ, 0.1, "float32"), A(0.1, np.float32), A(1, np.float32)),
        (Mask(Relational.LT, "b"), ["a", "c"], A([True, False])),
        (Mask(Relational.NE, "é"), ["é".encode(), b"c"], A([False, True])),
        (Mask(Relational.EQ, "é".encode()), ["é", "c"], A([True, False])),
        (OneHot(3), A(1, np.uint8), A([0, 1, 0], np.uint8)),
        (OneHot(3), [2], A([0, 0, 1])),
        (OneHot(2), [[1], [0]], A([[0, 1], [1, 0]])),
        (OneHot(2), A([], int), np.zeros((0, 2), int)),
        (OneHot(2, 0.5), 0, A([0.75, 0.25])),
        (OneHotOp(2), [[1]], A([[[0.0, 1.0]]])),
        (PadEnd([4]), [1, 2], A([1, 2, 0, 0])),
        (PadEnd([2], 2**40 + 1), [1], A([1, 2**40 + 1])),
        (PadEnd([3, 2], -1), GRID, A([[0, 1], [3, 4], [-1, -1]])),
        (PadEnd([None, 4], 9), GRID, A([[0, 1, 2, 9], [3, 4, 5, 9]])),
        (PadEnd([2], "<pad>"), ["a"], A(["a", "<pad>"])),
        (PadEnd([2]), [b"a"], A([b"a", b""])),
        (PadEnd([2], 7), A([], int), A([7, 7])),
        (PadEnd([2], 7), 1, A(1)),
        (Slice(-1), GRID, A([[3, 4, 5]])),
        (Slice([1, 0], [2, 0]), GRID, A([[5, 3], [2, 0]])),
        (Slice(..., slice(1, None)), GRID, A([[1, 2], [4, 5]])),
        (Slice(True, slice(None, None, -2)), GRID, A([[2, 0], [5, 3]])),
        (Slice(slice(5, 9), None), GRID, np.zeros((0, 3), int)),
        (Concatenate(-1, A([0]), A([9])), [1], A([0, 1, 9])),
        (Concatenate(append=A(["</s>"])), ["a"], A(["a", "</s>"])),
    ],
)
def test_values_and_types(operation, value, expected):
    result = operation(frozen(value))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("relation", "expected"),
    [("EQ", "010"), ("NE", "101"), ("GT", "001"), ("GE", "011"), ("LT", "100"), ("LE", "110")],
)
def test_every_relation(relation, expected):
    assert Mask(Relational[relation], 2, int)([1, 2, 3]).tolist() == [int(digit) for digit in expected]


def test_trailing_nuls_survive():
    assert PadEnd([2], b"\0")([b"a\0"]).tolist() == [b"a\0", b"\0"]
    assert Fill(b"x\0")([b"a"]).tolist() == [b"x\0"]
    assert Concatenate()([b"a\0"], [b"b"]).tolist() == [b"a\0", b"b"]
    assert Mask(Relational.EQ, b"a\0")([b"a\0", b"a"]).tolist() == [True, False]
    assert Mask(Relational.EQ, b"a\0")(b"a\0")


def test_strs_keep_trailing_nuls():
    assert PadEnd([2], "\0")(["a\0"]).tolist() == ["a\0", "\0"]
    assert Fill("x\0")(["a"]).tolist() == ["x\0"]
    assert Concatenate()(["a\0"], ["b"]).tolist() == ["a\0", "b"]
    assert Mask(Relational.EQ, "a\0")(["a\0", "a"]).tolist() == [True, False]
    assert Mask(Relational.EQ, "a\0")(["a"]).tolist() == [False]
    assert Mask(Relational.EQ, "a")(["a\0", "a"]).tolist() == [False, True]
    assert TypeCast(str)("a\0").item() == "a\0"


@pytest.mark.parametrize(
    ("operation", "value", "expected"),
    [
        (PadEnd([2], -1), [], A([-1, -1])),
        (PadEnd([2], -1), np.zeros(0), A([-1.0, -1.0])),
        (PadEnd([1], "<pad>"), [], A(["<pad>"])),
        (PadEnd([1, 2], 0.5), [], A([[0.5, 0.5]])),
        (Concatenate(append=A([9], np.int32)), [], A([9], np.int32)),
        (OneHot(2), [], np.zeros((0, 2), int)),
        (Mask(Relational.EQ, "a"), [], A([], bool)),
        (Fill("a"), [], A([], str)),
        (TypeCast(str), [], A([], str)),
    ],
)
def test_an_empty_list_takes_the_type_that_the_operation_brings(operation, value, expected):
    np.testing.assert_array_equal(operation(value), expected, strict=True)


def test_one_long_string_does_not_widen_the_padding():
    long = "x" * 1_000_000
    for result in (PadEnd([512])([long]), Concatenate()([long], [""] * 511)):
        assert result.nbytes < 10_000 and result.tolist() == [long] + [""] * 511


def test_unique_keeps_the_order_of_first_appearance():
    values, positions, counts = Unique()(A([[3, 1], [3, 2]], np.uint8))
    np.testing.assert_array_equal(values, A([3, 1, 2], np.uint8), strict=True)
    np.testing.assert_array_equal(positions, A([0, 1, 0, 2], np.int32), strict=True)
    np.testing.assert_array_equal(counts, A([2, 1, 1], np.int32), strict=True)


def test_duplicates_share_no_memory():
    first, second = Duplicate()(GRID)
    assert first.tolist() == second.tolist() == GRID.tolist()
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("operation", "values", "cause"),
    [
        (TypeCast(int), (["1"],), "Cannot cast strings to int64"),
        (TypeCast(str), (1,), "Cannot cast numbers to str"),
        (TypeCast(int), (1, 2), "takes one column, but got 2"),
        (Fill("a"), (1,), "fill_value is 'a', but the column holds numbers"),
        (Fill(b"a"), ("a",), "holds strings"),
        (Fill(-3), (A(1, np.uint8),), "fill_value is -3, which uint8 cannot hold"),
        (Fill(float("nan")), (1,), "nan, which int64 cannot hold"),
        (PadEnd([2], -100), (A([1], np.uint16),), "pad_value is -100, which uint16 cannot hold"),
        (PadEnd([2], 0.5), ([1],), "0.5, which int64 cannot hold"),
        (Mask(Relational.EQ, 1), ("a",), "constant is 1, but the column holds strings"),
        (OneHot(3), (3,), "label 3 is out of range"),
        (OneHot(3), ([0, -1],), "label -1 is out of range"),
        (OneHot(3), (1.0,), "integers, got float64"),
        (OneHot(9), (GRID,), r"got shape \(2, 3\)"),
        (PadEnd([3]), (GRID,), "one size per dimension"),
        (PadEnd([3], 0), (["a"],), "pad_value is 0"),
        (Slice(2), (GRID,), "index 2 is out of bounds"),
        (Slice(0), (1,), "1 slices for a column of shape"),
        (Concatenate(), ([1], [1.5]), "int64, float64"),
        (Concatenate(), (GRID,), "Only vectors"),
        (Unique(), (["a"],), "must hold numbers"),
    ],
)
def test_bad_data_names_the_operation_and_the_cause(operation, values, cause):
    with pytest.raises(DatasetError, match=cause) as caught:
        operation(*values)
    assert f"map operation: [{operation.name}] failed. " in str(caught.value)


@pytest.mark.parametrize("value", [None, {"a": 1}])
def test_a_value_that_is_no_array(value):
    with pytest.raises(TypeError):
        TypeCast(int)(value)


@pytest.mark.parametrize(
    ("kind", "arguments", "error"),
    [
        (TypeCast, (None,), TypeError),
        (TypeCast, ("integer",), TypeError),
        (Fill, ([1],), TypeError),
        (Fill, (2**64,), ValueError),
        (Mask, (0, 1), TypeError),
        (Mask, (Relational.EQ, 1, "string"), RuntimeError),
        (OneHot, (0,), ValueError),
        (OneHot, (2.0,), TypeError),
        (OneHot, (2, 1.5), ValueError),
        (PadEnd, (3,), TypeError),
        (PadEnd, ([0],), ValueError),
        (Slice, ("a",), TypeError),
        (Slice, ([True],), TypeError),
        (Slice, (slice(0.5),), TypeError),
        (Slice, ([],), RuntimeError),
        (Slice, (False,), RuntimeError),
        (Slice, (slice(0, 2, 0),), RuntimeError),
        (Concatenate, (1,), ValueError),
        (Concatenate, (0, [1]), TypeError),
        (Concatenate, (0, None, GRID), ValueError),
    ],
)
def test_bad_arguments(kind, arguments, error):
    with pytest.raises(error):
        kind(*arguments)
