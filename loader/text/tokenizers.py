"""Operations that split text into tokens."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from loader._core import checks
from loader._core.columns import to_column
from loader._core.dtypes import Array, ColumnSpec, text_type
from loader._core.operation import Specs
from loader._core.strings import pack_strings
from loader.text.columns import require_rank, strings_of
from loader.text.conversion import to_str
from loader.text.vocab import Vocab
from loader.transforms.base import OneColumnOperation

# Python counts the four ASCII separators as white space, and Unicode does not.
_WORD = re.compile(r"[\S\x1c-\x1f]+")


class _Tokenizer(OneColumnOperation):
    """Gives a vector of tokens and, `with_offsets`, where each starts and ends in UTF-8 bytes."""

    def __init__(self, with_offsets: bool = False) -> None:
        self.with_offsets = checks.boolean("with_offsets", with_offsets)

    def apply_one(self, column: Array) -> Array | tuple[Array, ...]:
        # As in MindSpore, text without tokens gives one empty token.
        if not self.with_offsets:
            return pack_strings(self.tokens(column) or [""])
        tokens, starts, ends = zip(*list(self.spans(column)) or [("", 0, 0)], strict=True)
        return pack_strings(tokens), np.array(starts, np.uint32), np.array(ends, np.uint32)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        tokens, offsets = ColumnSpec((None,), np.dtype(str)), ColumnSpec((None,), np.dtype(np.uint32))
        return (tokens, offsets, offsets) if self.with_offsets else (tokens,)

    @abstractmethod
    def tokens(self, column: Array) -> list[str]:
        """Return the tokens."""

    @abstractmethod
    def spans(self, column: Array) -> Iterator[tuple[str, int, int]]:
        """Yield each token with its start and its end."""


class WhitespaceTokenizer(_Tokenizer):
    """Split one string at Unicode's white space. Text without tokens gives `[""]`.

    Args:
        with_offsets: Give two more columns: where each token starts and ends, in UTF-8 bytes.
    """

    def tokens(self, column: Array) -> list[str]:
        return _WORD.findall(self._text(column))

    def spans(self, column: Array) -> Iterator[tuple[str, int, int]]:
        text, position, end = self._text(column), 0, 0
        for word in _WORD.finditer(text):
            start = end + _size(text[position : word.start()])
            position, end = word.end(), start + _size(word[0])
            yield word[0], start, end

    def _text(self, column: Array) -> str:
        return strings_of(require_rank(column, (0,), "one string"))[0]


class WordpieceTokenizer(_Tokenizer):
    """Split one word, or each of a vector, into the longest pieces of a vocabulary, from the left.

    Args:
        vocab: The pieces.
        suffix_indicator: What a piece starts with in the vocabulary if it continues a word.
        max_bytes_per_token: A longer word is unknown.
        unknown_token: What a word becomes if it cannot be split. With "", it stays as it is.
        with_offsets: Give two more columns: where each piece starts and ends in its word, in UTF-8 bytes.
    """

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self.vocab = checks.instance("vocab", vocab, Vocab)
        self.suffix_indicator = checks.instance("suffix_indicator", suffix_indicator, str)
        self.max_bytes_per_token = checks.integer("max_bytes_per_token", max_bytes_per_token, 0, 2**32 - 1)
        self.unknown_token = checks.instance("unknown_token", unknown_token, str)

    def tokens(self, column: Array) -> list[str]:
        return [token for word in self._words(column) for token, _ in self._pieces(word)]

    def spans(self, column: Array) -> Iterator[tuple[str, int, int]]:
        for word in self._words(column):
            end = 0
            for token, text in self._pieces(word):
                start, end = end, end + _size(text)
                yield token, start, end

    def _words(self, column: Array) -> list[str]:
        return strings_of(require_rank(column, (0, 1), "one word or a vector of words"))

    def _pieces(self, word: str) -> list[tuple[str, str]]:
        """Each token, with the text that it stands for."""
        unknown = [(self.unknown_token or word, word)]
        if _size(word) > self.max_bytes_per_token:
            return unknown
        known, pieces, prefix = self.vocab._ids, [], ""
        while word:
            end = len(word)
            while end and prefix + word[:end] not in known:
                end -= 1
            if not end:
                return unknown
            pieces.append((prefix + word[:end], word[:end]))
            word, prefix = word[end:], self.suffix_indicator
        return pieces


class PythonTokenizer:
    """Split text with a function of your own.

    Args:
        tokenizer: Takes a str and returns its tokens. Bytes are decoded as UTF-8 first. For an array of
            strings it is called on each, and must give them equally many tokens.
    """

    def __init__(self, tokenizer: Callable[[str], Iterable[str]]) -> None:
        self.tokenizer = checks.function("tokenizer", tokenizer)

    def __call__(self, in_array: Array | str | bytes) -> Array:
        """Return the tokens, in one more dimension than the input has."""
        column = to_column(in_array)
        texts = strings_of(to_str(column) if text_type(column) is bytes else column)
        rows = [self._tokenize(text) for text in texts]
        if len(counts := set(map(len, rows))) > 1:
            raise ValueError(
                f"The strings of one array have from {min(counts)} to {max(counts)} tokens. "
                "Tokenize before batch(), and pad."
            )
        tokens = pack_strings([token for row in rows for token in row])
        return tokens.reshape(*column.shape, max(counts, default=0))

    def _tokenize(self, text: str) -> list[str]:
        tokens = self.tokenizer(text)
        if isinstance(tokens, str) or not isinstance(tokens, Iterable):
            raise checks.wrong_type("The result of tokenizer", tokens, "a list of tokens")
        return [token.decode() if isinstance(token, bytes) else str(token) for token in tokens]


def _size(text: str) -> int:
    return len(text.encode())
