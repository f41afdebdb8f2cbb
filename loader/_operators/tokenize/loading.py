"""Finds a tokenizer's rules, special tokens and chat template: in files, on the Hub, or in an object."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from loader._core import checks
from loader._core.extras import LazyModule, require

tokenizers = LazyModule("tokenizers", "tokens")
huggingface_hub = LazyModule("huggingface_hub", "tokens")

_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_EXPECTED = "a tokenizer.json, a model's name or folder, or a fast Hugging Face tokenizer"


class Loaded(NamedTuple):
    """A tokenizer as its publisher describes it.

    Attributes:
        rules: A `tokenizers.Tokenizer` that nothing else holds.
        special_tokens: Their texts by role, such as "eos_token", as far as its settings name them.
    """

    rules: Any
    special_tokens: dict[str, str]
    chat_template: str | None


def load(tokenizer: object) -> Loaded:
    """Read whatever `Dataset.tokenize` accepts."""
    if not isinstance(tokenizer, str | os.PathLike):
        return _of_object(tokenizer)
    path = Path(tokenizer).expanduser()
    if path.exists():
        file = path / "tokenizer.json" if path.is_dir() else path
        return _of_files(str(tokenizer), _read(file), lambda name: _read(file.with_name(name)))
    if not isinstance(tokenizer, str) or path.suffix == ".json" or tokenizer.startswith(("/", ".", "~")):
        raise FileNotFoundError(f"There is no tokenizer at {tokenizer}.")
    return _of_files(tokenizer, _fetch(tokenizer, "tokenizer.json"), lambda name: _fetch(tokenizer, name))


def _of_object(tokenizer: Any) -> Loaded:
    original = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(original, tokenizers.Tokenizer):
        raise checks.wrong_type("tokenizer", tokenizer, _EXPECTED)
    rules = tokenizers.Tokenizer.from_str(original.to_str())
    rules.encode_special_tokens = getattr(tokenizer, "split_special_tokens", original.encode_special_tokens)
    special_tokens = _by_role(getattr(tokenizer, "special_tokens_map", {}))
    return Loaded(rules, special_tokens, _default_template(getattr(tokenizer, "chat_template", None)))


def _of_files(name: str, text: str | None, read_beside: Callable[[str], str | None]) -> Loaded:
    if text is None:
        raise FileNotFoundError(
            f"{name} has no tokenizer.json. Pass transformers.AutoTokenizer.from_pretrained({name!r})."
        )
    try:
        rules = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{name} is not a tokenizer.json: {error}") from error

    def settings_in(file: str) -> dict[str, Any]:
        try:
            return dict(json.loads(read_beside(file) or "{}"))
        except (TypeError, ValueError) as error:
            raise ValueError(f"The {file} of {name} is not a JSON object: {error}") from error

    settings = settings_in("tokenizer_config.json")
    rules.encode_special_tokens = bool(settings.get("split_special_tokens"))
    special_tokens = _by_role(settings)
    if "eos_token" not in special_tokens:
        special_tokens |= _by_role(settings_in("special_tokens_map.json"))
    if "eos_token" not in special_tokens:
        eos = settings_in("config.json").get("eos_token_id")
        special_tokens |= _by_role({"eos_token": rules.id_to_token(eos) if isinstance(eos, int) else None})
    template = read_beside("chat_template.jinja") or _default_template(settings.get("chat_template"))
    return Loaded(rules, special_tokens, template)


def _by_role(settings: dict[str, Any]) -> dict[str, str]:
    tokens = {role: settings[role] for role in _ROLES if settings.get(role)}
    return {role: token["content"] if isinstance(token, dict) else token for role, token in tokens.items()}


def _default_template(templates: Any) -> str | None:
    """A tokenizer has one, or several by name: as a list in a file, and as a dict in an object."""
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    template: str | None = templates.get("default") if isinstance(templates, dict) else templates
    return template


def _read(path: Path) -> str | None:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else None


def _fetch(model: str, name: str) -> str | None:
    """A file of a model, or None if it has none. A Hub that cannot be reached is an error."""
    errors = require("huggingface_hub.errors", "tokens")
    try:
        return _read(Path(huggingface_hub.hf_hub_download(model, name)))
    except errors.LocalEntryNotFoundError as error:
        # A mirror says only 404, and a machine that is offline has the files that it has.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        is_absent = status == 404 or huggingface_hub.try_to_load_from_cache(model, name) is not None
        if name == "tokenizer.json" or not (is_absent or huggingface_hub.constants.HF_HUB_OFFLINE):
            raise
    except errors.EntryNotFoundError:
        pass
    return None
