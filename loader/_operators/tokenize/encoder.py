"""`Encoder`: texts to token ids, by a compiled tokenizer wherever that gives Hugging Face's ids.

The compiled one is fastokens. Of those on PyPI, it alone matched the reference on random Unicode for every
tokenizer that it accepted. It is also safe to fork, and its cache of words is bounded.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.errors import DataError
from loader._core.extras import require
from loader._core.ragged import Ragged
from loader._operators.tokenize.loading import Loaded, tokenizers

_USUAL_EOS_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")

# Where tokenizers tend to differ: spaces, contractions, digits, accents, controls and rare scripts.
_SAMPLE = (
    "",
    " ",
    "Hello, world! It's 12345.678 o'clock; WE'LL see\t's   what they've done.",
    "  def f(x):\r\n\treturn x**2  # note\n\n\n    \n",
    "caf\u00e9 cafe\u0301 \u00c5ngstr\u00f6m \ufb01 \u0130\u00df \u00bd\u00b2 \u2167 \u0663\u0664",
    "\u6771\u4eac\u30bf\u30ef\u30fc\u3002 \ud55c\uad6d\uc5b4 \u041f\u0440\u0438\u0432\u0435\u0442",
    "\u0928\u092e\u0938\u094d\u0924\u0947 \u0645\u0631\u062d\u0628\u0627 \u0e44\u0e17\u0e22",
    "\U0001f469\u200d\U0001f4bb \u00a0\u2009\u3000\u2028x \ufeff\ufffd \x00\x04\x0b\x1c\x85 \U000bec38",
    "https://example.com/a_b?c=1&d=%20 " + "a" * 300 + " " * 70 + "=" * 90,
)
_MOST_ADDED_TOKENS_CHECKED = 64


class Encoder:
    """A tokenizer's rules, without its truncation and padding, and with the end token that was asked for.

    Attributes:
        digest: Of its vocabulary and rules. Stored states hold it, so the recipe must never change.
        end_tokens: The ids that follow every text.
        is_compiled: Whether the compiled tokenizer runs it.
        is_fast_kind: Whether it is byte-level with no step for digits, which is what compiled tokenizers run
            at full speed. Unlike `is_compiled`, that does not depend on what is installed.
    """

    def __init__(self, loaded: Loaded, eos: object) -> None:
        rules = loaded.rules
        if getattr(rules.model, "dropout", None):
            raise ValueError("The tokenizer has BPE dropout, so a resumed run would get other ids. Unset it.")
        rules.no_truncation()
        rules.no_padding()
        before, after = _ids_around_a_text(rules)
        self.end_tokens = after + _end_token(loaded, eos, after)
        rules.post_processor = _surrounding(before, self.end_tokens)
        self._json: str = rules.to_str()
        self._splits_special_tokens: bool = rules.encode_special_tokens
        self._reference = rules
        definition = json.loads(self._json)
        self.digest = _digest(definition, [before, self._splits_special_tokens])
        steps = json.dumps(definition["pre_tokenizer"])
        self.is_fast_kind = '"ByteLevel"' in steps and '"Digits"' not in steps
        self.is_compiled = self._compiled is not None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_reference", "_compiled")}

    def encode(self, texts: list[str], with_special_tokens: bool = True) -> Ragged:
        """The int32 ids of each text. Raises `DataError` for one that is not valid Unicode."""
        if self._compiled is not None:
            try:
                return self._by_compiled(self._compiled, texts, with_special_tokens)
            except ValueError:  # its patterns have limits that the reference's lack
                pass
        rows = [self._by_reference(text, with_special_tokens).ids for text in texts]
        flat = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return Ragged.of_lengths(flat, np.fromiter(map(len, rows), np.int64, len(rows)))

    def token_ends(self, text: str) -> list[int]:
        """Where in a text each of its tokens ends. It is slow."""
        return [end for _, end in self._by_reference(text, False).offsets]

    @cached_property
    def _reference(self) -> Any:
        rules = tokenizers.Tokenizer.from_str(self._json)
        rules.encode_special_tokens = self._splits_special_tokens
        return rules

    @cached_property
    def _compiled(self) -> Any:
        """None if it refuses the rules, or differs from the reference on the sample."""
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")  # or each worker has a thread for every core
        fastokens = require("fastokens", "tokens")
        added = [token.content for token in self._reference.get_added_tokens_decoder().values()]
        sample = [*_SAMPLE, *(f"{each}a {each} b{each}\n" for each in added[:_MOST_ADDED_TOKENS_CHECKED])]
        try:
            compiled = fastokens.Tokenizer.from_json_str(self._json)
            ids = self._by_compiled(compiled, sample, True)
        except ValueError:
            return None
        rows = [row.tolist() for row in np.split(ids.flat, ids.offsets[1:-1])]
        return compiled if rows == [self._by_reference(text, True).ids for text in sample] else None

    def _by_compiled(self, compiled: Any, texts: list[str], with_special_tokens: bool) -> Ragged:
        ids, offsets = compiled.encode_batch_flat(texts, with_special_tokens, self._splits_special_tokens)
        return Ragged(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))

    def _by_reference(self, text: str, with_special_tokens: bool) -> Any:
        # One at a time, since its batch calls start threads, which a later fork would warn of.
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise DataError(f"The text has half a surrogate pair, at character {error.start + 1}.") from None
        return self._reference.encode(text, add_special_tokens=with_special_tokens)


def _ids_around_a_text(rules: Any) -> tuple[list[int], list[int]]:
    """The special tokens that the rules put before and after every text."""
    encoding = rules.post_process(_one_token())
    place = encoding.sequence_ids.index(0)
    return encoding.ids[:place], encoding.ids[place + 1 :]


def _one_token() -> Any:
    return tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).encode("a")


def _end_token(loaded: Loaded, eos: object, after: list[int]) -> list[int]:
    """The id to add to those that the rules put `after` a text, if there is one."""
    rules = loaded.rules
    if isinstance(eos, str) and eos != "auto":
        raise ValueError(f"eos must be a token's id, None or 'auto', got {eos!r:.80}.")
    if eos is None or (eos == "auto" and after):
        return []
    if eos != "auto":
        number = checks.integer("eos", eos, 0, checks.INT32_MAX)
        return [] if after[-1:] == [number] else [number]
    added = {token.content for token in rules.get_added_tokens_decoder().values()}
    named = loaded.special_tokens.get("eos_token")
    tokens = [named] if named else added.intersection(_USUAL_EOS_TOKENS)
    numbers = [rules.token_to_id(token) for token in tokens]
    if len(numbers) != 1 or None in numbers:
        raise ValueError("The tokenizer does not say which token ends a text. Pass its id as eos, or None.")
    return numbers


def _surrounding(before: Sequence[int], after: Sequence[int]) -> Any:
    """A post-processor in the one form that every tokenizer library knows."""
    return tokenizers.processors.TemplateProcessing(
        single=[*(f"id{number}" for number in before), "$A", *(f"id{number}" for number in after)],
        special_tokens=[(f"id{number}", number) for number in sorted({*before, *after})],
    )


def _digest(definition: dict[str, Any], others: list[Any]) -> str:
    model = dict(definition["model"])
    # Releases of the library write a merge as one str or as two, and add settings that are off.
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model.pop("merges", ())]
    vocabulary = model.pop("vocab")
    rules = [model, *(definition[part] for part in ("added_tokens", "normalizer", "pre_tokenizer"))]
    facts = [vocabulary, merges, _settings_in_use(rules), others]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _settings_in_use(rules: Any) -> Any:
    if isinstance(rules, dict):
        return {key: _settings_in_use(each) for key, each in rules.items() if each and key != "trim_offsets"}
    return list(map(_settings_in_use, rules)) if isinstance(rules, list) else rules
