"""The steps by which an ordinary map or filter works on an item, or on some of its keys."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from loader._core.columns import copy_item
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.items import ITEM, Item, fields_by_name, rebuilt
from loader._core.operation import Operation, Specs, Transform, materialize, name_of, runs_user_code
from loader._operators.fusion import flattened, fused

Keys = tuple[str, ...]

# Far above the number of random operations in any plan, whose own streams count from 0.
_MEMBER_STREAMS = 1 << 20


def named_fields(value: Any, keys: Sequence[str]) -> Mapping[Any, Any]:
    """The members of an item by name. Raises unless it has all of `keys`."""
    fields = value if type(value) is dict else fields_by_name(value)
    if fields is None:
        wanted = f"the key {keys[0]!r}" if keys else "keys"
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


class ItemStep(Operation):
    """An operation whose input is an item."""

    def run(self, *values: Any) -> Any:
        return self.apply(*values)

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return None


class OnItem(ItemStep):
    """Runs a map's steps on the members `keys` of an item or, without any, on all of it."""

    def __init__(self, steps: Sequence[Transform], keys: Keys, outputs: Keys | None) -> None:
        self._steps = tuple(flattened(steps))
        self._keys, self._outputs = keys, outputs or keys
        self.random = any(isinstance(step, Operation) and step.random for step in self._steps)

    @property
    def signature(self) -> str:
        names = (step.signature if isinstance(step, Operation) else name_of(step) for step in self._steps)
        return ", ".join(names) + self._on_keys

    @property
    def name(self) -> str:
        return ", ".join(map(name_of, fused(self._steps))) + self._on_keys

    @property
    def members(self) -> Sequence[Transform]:
        return self._steps

    def on_stream(self, stream: int) -> Self:
        first = (stream + 1) * _MEMBER_STREAMS
        return self._with_steps(
            [
                step.on_stream(own) if isinstance(step, Operation) and step.random else step
                for own, step in enumerate(self._steps, first)
            ]
        )

    def fuse(self, following: Operation) -> Operation | None:
        if type(following) is not OnItem or runs_user_code([self, following]):
            return None
        if len(self._outputs) != 1 or not self._outputs == following._keys == following._outputs:
            return None
        return self._with_steps([*self._steps, *following._steps])

    def apply(self, *columns: Any) -> Item:
        value = self._given(columns[0])
        for call in self._calls:
            value = call(*value) if self._keys and isinstance(value, tuple) else call(value)
        return self._result(columns[0], value)

    @property
    def copies_its_input(self) -> bool:
        """Whether it may be given a borrowed item. Its other keys then stay as they are, perhaps deferred."""
        return bool(self._keys)

    @cached_property
    def _has_user_code(self) -> bool:
        return runs_user_code(self._steps)

    @cached_property
    def _calls(self) -> Sequence[Transform]:
        *earlier, last = fused(self._steps)
        # A result under a key may stay deferred, so that a batch has it written into place.
        return *earlier, last.run if isinstance(last, Operation) and self._outputs else last

    @property
    def _on_keys(self) -> str:
        return f" on {', '.join(self._keys)}" if self._keys else ""

    def _with_steps(self, steps: Sequence[Transform]) -> Self:
        changed = copy.copy(self)
        vars(changed).pop("_calls", None)
        changed._steps = tuple(steps)
        changed.random = any(isinstance(step, Operation) and step.random for step in steps)
        return changed

    def _given(self, item: Item) -> Any:
        if not self._keys:
            return item.value
        if not self._has_user_code:
            return values_at(item.value, self._keys)
        fields = named_fields(item.value, self._keys)
        return tuple([copy_item(fields[key]) for key in self._keys])

    def _result(self, item: Item, value: Any) -> Item:
        outputs = self._outputs
        if not outputs:
            return Item(value)
        members = value if len(outputs) > 1 and isinstance(value, tuple) else (value,)
        if len(members) != len(outputs):
            raise DataError(
                f"map returned {len(members)} values for the {len(outputs)} keys {list(outputs)}. "
                "Return a tuple with one value for each of output_columns."
            )
        return Item(replaced(item.value, self._keys, outputs, members))


class AwaitedOnItem:
    """An `OnItem` of which some steps are `async def`."""

    def __init__(self, on_item: OnItem) -> None:
        self._on_item = on_item
        self.__name__ = on_item.signature

    async def __call__(self, item: Item) -> Item:
        on_item = self._on_item
        value = on_item._given(item)
        for call in on_item.members:
            value = call(*value) if on_item._keys and isinstance(value, tuple) else call(value)
            value = await value if inspect.isawaitable(value) else value
        return on_item._result(item, value)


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


@dataclass(frozen=True)
class AskingItem:
    """A predicate or a measure, which is given the members `keys` of an item or, with `ITEM`, all of it."""

    function: Callable[..., Any]
    keys: Keys

    @property
    def __name__(self) -> str:
        return name_of(self.function)

    def __call__(self, item: Item) -> Any:
        if self.keys == (ITEM,):
            return self.function(item.value)
        return self.function(*values_at(item.value, self.keys))
