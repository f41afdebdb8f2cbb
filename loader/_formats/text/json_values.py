"""Parses JSON, and finds the rows in it."""

from __future__ import annotations

import json
from typing import Any

from msgspec.json import decode

_MOST_KEYS_SHOWN = 20


def loads(data: bytes) -> Any:
    """Return what `json.loads` does for UTF-8 text."""
    try:
        return decode(data)
    except ValueError:  # `json` also takes NaN, 1e999 and lone surrogates, which Python programs write
        return json.loads(data.decode())


def row_of(value: Any, columns: tuple[str, ...] | None) -> dict[str, Any]:
    """Return an object with what it has of `columns`, or raise `ValueError`."""
    if type(value) is not dict:
        raise ValueError(f"It holds a {type(value).__name__}, not an object.")
    if not columns:
        return value
    if not (row := {name: value[name] for name in columns if name in value}):
        keys = list(value)[:_MOST_KEYS_SHOWN]
        raise ValueError(f"It has none of the columns {list(columns)}. Its keys are {keys}.")
    return row


def explain(error: Exception) -> str:
    """Say what an error of `loads` or `row_of` means."""
    if isinstance(error, UnicodeDecodeError):
        return f"It is not UTF-8 text, at byte {error.start + 1}. Save the file as UTF-8."
    if isinstance(error, json.JSONDecodeError):
        return f"It is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}."
    return "It is nested too deeply." if isinstance(error, RecursionError) else str(error)


def is_by_column(document: Any) -> bool:
    """Whether it is `{column: {index: value}}`, as `DataFrame.to_json` writes by default."""
    if type(document) is not dict or set(map(type, document.values())) != {dict}:
        return False
    first, *others = document.values()
    is_numbered = bool(first) and all(index.lstrip("-").isdigit() for index in first)
    return is_numbered and all(column.keys() == first.keys() for column in others)


def keys_of_records(document: Any) -> list[str]:
    """The keys of an object under which it has an array of several objects."""
    members = document.items() if type(document) is dict else ()
    return [
        key for key, value in members if type(value) is list and len(value) > 1 and type(value[0]) is dict
    ]
