"""The operators of `Dataset` that feed a language model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from loader._core import checks
from loader._operators.causal_lm import ForCausalLM
from loader._operators.pack.node import pack_builder
from loader._operators.tokenize.node import tokenize_builder
from loader.dataset.calls import operator
from loader.dataset.pipeline import Pipeline

if TYPE_CHECKING:
    from loader.dataset.operators import Dataset

Columns = str | Sequence[str]


class Tokens(Pipeline):
    """The part of `Dataset` that has the operators for language models."""

    @operator
    def tokenize(
        self, tokenizer: object, column: str = "text", *, to: str = "ids", eos: int | str | None = "auto"
    ) -> Dataset:
        """Replace the text in `column` by its token ids, an int32 array under `to`. Other columns are kept.

        The ids are those of Hugging Face's `tokenizers`, with the special tokens that the tokenizer adds, and
        no truncation or padding. A compiled tokenizer makes them where it can, and `explain()` says which.

        A list of messages, each a dict of "role" and "content", goes through the tokenizer's chat template,
        with the row's "tools" if it has any. The row then also gets "labels": the ids of the assistant's
        turns, and -100 elsewhere.

        A chat template that writes today's date gets the date on which the pipeline was built. A tokenizer
        with BPE dropout is refused. The compiled tokenizer uses one thread in each worker, unless
        `FASTOKENS_BPE_THREADS` is set.

        Args:
            tokenizer: A `tokenizer.json`, a model's folder or its name on the Hugging Face Hub, or a fast
                tokenizer of `transformers` or `tokenizers`.
            column: The name of the text or the messages. An item that is a str is taken as the text.
            to: The name of the ids.
            eos: The id that ends each text, or None to add none. "auto" is the tokenizer's own, unless its
                rules end each text already. A chat ends as its template says.
        """
        tokenized = self._then(tokenize_builder(tokenizer, column, to, eos))
        tokenized._node()  # batches are refused here
        return tokenized

    @operator
    def pack(
        self,
        length: int,
        column: Columns,
        *,
        method: str = "split",
        pad_value: float | Mapping[str, float] = 0,
        overlong: str = "split",
        carry: Columns | None = None,
    ) -> Dataset:
        """Join the sequences in `column` into rows of exactly `length`. By default no token is lost.

        A row has only `column`, `segment_ids` (from 1, and 0 for padding), `positions` and `carry`.

        Args:
            length: The tokens in each row.
            column: The sequences' name, or several, which are packed alike. Ints become int64.
            method: "split" puts all end to end and cuts wherever a row is full, so only the last is padded.
                "best_fit" cuts no sequence that fits in a row, and changes their order a little.
            pad_value: What to pad with, or that for some columns by name. Unless it is named, "labels" is
                padded with -100.
            overlong: What becomes of a sequence that is longer than a row. "split" goes on in the next rows,
                "truncate" keeps its first `length` tokens, "drop" leaves it out, and "error" raises.
            carry: Other keys of the items, such as their images. Each becomes a list with a value for each
                segment of the row, so a sequence that is cut has its value in each of its rows.
        """
        if carry is not None and not self._has_items:
            raise ValueError("carry needs rows that are items, since a column cannot hold lists.")
        return self._then(pack_builder(length, column, method, pad_value, overlong, carry))

    @operator
    def for_causal_lm(self, column: str = "ids") -> Dataset:
        """Make each batch a dict for `model(**batch)`, which then attends and predicts within documents only.

        It has `input_ids`, `position_ids`, and `labels`: a "labels" column or else the ids, with -100 at
        padding and at each document's first token. `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and
        `max_length_k` bound the documents for FlashAttention. `use_cache` is False, since Transformers looks
        for documents only then. Other columns are kept. Without `pack`, each row is one document.

        Args:
            column: The name of the token ids.
        """
        if not self._node().is_batched:
            raise ValueError("for_causal_lm works on batches. Call it after batch().")
        inputs = self._then(partial(ForCausalLM, column=checks.instance("column", column, str)))
        inputs._has_items = True
        return inputs
