"""`Vocab`: tokens and their ids."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from loader._core import checks
from loader._core.checks import INT32_MAX, INT64_MAX
from loader._core.dtypes import Array, text_type
from loader._core.errors import DataError, library_error, pipeline_error
from loader._core.files import FileName
from loader._core.paths import existing_file
from loader._formats.text.lines import TextFile


class Vocab:
    """Tokens and their ids. Make one with `from_list`, `from_dict`, `from_file` or `from_dataset`.

    Where those take `special_tokens`, such as `["<pad>", "<unk>"]`, they get the first ids or, with
    `special_first=False`, the last.
    """

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Self:
        """Take each token's id from a dict."""
        if not isinstance(word_dict, Mapping):
            raise checks.wrong_type("word_dict", word_dict, "a dict")
        vocab = cls()
        for token, number in word_dict.items():
            checks.instance("Each key of word_dict", token, str)
            vocab._ids[token] = checks.integer(f"word_dict[{token!r}]", number, 0, INT32_MAX)
        return vocab

    @classmethod
    def from_list(
        cls, word_list: list[str], special_tokens: list[str] | None = None, special_first: bool = True
    ) -> Self:
        """Number distinct tokens in the order of a list."""
        special = _check_special(special_tokens, special_first)
        words = _distinct("word_list", word_list)
        if both := sorted(set(special).intersection(words)):
            raise ValueError(f"special_tokens and word_list both hold {both}.")
        return cls._numbering(words, special, special_first)

    @classmethod
    def from_file(
        cls,
        file_path: FileName,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: list[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Number the lines of a UTF-8 file, which holds one token in each.

        Args:
            file_path: The file. Blank lines at its end are left out. Any other is the token "", so that
                the ids stay those of the lines.
            delimiter: The token ends at the first of any of these characters. By default, at the line's end.
            vocab_size: The most tokens to read. Special tokens do not count.
            special_tokens: Further tokens, which the file must not hold.
            special_first: Whether they get the first ids or the last.
        """
        special = _check_special(special_tokens, special_first)
        checks.instance("delimiter", delimiter, str)
        limit = checks.optional_integer("vocab_size", vocab_size, 1)
        path = existing_file("file_path", file_path)
        try:
            words = _read_words(path, delimiter, limit, special)
        except DataError as error:
            raise library_error(error) from error
        return cls._numbering(words, special, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        columns: str | Sequence[str] | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: list[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Count the tokens of one epoch, and number them from the most frequent. Ties go by code point.

        Args:
            dataset: A dataset whose text is tokenized already.
            columns: The columns to count, each of strings in any shape. By default all.
            freq_range: The least and the most occurrences that a token may have. None sets no bound.
            top_k: The most tokens to keep of those. Special tokens do not count.
            special_tokens: Further tokens, which must not be among those that are kept.
            special_first: Whether they get the first ids or the last.
        """
        if not hasattr(dataset, "create_dict_iterator"):
            raise checks.wrong_type("dataset", dataset, "a Dataset")
        names = checks.optional_column_names("columns", None if columns == [] else columns)
        least, most = _check_frequencies(freq_range)
        limit = checks.optional_integer("top_k", top_k, 1)
        special = _check_special(special_tokens, special_first)
        counts = _count_tokens(dataset if names is None else dataset.project(list(names)))
        words = [word for word, count in counts.items() if least <= count <= most]
        words = sorted(words, key=lambda word: (-counts[word], word))[:limit]
        if both := sorted(set(special).intersection(words)):
            raise pipeline_error(
                f"The dataset holds the special tokens {both}. Leave them out of special_tokens."
            )
        return cls._numbering(words, special, special_first)

    def vocab(self) -> dict[str, int]:
        """Return each token's id, in a new dict."""
        return dict(self._ids)

    def tokens_to_ids(self, tokens: str | list[str] | Array) -> int | list[int]:
        """Return the ids, with -1 for an unknown token. As in MindSpore, a single id is not in a list."""
        listed = [checks.instance("Each of tokens", token, str) for token in _listed(tokens)]
        ids = [self._ids.get(token, -1) for token in listed]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: int | list[int] | Array) -> str | list[str]:
        """Return the tokens, with "" for an unknown id. As in MindSpore, a single token is not in a list."""
        listed = [checks.integer("Each of ids", number, 0, INT32_MAX) for number in _listed(ids)]
        tokens = [self._tokens.get(number, "") for number in listed]
        return tokens[0] if len(tokens) == 1 else tokens

    @functools.cached_property
    def _tokens(self) -> dict[int, str]:
        return {number: token for token, number in self._ids.items()}

    @classmethod
    def _numbering(cls, words: Iterable[str], special: list[str], special_first: bool) -> Self:
        vocab = cls()
        tokens = [*special, *words] if special_first else [*words, *special]
        vocab._ids = {token: number for number, token in enumerate(tokens)}
        return vocab


def _listed(values: object) -> Sequence[object]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    return values if isinstance(values, list | tuple) else [values]


def _distinct(name: str, value: object) -> list[str]:
    words = [checks.instance(f"Each of {name}", word, str) for word in checks.instance(name, value, list)]
    if repeated := [word for word, count in collections.Counter(words).items() if count > 1]:
        raise ValueError(f"{name} holds {repeated[0]!r} more than once.")
    return words


def _check_special(special_tokens: object, special_first: object) -> list[str]:
    checks.boolean("special_first", special_first)
    return [] if special_tokens is None else _distinct("special_tokens", special_tokens)


def _check_frequencies(freq_range: object) -> tuple[int, int]:
    ends = (None, None) if freq_range is None else checks.instance("freq_range", freq_range, tuple)
    if len(ends) != 2:
        raise ValueError(f"freq_range must be (least, most), got {ends!r:.80}.")
    least = checks.optional_integer("The first of freq_range", ends[0]) or 0
    most = checks.optional_integer("The second of freq_range", ends[1], least)
    return least, INT64_MAX if most is None else most


def _read_words(path: str, delimiter: str, limit: int | None, special: list[str]) -> list[str]:
    file = TextFile(path, "utf-8", "Save the file as UTF-8.")
    words = [line.rstrip("\r\n") for *_, line in itertools.islice(file.lines(), limit)]
    while words and not words[-1]:
        words.pop()
    if delimiter:
        ending = re.compile(f"[{re.escape(delimiter)}]")
        words = [ending.split(word, 1)[0] for word in words]
    lines: dict[str, int] = {}
    for number, word in enumerate(words, 1):
        if word in special:
            raise file.error(number, f"{word!r} is one of special_tokens too.")
        if lines.setdefault(word, number) != number:
            what = f"The token {word!r}" if word else "It is blank, and so the token '', which"
            raise file.error(number, f"{what} is in line {lines[word]} already.")
    return words


def _count_tokens(dataset: Any) -> collections.Counter[str]:
    if dataset.get_repeat_count() == -1:
        raise ValueError("A dataset that repeats for ever cannot be counted. Build the vocabulary first.")
    counts: collections.Counter[str] = collections.Counter()
    for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
        for name, value in row.items():
            column = np.asarray(value)
            kind = None if isinstance(value, dict) else text_type(column)
            if column.size and kind is None:
                raise pipeline_error(
                    f"A vocabulary is built from strings, but the column '{name}' holds {column.dtype}. "
                    "Name the columns of tokens in `columns`."
                )
            tokens = column.ravel().tolist()
            counts.update(map(bytes.decode, tokens) if kind is bytes else tokens)
    return counts
