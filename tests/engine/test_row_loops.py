"""The compiled row loops give what their plain twins give: the same values, copies and errors."""

import collections
import contextlib
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import loader as ds
from loader._core import columnar, weights
from loader._core.columns import copy_item, copy_item_plainly
from loader._core.compiled import row_loops
from loader._operators.batch import stacking
from tests.processes import Rows, one_epoch
from workers.executor import TaskStatus

pytestmark = pytest.mark.skipif(row_loops is None, reason="needs the compiled module")

Pair = collections.namedtuple("Pair", "a b")
DTYPES = ["?", "u1", "i4", "i8", "f2", "f4", "c8", ">i4", "M8[s]", "U2", np.dtype("f4", metadata={"a": 1})]
VIEWS = [lambda array: array, np.transpose, np.flip, lambda array: np.broadcast_to(array, array.shape)]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2)
INTS = st.integers(-3, 3) | st.sampled_from([2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1])


def arrays_of(dtype, shape):
    made = arrays.arrays(dtype, shape)
    return st.builds(lambda array, view: view(array) if array.ndim else array, made, st.sampled_from(VIEWS))


KINDS = [
    INTS,
    st.floats(),
    st.booleans(),
    st.text("a\0é\U0001f600\ud800", max_size=3),
    st.binary(max_size=2),
    st.sampled_from([np.float32(1.5), np.int64(2), np.bool_(True), np.uint8(3), None, {"k": 1}, Pair(1, 2)]),
    st.lists(INTS, min_size=2, max_size=2),
    st.lists(INTS | st.floats() | st.booleans(), max_size=2),
]
ANY_VALUE = st.one_of(*KINDS, arrays_of(st.sampled_from(DTYPES).map(np.dtype), SHAPES))


@st.composite
def columns(draw, length=5):
    """Values of one kind, and sometimes a stranger among them."""
    numbers = arrays_of(np.dtype(draw(st.sampled_from(DTYPES))), draw(SHAPES))
    kind = draw(st.sampled_from(KINDS)) if draw(st.booleans()) else numbers
    values = draw(st.lists(kind, min_size=length, max_size=length))
    if draw(st.integers(0, 3)) == 0:
        values[draw(st.integers(0, length - 1))] = draw(ANY_VALUE)
    return values


@contextlib.contextmanager
def twins():
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("loader.") and "row_loops" in vars(module):
                stack.enter_context(mock.patch.object(module, "row_loops", None))
        yield


def described(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.dtype.metadata, value.shape, repr(value.tolist())
    if isinstance(value, columnar.Ragged):
        return "ragged", described(columnar.values_of(value))
    if isinstance(value, dict):
        return {key: described(member) for key, member in value.items()}
    return list(map(described, value)) if isinstance(value, list | tuple) else repr(value)


def outcome(work):
    try:
        return described(work())
    except ds.DatasetError as error:
        return error.stage, error.index, error.indices, repr(error.__cause__)
    except (TypeError, ValueError, RuntimeError) as error:
        return repr(error)


def assert_like_twin(work):
    found = outcome(work)
    with twins():
        assert found == outcome(work)


@settings(max_examples=300)
@given(columns(), columns(), st.sampled_from(["source", "map", "filter"]), st.booleans())
def test_a_pipeline_gives_the_same_rows_and_errors(first, second, through, batched):
    def work():
        seen = []
        data = ds.GeneratorDataset(Rows(5, lambda index: (first[index], index)), ["a", "b"], shuffle=False)
        if through == "map":
            data = data.map(lambda a: seen.append(described(a)) or a, "a").map(lambda b: second[b], "b")
        elif through == "filter":
            data = data.filter(lambda a, b: seen.append(described(a)) or b != 2)
        return list(one_epoch(data.batch(3) if batched else data)), seen

    ds.config.set_debug_mode(True)
    assert_like_twin(work)


@settings(max_examples=200)
@given(columns(), columns(), st.sampled_from(["dicts", "tuples", "mixed"]), st.sampled_from([None, "a", "b"]))
def test_items_give_the_same_batches_and_errors(first, second, form, key):
    def item(index):
        is_dict = form == "dicts" or (form == "mixed" and index != 4)
        return {"a": first[index], "b": second[index]} if is_dict else (first[index], second[index])

    def work():
        seen = []
        data = ds.from_items(Rows(5, item))
        kept = data.filter(lambda value: seen.append(described(value)) or len(seen) != 2, key)
        return [
            list(each.batch(3).iterator(num_workers=0)) for each in (data, kept.map(lambda row: row))
        ], seen

    assert_like_twin(work)


@settings(max_examples=300)
@given(columns())
def test_columns_are_joined_and_stacked_alike(values):
    assert_like_twin(lambda: columnar.converted(values))
    if all(isinstance(value, np.ndarray) for value in values):
        assert_like_twin(lambda: columnar.joined(values))
        assert_like_twin(lambda: stacking.stacked("a", values))


@pytest.mark.parametrize("size", [3, 10_000])
@pytest.mark.parametrize("view", [False, True], ids=["array", "view"])
def test_user_code_cannot_change_what_other_code_has_kept(size, view):
    stored = [np.zeros(size) for _ in range(4)]

    def spoil(array):
        array += 1
        return array

    source = Rows(4, lambda index: stored[index][:] if view else stored[index])
    data = ds.GeneratorDataset(source, ["a"], shuffle=False).map(spoil).filter(lambda a: spoil(a).any())
    ds.config.set_debug_mode(True)
    assert [row[0].max() for row in one_epoch(data)] == [1] * 4
    assert not np.any(stored)


@pytest.mark.parametrize("row_bytes", [(1 << 16) + 1, (1 << 21) + 13])
def test_large_rows_are_copied_whole_at_any_alignment(row_bytes):
    rows = list(np.random.default_rng(0).integers(0, 256, (5, row_bytes), np.uint8))
    assert np.array_equal(row_loops.stack_alike(rows, np.empty, sys.maxsize), rows)


def test_the_status_names_each_row_while_it_is_read():
    status = TaskStatus()
    assert row_loops.read_items(Rows(9, lambda _: status.row), [7, 5, 3], status) == [0, 1, 2]
    assert (status.stage, status.item, status.in_bulk) == (-1, 0, 0)


NESTED = st.recursive(
    st.one_of(
        st.integers(), st.none(), st.text(max_size=3), st.integers(0, 3).map(np.ones), st.just(np.array("ab"))
    ),
    lambda inner: st.one_of(
        st.lists(inner), st.tuples(inner, inner), st.dictionaries(st.text(max_size=1), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(NESTED)
def test_items_are_copied_and_weighed_alike(value):
    assert repr(copy_item(value)) == repr(copy_item_plainly(value)) == repr(value)
    assert weights.weigh(value) == weights._weigh_plainly(value)


def test_an_item_that_holds_itself_raises():
    cycle = [[]]
    cycle[0].append(cycle)
    for function in (copy_item, weights.weigh):
        with pytest.raises(RecursionError):
            function(cycle)
