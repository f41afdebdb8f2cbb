"""The tokenize node, and what it does to one row or to a whole part of a corpus."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader._core import checks, columnar
from loader._core.columnar import Column
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.model_inputs import LABELS
from loader._core.operation import Specs
from loader._core.table import Table
from loader._operators.base.node import Node, Request
from loader._operators.item_steps import ItemStep, named_fields
from loader._operators.map import Map
from loader._operators.tokenize.chats import ChatTemplate, labelled
from loader._operators.tokenize.encoder import Encoder
from loader._operators.tokenize.loading import load

_NAMES_OF_CHATS = re.compile("messag|conversation|chat|dialog", re.IGNORECASE)
_BY_REFERENCE = "Hugging Face's tokenizers, since fastokens does not support this one"


class Tokenizing(ItemStep):
    """Puts ids under the key `to`, in place of the text or the chat under `column`."""

    def __init__(self, encoder: Encoder, template: ChatTemplate | None, column: str, to: str) -> None:
        self.encoder, self.template, self.column, self.to = encoder, template, column, to

    @property
    def name(self) -> str:
        return "tokenize"

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return (ColumnSpec((None,), np.dtype(np.int32)),)

    def apply(self, *columns: Any) -> Any:
        (value,) = columns
        if type(value) is not Item:
            return self._of_text(value)
        fields = {self.column: value.value} if isinstance(value.value, str) else value.value
        fields = named_fields(fields, [self.column])
        given = fields[self.column]
        if isinstance(given, list | tuple) and given and not isinstance(given[0], str):
            return Item(self._replaced(fields, self._of_chat(given, fields.get("tools"))))
        return Item(self._replaced(fields, {self.to: self._of_text(given)}))

    def apply_to_part(self, rows: Column) -> tuple[Column, list[tuple[int, DataError]]]:
        """The good rows of a column of items, tokenized, and the place and the fault of each other row."""
        texts = rows.fields.get(self.column) if isinstance(rows, Table) else None
        if isinstance(rows, Table) and isinstance(texts, list) and set(map(type, texts)) == {str}:
            try:
                return Table(self._replaced(rows.fields, {self.to: self.encoder.encode(texts)})), []
            except DataError:
                pass
        good, bad = [], []
        for place, item in enumerate(columnar.values_of(rows)):
            try:
                good.append(self.apply(item))
            except DataError as fault:
                bad.append((place, fault))
        return columnar.joined(good), bad

    def _of_text(self, text: Any) -> Array:
        if isinstance(text, np.ndarray) and not text.ndim:
            text = text.item()
        if not isinstance(text, str):
            cure = "Decode it first." if isinstance(text, bytes) else "Filter such rows out first."
            raise DataError(f"'{self.column}' must be a str or a list of messages, got {text!r:.80}. {cure}")
        return self.encoder.encode([text]).flat.copy()

    def _of_chat(self, messages: Any, tools: Any) -> dict[str, Array]:
        if self.template is None:
            raise DataError(
                f"'{self.column}' holds a list, and the tokenizer has no chat template. Use that of an "
                "instruction-tuned model, or pass a Hugging Face tokenizer whose chat_template you have set."
            )
        ids, labels = labelled(self.template.pieces(messages, tools), self.encoder)
        return {self.to: ids, LABELS: labels}

    def _replaced(self, fields: Any, new: dict[str, Any]) -> dict[Any, Any]:
        return {key: value for key, value in fields.items() if key != self.column} | new


@dataclass(frozen=True, eq=False, kw_only=True)
class Tokenize(Map):
    """The node of `tokenize`: a map whose one step is `tokenizing`."""

    tokenizing: Tokenizing

    @property
    def label(self) -> str:
        is_compiled = self.tokenizing.encoder.is_compiled
        return f"tokenize({self.tokenizing.column}, by {'fastokens' if is_compiled else _BY_REFERENCE})"

    @property
    def signature(self) -> str:
        return "tokenize"

    @property
    def details(self) -> list[object]:
        step = self.tokenizing
        template = step.template and hashlib.sha256(step.template.source.encode()).hexdigest()[:16]
        return [
            *("tokenizer", step.encoder.digest, "eos", step.encoder.end_tokens),
            *("column", step.column, "to", step.to, "chat template", template),
        ]

    @property
    def is_fast(self) -> bool:
        """Whether a shuffle can afford to tokenize its whole buffer, to start or to resume.

        Stored positions rest on it, so it must not depend on what is installed.
        """
        return self.tokenizing.encoder.is_fast_kind and not _NAMES_OF_CHATS.search(self.tokenizing.column)


def tokenize_builder(
    tokenizer: object, column: object, to: object, eos: object
) -> Callable[[tuple[Node, ...]], Node]:
    """Check the arguments of `tokenize`, load the tokenizer, and return what builds the node."""
    column, to = checks.instance("column", column, str), checks.instance("to", to, str)
    loaded = load(tokenizer)
    template = ChatTemplate(loaded.chat_template, loaded.special_tokens) if loaded.chat_template else None
    step = Tokenizing(Encoder(loaded, eos), template, column, to)

    def build(inputs: tuple[Node, ...]) -> Node:
        if inputs[0].is_batched:
            raise ValueError("tokenize works on rows. Call it before batch().")
        names = (None, None) if inputs[0].has_items else ((column,), (to,))
        return Tokenize(inputs, (step,), *names, tokenizing=step, request=Request(processes=True))

    return build
