"""Renders a chat with a tokenizer's template, and finds the tokens that the assistant has to learn."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import require
from loader._core.model_inputs import IGNORED
from loader._operators.tokenize.encoder import Encoder

Messages = Sequence[Mapping[str, Any]]

# A template may mark the assistant's part with these tags. They become blocks that put a mark on each side.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_MARK = secrets.token_hex(16)  # no message holds it
_UNCLEAR_TURNS = (
    "The chat template writes earlier turns differently once others follow, so the assistant's tokens cannot "
    "be told. Put {% generation %} and {% endgeneration %} around them in the template."
)


class ChatTemplate:
    """A Jinja template, with the variables and functions that Transformers gives it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self.source, self._special_tokens = source, special_tokens
        self._today = datetime.datetime.now()  # so that all workers write the same date

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def pieces(self, chat: Sequence[Any], tools: Any) -> list[str]:
        """The chat's text, cut so that the second, fourth and so on are what the assistant says."""
        messages = list(map(_checked, chat))
        text = self._render(messages, tools)
        if _GENERATION.search(self.source):
            return text.split(_MARK)
        edges = [0]
        for number, message in enumerate(messages):
            if message["role"] == "assistant":
                start = self._start_of_answer(text, messages[:number], tools)
                edges += [start, self._end_of_answer(text, start, messages[: number + 1], tools)]
        if edges != sorted(edges):
            raise DataError(_UNCLEAR_TURNS)
        return [text[start:end] for start, end in itertools.pairwise([*edges, len(text)])]

    def _start_of_answer(self, text: str, earlier: Messages, tools: Any) -> int:
        prompt = self._render(earlier, tools, add_generation_prompt=True)
        if text.startswith(prompt):
            return len(prompt.rstrip(" "))  # a space belongs to the next word's token
        # A prompt may end with more than a finished turn begins with, such as "<think>".
        start = _shared_start(text, prompt)
        if start <= _shared_start(prompt, self._render(earlier, tools)):
            raise DataError(_UNCLEAR_TURNS)
        return start

    def _end_of_answer(self, text: str, start: int, so_far: Messages, tools: Any) -> int:
        if text.startswith(finished := self._render(so_far, tools)):
            return max(start, len(finished.rstrip()))
        # The last turn is written in its own way, such as with its reasoning.
        if not self._end_of_turn or (place := text.find(self._end_of_turn, start)) < 0:
            raise DataError(_UNCLEAR_TURNS)
        return place + len(self._end_of_turn)

    @cached_property
    def _end_of_turn(self) -> str:
        """The tag, such as "<|im_end|>", that follows an answer which is not the last."""
        turns = [("user", "a"), ("assistant", _MARK), ("user", "b"), ("assistant", "c")]
        text = self._render([{"role": role, "content": content} for role, content in turns], None)
        found = re.search(rf"{_MARK}\s*(<[^<>]+>)", text)
        return found[1] if found else ""

    def _render(self, messages: Messages, tools: Any, add_generation_prompt: bool = False) -> str:
        template = self._compiled
        try:
            text: str = template.render(
                messages=messages,
                tools=tools,
                documents=None,
                add_generation_prompt=add_generation_prompt,
                **self._special_tokens,
            )
        except Exception as error:
            raise DataError(f"The chat template refuses the messages: {error}") from error
        return text

    @cached_property
    def _compiled(self) -> Any:
        environment = require("jinja2.sandbox", "tokens").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters |= {"tojson": _to_json, "marked": lambda text: _MARK + text + _MARK}
        environment.globals |= {"raise_exception": _refuse, "strftime_now": self._today.strftime}
        return environment.from_string(_GENERATION.sub(_as_filter, self.source))


def labelled(pieces: list[str], encoder: Encoder) -> tuple[Array, Array]:
    """The ids of a chat's text, and its labels: the same where the assistant speaks, and else -100."""
    text = "".join(pieces)
    encoded = encoder.encode([text, *pieces], with_special_tokens=False)
    ids, apart = encoded[:1].values, encoded[1:]
    if np.array_equal(ids, apart.values):
        piece_of_token = np.arange(len(pieces)).repeat(apart.lengths)
    else:  # a token lies across a cut, and counts where it ends
        piece_of_token = np.cumsum(list(map(len, pieces))).searchsorted(encoder.token_ends(text))
    return ids.copy(), np.where(piece_of_token % 2, ids, np.int32(IGNORED))


def _checked(message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise DataError(f'Each message must be a dict with "role" and "content", got {message!r:.120}.')
    if message.get("content") is None and not message.get("tool_calls"):
        raise DataError(f'A message has neither "content" nor "tool_calls": {message!r:.120}.')
    # Parquet gives each message every key that any has, and templates ask only whether a key is there.
    return {key: value for key, value in message.items() if value is not None or key == "content"}


def _shared_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (they are not paths)


def _as_filter(tag: re.Match[str]) -> str:
    return tag[1] + ("endfilter" if tag[2] else "filter marked") + tag[3]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
