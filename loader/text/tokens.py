"""Operations on columns of tokens."""

from __future__ import annotations

import numpy as np

from loader._core import checks
from loader._core.casts import checked_cast
from loader._core.dtypes import Array, ColumnSpec, is_number, to_dtype
from loader._core.errors import SYNTAX_HEADLINE, DataError, pipeline_error
from loader._core.operation import Specs
from loader._core.strings import pack_strings
from loader.text.columns import require_rank, strings_of
from loader.text.vocab import Vocab
from loader.transforms.base import OneColumnOperation

_SEQUENCES = "a vector, or a batch of vectors"


class Lookup(OneColumnOperation):
    """Replace each token with its id.

    Args:
        vocab: The vocabulary.
        unknown_token: The token of the vocabulary that stands for all others. Without it, they are an error.
        data_type: The type of the ids: a NumPy type, its name or a MindSpore dtype that holds them exactly.
    """

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: object = np.int32) -> None:
        self.vocab = checks.instance("vocab", vocab, Vocab)
        self.unknown_token = unknown_token
        self.data_type = to_dtype("data_type", data_type)
        if unknown_token is not None and checks.instance("unknown_token", unknown_token, str) not in vocab:
            message = f"unknown_token, {unknown_token!r}, is not in the vocabulary."
            raise pipeline_error(message, headline=SYNTAX_HEADLINE)
        if not is_number(self.data_type):
            raise pipeline_error(
                f"data_type must be a type of numbers, got {data_type}.", headline=SYNTAX_HEADLINE
            )

    def apply_one(self, column: Array) -> Array:
        ids, tokens = self.vocab._ids, strings_of(column)
        unknown = -1 if self.unknown_token is None else ids[self.unknown_token]
        found = [ids.get(token, unknown) for token in tokens]
        if unknown == -1 and -1 in found:
            raise DataError(
                f"The token {tokens[found.index(-1)]!r:.80} is not in the vocabulary. Give an unknown_token."
            )
        numbers = np.array(found, np.int32).reshape(column.shape)
        return (
            numbers if numbers.dtype == self.data_type else checked_cast(numbers, self.data_type, "An id is")
        )

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.data_type),)


class Truncate(OneColumnOperation):
    """Keep the start of a vector of any type, or of each vector in a batch.

    Args:
        max_seq_len: The most items to keep.
    """

    def __init__(self, max_seq_len: int) -> None:
        self.max_seq_len = checks.integer("max_seq_len", max_seq_len, 1, checks.INT32_MAX)

    def apply_one(self, column: Array) -> Array:
        return require_rank(column, (1, 2), _SEQUENCES)[..., : self.max_seq_len]

    def infer_one(self, spec: ColumnSpec) -> Specs:
        if not spec.shape or spec.shape[-1] is None:
            return (spec,)
        return (ColumnSpec((*spec.shape[:-1], min(spec.shape[-1], self.max_seq_len)), spec.dtype),)


class AddToken(OneColumnOperation):
    """Add a token to a vector of tokens, or to each vector in a batch.

    Args:
        token: The token.
        begin: Whether it comes first or last.
    """

    def __init__(self, token: str, begin: bool = True) -> None:
        self.token = checks.instance("token", token, str)
        self.begin = checks.boolean("begin", begin)

    def apply_one(self, column: Array) -> Array:
        strings_of(require_rank(column, (1, 2), _SEQUENCES))
        added = np.full((*column.shape[:-1], 1), pack_strings([self.token]))
        tokens = column if column.size else column.astype(added.dtype)
        return np.concatenate([added, tokens] if self.begin else [tokens, added], -1)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        shape = spec.shape
        if shape and shape[-1] is not None:
            shape = (*shape[:-1], shape[-1] + 1)
        return (ColumnSpec(shape, np.dtype(str)),)
