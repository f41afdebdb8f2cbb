"""The commonest pipeline, as one loop: the user's source, maps of one column, and a plain batch.

On small rows the calls between readers cost more than the user's own code. This loop makes the same
checks and copies without them, and hands whatever is out of the ordinary back to the readers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.columns import SMALL_BYTES, Row, ensure_owned, to_column
from loader._engine.operator_readers import MapReader
from loader._engine.readers import Context, Reader, SourceReader, source_error
from loader._engine.stacking import ArrayStack, Stack
from loader._plan.user_source import UserRows

_NUMBERS = (int, float, bool, np.number, np.bool_)


class TightLoop:
    """Reads a batch's rows after the first, which has shown what they look like."""

    def __init__(self, source: SourceReader, rows: UserRows, maps: Sequence[MapReader]) -> None:
        self._source, self._rows, self._maps = source, rows, maps
        self._position = (maps[0].position or 0) if maps else 0
        self._calls = [(reader.stage, reader.calls[0], reader) for reader in maps]

    @classmethod
    def over(cls, reader: Reader) -> TightLoop | None:
        """Return the loop for a batch's input, if that has the right form."""
        maps: list[MapReader] = []
        while isinstance(reader, MapReader) and reader.is_one_user_function:
            maps.insert(0, reader)
            reader = reader.input
        if not isinstance(reader, SourceReader) or len({each.position for each in maps}) > 1:
            return None
        rows = reader.source
        if not isinstance(rows, UserRows) or rows.types is not None or rows.reads_in_bulk:
            return None
        return cls(reader, rows, maps)

    def suits(self, stacks: Sequence[Stack]) -> bool:
        """Whether the rows are small numeric arrays."""
        main = stacks[self._position]
        return isinstance(main, ArrayStack) and 0 < main.out[:1].nbytes <= 8 * SMALL_BYTES

    def fill(self, refs: Sequence[Any], context: Context, stacks: Sequence[Stack]) -> None:
        """Add the rows of `refs` to `stacks`."""
        main = stacks[self._position]
        assert isinstance(main, ArrayStack)
        shape, dtype, row_bytes = main.out.shape[1:], main.out.dtype, main.out[:1].nbytes
        target, end = main.out.reshape(-1).view(np.uint8).data, main.filled * row_bytes
        # Numbers cannot change, so they are only listed here, and converted together at the end.
        others: list[tuple[int, list[Any]]] = [(at, []) for at in range(len(stacks)) if at != self._position]
        data, width, position, calls = self._rows.data, len(stacks), self._position, self._calls
        status, source_stage, ndarray, plain_type = context.status, self._source.stage, np.ndarray, None
        for ref in refs:
            status.row = ref
            status.stage = source_stage
            try:
                row = data[ref]
                if type(row) is not tuple or len(row) != width:
                    row = (row,) if width == 1 and type(row) is ndarray else self._rows.to_row(row)
                value = row[position]
                if type(value) is not ndarray or value.dtype is not plain_type:
                    value = to_column(value)
                    plain_type = (
                        value.dtype if type(value) is ndarray and value.dtype.kind in "biufc" else None
                    )
                for at, listed in others:
                    item = row[at]
                    listed.append(item if isinstance(item, _NUMBERS) else ensure_owned([to_column(item)], 0))
            except (Exception, SystemExit) as error:
                raise source_error(error, self._rows, self._source.label, ref) from error
            for stage, call, reader in calls:
                status.stage = stage
                try:
                    value = call(value.copy() if type(value) is ndarray else ensure_owned([value], 0))
                except (Exception, SystemExit) as error:
                    raise reader.explain(error, ref, call) from error
                if type(value) is not ndarray or value.dtype is not dtype:
                    (value,) = reader.to_columns(value, ref)
            start = end
            end += row_bytes
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                target[start:end] = value.tobytes()  # NumPy's own assignment takes twice as long
            else:
                main.filled = start // row_bytes
                main.add(value)
                if main.out.dtype is not dtype:  # a float has come after ints
                    dtype, row_bytes = main.out.dtype, main.out[:1].nbytes
                    target, end = main.out.reshape(-1).view(np.uint8).data, main.filled * row_bytes
        for at, listed in others:
            self._add_listed(stacks[at], listed, refs)

    def _add_listed(self, stack: Stack, listed: Row, refs: Sequence[Any]) -> None:
        if (
            isinstance(stack, ArrayStack)
            and len(set(map(type, listed))) == 1
            and isinstance(listed[0], _NUMBERS)
        ):
            together = np.array(listed)
            rounded = isinstance(listed[0], int) and together.dtype.kind == "f"  # ints past int64
            if together.dtype is stack.out.dtype and stack.out.ndim == 1 and not rounded:
                stack.out[stack.filled :] = together
                return
        for ref, item in zip(refs, listed, strict=True):
            try:
                column = to_column(item)
            except TypeError as error:  # an int of more than 64 bits
                raise source_error(error, self._rows, self._source.label, ref) from error
            stack.add(column)
