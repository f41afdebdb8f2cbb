import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from loader import transforms as T
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError
from loader._core.randomness import Draws
from loader.transforms.py_transforms import OneHotOp

SETTINGS = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
NUMBERS = st.sampled_from(["int64", "uint8", "float32", "bool"])
CONSTANTS = st.sampled_from([1, 2.5, True, "word", b"raw"])
SELECTORS = (
    st.none() | st.integers(-2, 1) | st.lists(st.integers(-1, 1), min_size=1, max_size=3) | st.slices(3)
)
VECTORS = st.none() | st.just(np.array([1, 0]))
LEAVES = {
    T.TypeCast: st.builds(T.TypeCast, NUMBERS | st.just("string")),
    T.Fill: st.builds(T.Fill, CONSTANTS),
    T.Mask: st.builds(T.Mask, st.sampled_from(T.Relational), CONSTANTS, NUMBERS),
    T.OneHot: st.builds(T.OneHot, st.integers(1, 4), st.sampled_from([0, 0.1])),
    OneHotOp: st.builds(OneHotOp, st.integers(1, 4)),
    T.PadEnd: st.builds(T.PadEnd, st.lists(st.none() | st.integers(1, 4), max_size=2), st.none() | CONSTANTS),
    T.Slice: st.lists(SELECTORS, max_size=2).map(lambda options: T.Slice(*options)),
    T.Concatenate: st.builds(T.Concatenate, st.just(0), VECTORS, VECTORS),
    T.Duplicate: st.builds(T.Duplicate),
    T.Unique: st.builds(T.Unique),
}
CONTAINERS = (T.Compose, T.RandomApply, T.RandomChoice, T.RandomOrder)
FUNCTIONS = st.sampled_from([lambda *columns: columns[0], lambda *columns: np.ravel(columns[-1])[:2]])


def containers(members):
    lists = st.lists(members, min_size=1, max_size=3)
    return st.one_of(
        *(st.builds(kind, lists) for kind in CONTAINERS), st.builds(T.RandomApply, lists, st.integers(0, 1))
    )


@st.composite
def inputs(draw, counts):
    dtype = draw(st.just("int64") | NUMBERS | st.sampled_from(["U3", "S3"]))
    shapes = st.tuples(st.integers(0, 3)) | arrays.array_shapes(
        min_dims=0, max_dims=3, min_side=0, max_side=3
    )
    values = [draw(arrays.arrays(int, shapes, elements=st.integers(0, 1))) for _ in range(draw(counts))]
    return [value.astype(dtype) for value in values]


def blurred(value):
    """Every true description of `value`, from all of it down to nothing."""
    spec = ColumnSpec.of(value)
    shapes = st.tuples(*(st.sampled_from([size, None]) for size in spec.shape))
    return st.builds(ColumnSpec, shapes | st.none(), st.sampled_from([spec.dtype, None]))


def outputs(operation, values, key=0):
    try:
        result = Draws(key, lambda: 0).run(operation, *values)
    except DatasetError:
        assume(False)
    return tuple(map(ColumnSpec.of, result if isinstance(result, tuple) else (result,)))


def assert_holds(inferred, real):
    if inferred is not None:
        assert [claim.either(spec) for claim, spec in zip(inferred, real, strict=True)] == list(inferred)


def test_every_operation_is_covered():
    assert set(T.__all__) - {kind.__name__ for kind in (*LEAVES, *CONTAINERS)} <= {
        "ByEpoch",
        "Relational",
        "not_random",
        "ParseExample",
    }


@pytest.mark.parametrize("kind", LEAVES)
@settings(SETTINGS, max_examples=30)
@given(data=st.data())
def test_an_operation_infers_its_real_output(kind, data):
    operation = data.draw(LEAVES[kind])
    values = data.draw(inputs(st.integers(1, 3 if kind is T.Concatenate else 1)))
    real = outputs(operation, values)
    assert_holds(operation.infer(*(data.draw(blurred(value)) for value in values)), real)
    exact = operation.infer(*map(ColumnSpec.of, values))
    assert_holds(exact, real)
    # Only the number of distinct values depends on the data.
    assert exact[1] == real[1] if kind is T.Unique else exact == real


@settings(SETTINGS, max_examples=100)
@given(
    containers(st.recursive(st.one_of(FUNCTIONS, *LEAVES.values()), containers, max_leaves=3)),
    inputs(st.sampled_from([1, 1, 1, 2])),
    st.data(),
)
def test_nested_containers_infer_their_real_output(operation, values, data):
    inferred = operation.infer(*(data.draw(blurred(value)) for value in values))
    exact = operation.infer(*map(ColumnSpec.of, values))
    for key in range(3):
        real = outputs(operation, values, key)
        assert_holds(inferred, real)
        assert_holds(exact, real)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (T.Compose([T.Duplicate(), T.Compose([T.Concatenate(), T.PadEnd([8])])]), "int64[8]"),
        (T.Compose([T.PadEnd([4]), T.OneHot(3), T.Duplicate()]), "int64[4, 3] int64[4, 3]"),
        (T.Compose([abs, T.TypeCast("int8")]), "int8[...]"),
        (T.Slice(slice(2)), "int64[?]"),
        (T.RandomApply([T.TypeCast("int8")]), "?[?]"),
        (T.RandomChoice([T.PadEnd([2]), T.Slice([0, -1])]), "int64[2]"),
        (T.RandomOrder([T.PadEnd([2]), T.TypeCast("int8"), T.Fill(1)]), "int8[2]"),
        (T.Compose([T.Fill(1), abs]), None),
        (T.RandomApply([T.Duplicate()]), None),
    ],
)
def test_what_is_known_stays_known(operation, expected):
    specs = operation.infer(ColumnSpec((None,), np.dtype("int64")))
    assert (specs and " ".join(map(str, specs))) == expected
