"""Chooses the columns of an Arrow schema, and settles their types where files differ."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from typing import Any

from loader._core.errors import DataError
from loader._formats.parquet.arrow_fields import pa

Schema = tuple[tuple[str, Any], ...]
"""Each column's name and Arrow type."""

_Kind = str | tuple[tuple[str, "_Kind"], ...]
"""A type without what makes no difference to its Python values. A nested one lists its members."""

# pandas stores an unnamed index only in those shards where it is not a plain range.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def chosen_names(schema: Any, columns: tuple[str, ...] | None) -> list[str]:
    """Return the columns to read, or raise `DataError`."""
    counts = collections.Counter(schema.names)
    names = columns or [name for name in schema.names if not _PANDAS_INDEX.fullmatch(name)]
    for name in names:
        if not counts[name]:
            raise DataError(f"It has no column {name!r}. Its columns are {schema.names}.")
        if counts[name] > 1:
            raise DataError(f"It has {counts[name]} columns named {name!r}.")
    if not names:
        raise DataError("It has no columns.")
    return list(names)


def difference(schema: Schema, usual: Schema) -> str | None:
    """Say why a schema cannot be merged with the usual one, if it cannot."""
    own = dict(schema)
    for name, kind in usual:
        if (other := own.pop(name, None)) is None:
            return f"it has no column {name!r}"
        if not _agree(_kind(other), _kind(kind)) and _common_type([kind, other]) is None:
            return f"its column {name!r} is {other}, not {kind}"
    return f"it also has the column {next(iter(own))!r}" if own else None


def common_types(schemas: Iterable[Schema]) -> dict[str, Any]:
    """Return the type to cast to, for each column whose values would differ in kind between the files."""
    types = collections.defaultdict(list)
    for schema in schemas:
        for name, kind in schema:
            types[name].append(kind)
    differing = {name: some for name, some in types.items() if len({_kind(kind) for kind in some}) > 1}
    common = {name: _common_type(some) for name, some in differing.items()}
    return {name: kind for name, kind in common.items() if kind is not None}


def _common_type(kinds: list[Any]) -> Any:
    if any(map(pa.types.is_string, kinds)) and any(map(pa.types.is_binary, kinds)):
        return None  # pyarrow would turn the text into bytes
    try:
        schemas = [pa.schema([("value", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _kind(kind: Any) -> _Kind:
    types = pa.types
    if types.is_dictionary(kind):
        return _kind(kind.value_type)
    if types.is_struct(kind):
        return tuple(sorted(((field.name, _kind(field.type)) for field in kind), key=lambda pair: pair[0]))
    if types.is_list(kind) or types.is_large_list(kind):
        return (("[]", _kind(kind.value_type)),)
    if types.is_fixed_size_list(kind):
        return ((f"[{kind.list_size}]", str(kind.value_type)),)
    if types.is_map(kind):
        return (("[key]", _kind(kind.key_type)), ("[value]", _kind(kind.item_type)))
    if types.is_timestamp(kind):
        return f"timestamp in {kind.tz}"
    if types.is_integer(kind) and not types.is_uint64(kind):
        return "int"
    return str(kind).removeprefix("large_").removesuffix("_view")


def _agree(first: _Kind, second: _Kind) -> bool:
    """Whether two kinds are alike. A writer that saw only nulls gives the type "null", which is like any."""
    if isinstance(first, str) or isinstance(second, str):
        return first == second or "null" in (first, second)
    return [name for name, _ in first] == [name for name, _ in second] and all(
        _agree(one, other) for (_, one), (_, other) in zip(first, second, strict=True)
    )
