"""How stages work on an item: on all of it, or on some of its keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loader._core.columns import Row, copy_item
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.items import ITEM, Item, fields_by_name, rebuilt
from loader._core.operation import Operation, Specs, materialize
from loader._operators.base.column_mapping import ColumnMapping, Take
from loader._operators.base.node import Node
from loader._operators.base.readers import borrowed

Keys = tuple[str, ...]
WHOLE = (ITEM,)


def named_fields(value: Any, keys: Collection[str]) -> Mapping[Any, Any]:
    """The members of an item by name. Raises unless it has all of `keys`."""
    fields = value if type(value) is dict else fields_by_name(value)
    if fields is None:
        wanted = f"the key {next(iter(keys))!r}" if keys else "keys"
        raise DataError(f"The row must be a dict or a dataclass with {wanted}, got {type(value).__name__}.")
    for key in keys:
        if key not in fields:
            raise DataError(f"The row has no key {key!r}. Its keys are {list(fields)!r:.400}.")
    return fields


def values_at(value: Any, keys: Sequence[str]) -> tuple[Any, ...]:
    """The members of an item under these keys."""
    fields = named_fields(value, keys)
    return tuple([materialize(fields[key]) for key in keys])


def replaced(value: Any, old: Keys, new: Keys, members: Sequence[Any]) -> Any:
    """A new item, with `members` under the keys `new` in place of the keys `old`.

    It is a dict, unless the keys stay the same.
    """
    fields = named_fields(value, old)
    changed = dict(zip(new, members, strict=True))
    if old == new:
        return rebuilt(value, {**fields, **changed})
    renamed = dict(zip(old, new, strict=True)) if len(old) == len(new) else {}
    kept = {
        renamed.get(key, key): member for key, member in fields.items() if key in renamed or key not in old
    }
    return kept | changed


@dataclass(frozen=True)
class KeyMapping:
    """Which keys of an item a stage reads and writes. `WHOLE` stands for the item itself."""

    names: Keys
    outputs: Keys

    @property
    def inputs(self) -> Keys:
        """Members are found by name."""
        return self.names

    def given(self, row: Row, take: Take) -> tuple[Any, ...]:
        """The arguments of a stage's function. Other members are not copied, and may stay deferred."""
        if self.names == WHOLE:
            return (take(row, 0).value,)
        own = materialize if take is borrowed else copy_item
        return tuple(map(own, map(named_fields(row[0].value, self.names).__getitem__, self.names)))

    def results(self, value: Any) -> Row:
        """What the function returned, as a value for each output."""
        return list(value) if len(self.outputs) > 1 and isinstance(value, tuple) else [value]

    def arrange(self, row: Row, results: Sequence[Any]) -> Row:
        """The row with the results in place of the arguments."""
        if self.outputs == WHOLE:
            return [Item(results[0])]
        return [
            Item(replaced(row[0].value, () if self.names == WHOLE else self.names, self.outputs, results))
        ]


def mapping_over(node: Node, names: Keys | None, stage: str) -> ColumnMapping | KeyMapping:
    """That of a stage which only looks at some columns or keys of a node's rows, by default at all."""
    names = names or node.columns
    return KeyMapping(names, names) if node.has_items else ColumnMapping.of(node.columns, names, None, stage)


class ItemStep(Operation):
    """An operation that is given the `Item` itself, as a column."""

    def run(self, *values: Any) -> Any:
        return self.apply(*values)

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return None


class Picking(ItemStep):
    """Keeps some keys."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    @property
    def signature(self) -> str:
        return f"project {', '.join(self._keys)}"

    def apply(self, *columns: Any) -> Item:
        fields = named_fields(columns[0].value, self._keys)
        return Item({key: fields[key] for key in self._keys})


class Renaming(ItemStep):
    """Gives some keys other names."""

    def __init__(self, old: Keys, new: Keys) -> None:
        self._old, self._new = old, new

    @property
    def signature(self) -> str:
        return f"rename {', '.join(self._old)} to {', '.join(self._new)}"

    def apply(self, *columns: Any) -> Item:
        fields = named_fields(columns[0].value, self._old)
        if taken := [key for key in self._new if key in fields and key not in self._old]:
            raise DataError(f"The row has the key {taken[0]!r} already.")
        return Item(replaced(columns[0].value, self._old, self._new, [fields[key] for key in self._old]))


class Merging(ItemStep):
    """Makes one item of a zip's: a dict if all are mappings, and else a tuple."""

    @property
    def signature(self) -> str:
        return "merge"

    def apply(self, *columns: Any) -> Item:
        values = tuple(item.value for item in columns)
        if not all(isinstance(value, Mapping) for value in values):
            return Item(values)
        merged: dict[Any, Any] = {}
        for value in values:
            if shared := [key for key in value if key in merged]:
                raise DataError(f"Two parts of a zip have the key {shared[0]!r}. Rename one of them.")
            merged.update(value)
        return Item(merged)


class Spreading(ItemStep):
    """Makes a column of each key. Without keys, the item is the one column."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    @property
    def signature(self) -> str:
        return "columns"

    def apply(self, *columns: Any) -> tuple[Any, ...]:
        return values_at(columns[0].value, self._keys) if self._keys else (columns[0].value,)
