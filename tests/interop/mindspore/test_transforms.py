"""The same expression, evaluated with each library's operations, gives the same values or error type."""

import mindspore as ms
import mindspore.dataset as theirs
import numpy as np
import pytest
from PIL import Image

import loader as ours

GRID = np.arange(12).reshape(3, 4)
NUMBER_TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBER_TYPES += ["float16", "float32", "float64"]

CASES = """
OneHot(3)(1)
OneHot(3)(A([1], "uint8"))
OneHot(3)(A([[1]]))
OneHot(3)(A([1, 2], "int32"))
OneHot(3)(A([[1], [2]]))
OneHot(1)(A([0, 0]))
OneHot(3, 0.1)(2)
OneHot(3, 1)(A([1], "int32"))
OneHot(12)(GRID)
OneHot(3)(3)
OneHot(3)(1.0)
OneHot(3)(True)
OneHot(3)(1, 2)
OneHot(0)
OneHot(True)
OneHot(2, -0.1)
TypeCast("int32")(A([1.7, -1.7]))
TypeCast(np.uint8)(A([300, -1]))
TypeCast(float)(1)
TypeCast(np.dtype("float16"))(GRID)
TypeCast(ms.string)(A(["a"]))
TypeCast(ms.string)(GRID)
TypeCast(ms.int32)(A(["1"]))
TypeCast(ms.int32)(None)
TypeCast(ms.int32)({"a": 1})
TypeCast(ms.int32)()
TypeCast("integer")
TypeCast(None)
Fill(3.7)(A([1, 2], "uint8"))
Fill(-3)(A([1, 2], "int8"))
Fill(0)(A([True]))
Fill("abc")(A(["a", "b"]))
Fill(b"abc")(A([b"a"]))
Fill("abc")(GRID)
Fill(b"abc")(A(["a"]))
Fill([1])
PadEnd([4])(A([1, 2]))
PadEnd([2, 6], -1)(GRID)
PadEnd([4], 2.0)(A([1, 2], "uint8"))
PadEnd([3], 7)(1)
PadEnd([3])(A(["ab"]))
PadEnd([3], "xyz")(A(["ab"]))
PadEnd([3], b"x")(A([b"ab"]))
PadEnd([3], "x")(A([b"ab"]))
PadEnd([3], 1)(A(["ab"]))
PadEnd([3])(GRID)
PadEnd([0])
PadEnd([1.5])
PadEnd((3,))
PadEnd([3], [1])
Slice()(GRID)
Slice(-1)(GRID)
Slice([2, 0, 2], [3, -4])(GRID)
Slice(..., 1)(GRID[None])
Slice(None, slice(3, 0, -2))(GRID)
Slice(True, slice(-10, 10))(GRID)
Slice(slice(2, 1), 1)(GRID)
Slice(slice(-1))(A(["a", "bc"]))
Slice(3)(GRID)
Slice(0, 0, 0)(GRID)
Slice([])(GRID)
Slice(False)(GRID)
Slice(slice(0, 2, 0))(GRID)
Slice("a")
Slice((0, 1))
Slice([True])
Mask(Relational.GE, 1.5)(GRID)
Mask(Relational.GT, -1)(A([1, 2], "int8"))
Mask(Relational.EQ, 0.1)(A([0.1], "float32"))
Mask(Relational.NE, 2, ms.float32)(2)
Mask(Relational.LT, "b")(A(["a", "c"]))
Mask(Relational.LE, "a")(A([b"a", b"c"]))
Mask(Relational.EQ, "a")(GRID)
Mask(Relational.EQ, 2, ms.string)(2)
Mask(0, 1)
Concatenate()(A([1]), A([2, 3]))
Concatenate(-1, A([0]), A([9]))(A([1]))
Concatenate(0, A(["a"]))(A(["bcd"]))
Concatenate(0, A([0]))(A([1], "uint8"))
Concatenate()(GRID, GRID)
Concatenate()(1, 2)
Concatenate(1)
Concatenate(None)(A([1]))
Concatenate(0, [1])
Concatenate(0, None, GRID)
Duplicate()(GRID)
Duplicate()(1, 2)
Unique()(GRID[::-1] % 5)
Unique()(A([[1.5, np.nan], [np.nan, 1.5]], "float32"))
Unique()(A([["a"]]))
Compose([Duplicate(), Compose([Concatenate(), PadEnd([5], 9)]), TypeCast(ms.int8)])(A([1, 2]))
Compose([lambda a, b: (b + 1, a), Concatenate(), Duplicate()])(A([1]), A([2]))
Compose([RandomOrder([Fill(3)]), lambda a: a + 1])(GRID)
Compose([vision.ToPIL(), vision.ToTensor()])(IMAGE)
Compose([Compose([vision.ToPIL()]), vision.Grayscale(), vision.ToTensor()])(IMAGE)
Compose([vision.ToTensor(), vision.RandomErasing(0)])(IMAGE)
Compose([vision.ToTensor(), RandomApply([vision.RandomErasing(0)])])(IMAGE)
Compose([vision.ToTensor()])(IMAGE)
Compose([Image.fromarray])(IMAGE)
Compose([len, lambda n: (n, [n, n], "a")])(IMAGE)
Compose([Image.fromarray, lambda a: a.shape[0]])(IMAGE)
Compose([Image.fromarray, vision.Resize(3)])(IMAGE)
Compose([Image.fromarray, lambda a: Image.fromarray(Compose([np.flipud, Image.fromarray])(a))])(IMAGE)
RandomApply([Image.fromarray], 1)(IMAGE)
RandomApply([vision.ToPIL(), lambda a: a], 1)(IMAGE)
RandomChoice([Image.fromarray])(IMAGE)
A(RandomApply([vision.ToPIL(), vision.Resize(3)], 1)(IMAGE).mode)
A(RandomOrder([Image.fromarray])(IMAGE).mode)
A(Compose([RandomApply([vision.ToPIL(), vision.Pad(1)], 1)])(IMAGE)[0].size)
Compose([OneHot(2)])(5)
Compose([])
Compose((abs,))
Compose([1])
Compose([Unique])
RandomApply([Duplicate()], 1)(GRID)
RandomApply([Fill(1)], 0)(GRID, GRID)
RandomApply([abs], 2)
RandomApply([abs], "1")
RandomChoice([Fill(1), Fill(1)])(GRID)
RandomChoice([])
RandomOrder([Fill(3), TypeCast(ms.float32)])(GRID)
RandomOrder([])
""".strip().splitlines()


def outcome(library, expression):
    names = {**vars(library.transforms), "vision": library.vision, "IMAGE": np.full((2, 2, 3), 255, "uint8")}
    try:
        return eval(expression, {**names, "ms": ms, "Image": Image, "np": np, "A": np.array, "GRID": GRID})
    except (TypeError, ValueError, RuntimeError) as error:
        return next(kind for kind in (TypeError, ValueError, RuntimeError) if isinstance(error, kind))


def assert_same(expression):
    expected, result = outcome(theirs, expression), outcome(ours, expression)
    assert type(result) is type(expected), (result, expected)
    if isinstance(expected, type):
        assert result is expected
        return
    pairs = zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]
    for column, expected_column in pairs:
        if column.dtype.kind in "US":
            assert column.tolist() == expected_column.tolist()
        else:
            np.testing.assert_array_equal(column, expected_column, strict=True)


@pytest.mark.parametrize("expression", CASES)
def test_same_outcome(expression):
    assert_same(expression)


@pytest.mark.parametrize("source", NUMBER_TYPES)
def test_every_type(source):
    column = f"(GRID * 9.25).astype('{source}')"
    for target in NUMBER_TYPES:
        assert_same(f"TypeCast(ms.{target})({column})")
    operations = {"Fill(7.5)", "PadEnd([4, 2], 3)", "Mask(Relational.GT, 20)", "Unique()", "Slice(1)"}
    differing = {"bool": {"Unique()", "Fill(7.5)", "PadEnd([4, 2], 3)"}, "float16": {"Fill(7.5)"}}
    for operation in sorted(operations - differing.get(source, set())):
        assert_same(f"{operation}({column})")
