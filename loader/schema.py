"""`Schema`: the names, types and shapes of a dataset's columns, and its JSON form."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from loader._core import checks
from loader._core.dtypes import ColumnSpec, to_dtype
from loader._core.errors import SYNTAX_HEADLINE, DatasetError, pipeline_error
from loader._core.paths import existing_file

__all__ = ["Schema"]

_TYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "string"),
)
_SCHEMA_KEYS = ("columns", "datasetType", "numRows")
# Files written for MindSpore often carry "t_impl", which names a storage class of its own.
_COLUMN_KEYS = ("name", "type", "rank", "shape", "t_impl")
_MOST_DIMENSIONS = 32
_LARGEST_FILE_BYTES = 64 * 2**20


class Schema:
    """The columns of a dataset, each with a type and a shape.

    Args:
        schema_file: A JSON file to load, as `from_json` describes it.
    """

    def __init__(self, schema_file: str | os.PathLike[str] | None = None) -> None:
        self._columns: dict[str, ColumnSpec] = {}
        self._num_rows = 0
        self._dataset_type = ""
        self.schema_file = ""
        if schema_file is not None:
            self.schema_file = path = existing_file("schema_file", schema_file)
            try:
                self._load(_read_json(Path(path)))
            except (TypeError, ValueError, RecursionError) as error:
                raise _invalid(f"schema file {path}", error) from error

    def __str__(self) -> str:
        return self.to_json()

    def add_column(self, name: str, de_type: object, shape: list[int] | None = None) -> None:
        """Add a column after the others.

        Args:
            name: The column's name.
            de_type: A name such as "int32" or "string", a NumPy type or a MindSpore dtype.
            shape: Its dimensions, with -1 for one that varies. `[]` is a scalar, and None is `[-1]`.
        """
        if not checks.instance("name", name, str):
            raise TypeError("name must not be empty.")
        if name in self._columns:
            raise ValueError(f"The schema already has a column '{name}'.")
        dtype = to_dtype("de_type", de_type)
        # A name must be spelled exactly: NumPy would read "float" as float64, and "i8" as int64.
        if (de_type if isinstance(de_type, str) else _type_name(dtype)) not in _TYPE_NAMES:
            raise TypeError(f"Unknown column type {de_type!r}. The types are {', '.join(_TYPE_NAMES)}.")
        if shape is None:
            shape = [-1]
        if not isinstance(shape, list | tuple):
            raise checks.wrong_type("shape", shape, "a list of int")
        checks.integer("The length of shape", len(shape), 0, _MOST_DIMENSIONS)
        sizes = [checks.integer("Each size in shape", size, -1) for size in shape]
        self._columns[name] = ColumnSpec(tuple(None if size == -1 else size for size in sizes), dtype)

    def parse_columns(self, columns: Any) -> None:
        """Replace the columns with those of a list of dicts, or of a dict of dicts sorted by name.

        Each has a "type" and, in a list, a "name". It is a scalar unless it has a "shape" or a "rank".
        """
        try:
            self._columns = _parse_columns(columns)
        except (TypeError, ValueError) as error:
            raise _invalid("columns", error) from error

    def from_json(self, json_obj: dict[str, Any]) -> None:
        """Load parsed JSON: "columns" as `parse_columns` takes them, and "numRows" to cap the rows."""
        try:
            self._load(json_obj)
        except (TypeError, ValueError) as error:
            raise _invalid("schema", error) from error

    def to_json(self) -> str:
        """Return the schema as JSON text."""
        document: dict[str, Any] = {"columns": [_to_entry(*item) for item in self._columns.items()] or None}
        if self._dataset_type:
            document["datasetType"] = self._dataset_type
        if self._num_rows:
            document["numRows"] = self._num_rows
        return json.dumps(document, indent=2, ensure_ascii=False)

    @staticmethod
    def get_num_rows(schema: Schema | str | os.PathLike[str]) -> int:
        """Return the "numRows" of a schema or a schema file, or 0 if it has none."""
        return _to_schema(schema)._num_rows

    def _load(self, document: object) -> None:
        fields = _fields("The schema", document, _SCHEMA_KEYS)
        num_rows = checks.integer("numRows", fields.get("numRows", 0))
        dataset_type = checks.instance("datasetType", fields.get("datasetType", ""), str)
        if not fields.get("columns"):
            raise ValueError('"columns" is missing or empty.')
        self._columns = _parse_columns(fields["columns"])
        self._num_rows, self._dataset_type = num_rows, dataset_type


def schema_columns(schema: Schema | str | os.PathLike[str]) -> tuple[dict[str, ColumnSpec], int | None]:
    """Return the columns of a `schema` argument, in order, and its cap on the rows if it has one."""
    schema = _to_schema(schema)
    if not schema._columns:
        raise ValueError("schema has no columns. Add some with add_column().")
    return dict(schema._columns), schema._num_rows or None


def _to_schema(schema: object) -> Schema:
    if isinstance(schema, str | os.PathLike):
        return Schema(schema)
    if not isinstance(schema, Schema):
        raise checks.wrong_type("schema", schema, "a Schema or the path of a schema file")
    return schema


def _read_json(path: Path) -> object:
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise ValueError(f"It is larger than the limit of {_LARGEST_FILE_BYTES >> 20} MiB.")
    return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'The key "{key}" appears {count} times in one object.')
    return dict(pairs)


def _parse_columns(columns: object) -> dict[str, ColumnSpec]:
    if isinstance(columns, dict):
        columns = [
            {**checks.instance(f"Column '{name}'", columns[name], dict), "name": name}
            for name in sorted(columns)
        ]
    if not isinstance(columns, list | tuple):
        raise checks.wrong_type("columns", columns, "a list or a dict")
    parsed = Schema()
    for position, column in enumerate(columns):
        if "name" not in checks.instance(f"Column {position}", column, dict):
            raise ValueError(f'Column {position} has no "name".')
        title = f"Column {column['name']!r}"
        if "type" not in _fields(title, column, _COLUMN_KEYS):
            raise ValueError(f'{title} has no "type".')
        try:
            rank = checks.integer("rank", column.get("rank", 0), 0, _MOST_DIMENSIONS)
            parsed.add_column(column["name"], column["type"], column.get("shape", [-1] * rank))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{title}: {error}") from error
    return parsed._columns


def _fields(title: str, value: object, keys: tuple[str, ...]) -> dict[str, Any]:
    fields = checks.instance(title, value, dict)
    for key in fields:
        if key not in keys:
            raise ValueError(f"{title} has the unknown key {key!r}. The keys are {', '.join(keys)}.")
    return fields


def _to_entry(name: str, spec: ColumnSpec) -> dict[str, Any]:
    shape = [-1 if size is None else size for size in spec.shape or ()]
    entry = {"name": name, "rank": len(shape), "shape": shape, "type": _type_name(spec.dtype)}
    if shape == [-1]:
        del entry["shape"]
    return entry


def _type_name(dtype: Any) -> str:
    return "string" if dtype.kind == "U" else str(dtype.name)


def _invalid(what: str, error: Exception) -> DatasetError:
    return pipeline_error(f"Invalid {what}: {error}", headline=SYNTAX_HEADLINE)
