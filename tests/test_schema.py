import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError
from loader.schema import Schema, schema_columns

INT8 = np.dtype("int8")


def test_columns_keep_their_order_and_unknown_sizes_become_none():
    schema = Schema()
    schema.add_column("b", "int8")
    schema.add_column("a", np.float32, [])
    schema.add_column("c", "string", [2, -1])
    columns, num_rows = schema_columns(pickle.loads(pickle.dumps(schema)))
    assert list(columns.items()) == [
        ("b", ColumnSpec((None,), INT8)),
        ("a", ColumnSpec((), np.dtype("float32"))),
        ("c", ColumnSpec((2, None), np.dtype(str))),
    ]
    assert num_rows is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_sorts_a_dict_of_columns_and_caps_the_rows(tmp_path, encoding):
    columns = {
        "z": {"type": "int8", "rank": 2},
        "é": {"type": "int8"},
        "a": {"type": "int8", "rank": 1, "shape": [2, 3], "t_impl": "cvmat"},
    }
    path = tmp_path / "schema.json"
    text = json.dumps({"datasetType": "TF", "numRows": 3, "columns": columns}, indent=1, ensure_ascii=False)
    path.write_text(text, encoding, newline="\r\n")
    specs, num_rows = schema_columns(path)
    assert [(name, spec.shape) for name, spec in specs.items()] == [
        ("a", (2, 3)),
        ("z", (None, None)),
        ("é", ()),
    ]
    assert num_rows == Schema.get_num_rows(str(path)) == 3


def test_parse_columns_replaces_the_columns_only_if_all_are_good():
    schema = Schema()
    schema.add_column("old", "int8")
    with pytest.raises(DatasetError, match='Column 1 has no "name"'):
        schema.parse_columns([{"name": "new", "type": "int8"}, {"type": "int8"}])
    assert list(schema_columns(schema)[0]) == ["old"]
    schema.parse_columns([{"name": "z", "type": "int8"}, {"name": "a", "type": "int8"}])
    assert list(schema_columns(schema)[0]) == ["z", "a"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("", "int8"), TypeError),
        ((1, "int8"), TypeError),
        (("a", "bytes"), TypeError),
        (("a", "float"), TypeError),
        (("a", None), TypeError),
        (("a", np.complex64), TypeError),
        (("a", "int8", 3), TypeError),
        (("a", "int8", [1.5]), TypeError),
        (("a", "int8", [-2]), ValueError),
        (("taken", "int8"), ValueError),
    ],
)
def test_bad_columns_are_refused(arguments, error):
    schema = Schema()
    schema.add_column("taken", "int8")
    with pytest.raises(error):
        schema.add_column(*arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1 column 2"),
        ("[]", "must be of type dict"),
        ("{}", '"columns" is missing'),
        ('{"numrows": 1}', "unknown key 'numrows'"),
        ('{"numRows": -1}', "numRows must be at least 0"),
        ('{"columns": {"a": {}}}', "Column 'a' has no \"type\""),
        ('{"columns": {"a": {"type": "int8", "Shape": [2]}}}', "unknown key 'Shape'"),
        ('{"columns": {"a": {"type": "int8", "rank": 1000000000000}}}', "Column 'a': rank"),
        ('{"columns": {"a": {"type": "int8"}, "a": {"type": "int8"}}}', '"a" appears 2 times'),
        pytest.param("[" * 200_000, "schema.json", id="deep"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "schema.json"
    path.write_text(text)
    with pytest.raises(DatasetError, match=cause) as caught:
        Schema(path)
    assert str(path) in str(caught.value)


def test_bad_schema_arguments(tmp_path):
    with pytest.raises(ValueError, match=r"missing\.json"):
        Schema(tmp_path / "missing.json")
    with pytest.raises(ValueError, match="no columns"):
        schema_columns(Schema())
    with pytest.raises(TypeError, match="a Schema or the path"):
        schema_columns({"columns": {}})


SHAPES = st.none() | st.lists(st.integers(-1, 5), max_size=3)
TYPES = st.sampled_from(["bool", "uint64", "float16", "string"])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(st.text(min_size=1), st.tuples(TYPES, SHAPES), min_size=1))
def test_json_round_trip(columns):
    schema, again = Schema(), Schema()
    for name, (de_type, shape) in columns.items():
        schema.add_column(name, de_type, shape)
    again.from_json(json.loads(str(schema)))
    assert list(schema_columns(again)[0].items()) == list(schema_columns(schema)[0].items())


WORDS = st.sampled_from(["columns", "numRows", "name", "type", "rank", "shape", "int8"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(JSON)
def test_any_json_loads_or_is_refused_clearly(columns):
    schema = Schema()
    try:
        schema.from_json({"columns": columns})
    except DatasetError as error:
        assert "Invalid schema" in str(error)
    else:
        assert schema_columns(schema)[0]
