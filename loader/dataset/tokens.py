"""The operators of `Dataset` that feed a language model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from loader._operators.pack.node import pack_builder
from loader.dataset.calls import operator
from loader.dataset.pipeline import Pipeline

if TYPE_CHECKING:
    from loader.dataset.operators import Dataset

Columns = str | Sequence[str]


class Tokens(Pipeline):
    """A base of `Dataset`."""

    @operator
    def pack(
        self,
        length: int,
        column: Columns,
        *,
        method: str = "split",
        pad_value: float | Mapping[str, float] = 0,
    ) -> Dataset:
        """Join the sequences in `column` into rows of exactly `length`. No token is lost.

        A row has `column`, `segment_ids` (from 1, and 0 for padding) and `positions`, and nothing else.

        Args:
            length: The tokens in each row.
            column: The sequences' name, or several, which are packed alike. Ints become int64.
            method: "split" puts all end to end and cuts wherever a row is full, so only the last is padded.
                "best_fit" cuts no sequence that fits in a row, and changes their order a little.
            pad_value: What to pad with, or that for some columns by name.
        """
        return self._then(pack_builder(length, column, method, pad_value))
