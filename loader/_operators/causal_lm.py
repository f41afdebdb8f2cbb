"""The operator that makes a batch of token ids into a causal language model's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loader._core.columns import Row
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError, library_error
from loader._core.items import ITEM, Item
from loader._core.model_inputs import SEGMENT_IDS, causal_lm_inputs
from loader._core.operation import Specs, materialize
from loader._operators.base.node import RowWise, Stage
from loader._operators.base.readers import Context, Reader, ReaderSetup, RowWiseReader
from loader._operators.base.refs import RowRef, origin_of
from loader._operators.batch.node import Batch
from loader._operators.item_steps import named_fields

_UNKNOWN_PADDING = (
    "The batch is padded, and nothing says where. Use pack(length, column, method='best_fit').batch(n), or "
    "give each row an attention_mask of ones before it is padded."
)


@dataclass(frozen=True, eq=False)
class ForCausalLM(Stage, RowWise):
    """The node of `for_causal_lm`, which runs wherever the batch is made.

    Its rows are always items, since they hold settings beside arrays.
    """

    column: str

    @property
    def label(self) -> str:
        return "for_causal_lm"

    @property
    def signature(self) -> str:
        return "for_causal_lm"

    @property
    def details(self) -> list[object]:
        return ["column", self.column]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.input.columns
        return (ITEM,)

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return _CausalLMReader(self, stage, *inputs)


class _CausalLMReader(RowWiseReader):
    def __init__(self, node: ForCausalLM, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self._column, self._names = node.column, None if node.input.has_items else node.input.columns
        self._is_padded = any(isinstance(below, Batch) and below.padding for below in node.walk())

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        try:
            if self._names is None:
                batch = named_fields(row[0].value, ())
            else:
                batch = dict(zip(self._names, map(materialize, row), strict=True))
            if self._is_padded and SEGMENT_IDS not in batch and "attention_mask" not in batch:
                raise DataError(_UNKNOWN_PADDING)
            return [Item(causal_lm_inputs(batch, self._column))]
        except DataError as error:
            raise library_error(error, self.label, origin_of(ref)) from error
