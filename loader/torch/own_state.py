"""The state that a dataset, a sampler or an iterator keeps itself, by torchdata's protocol."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from loader.torch import inspection, state_text

T = TypeVar("T")

Owners = Mapping[str, Any]
"""Objects that have `state_dict` and `load_state_dict`, by name."""

_NOTHING: Any = object()
_loaded_streams: weakref.WeakSet[Any] = weakref.WeakSet()


def owners_among(**candidates: object) -> dict[str, Any]:
    """Those of the candidates that keep a state, each under the first of its names."""
    owners: dict[str, Any] = {}
    for name, candidate in candidates.items():
        # The class is asked, since a wrapper that passes attributes on does not own the state.
        is_owner = all(hasattr(type(candidate), method) for method in ("state_dict", "load_state_dict"))
        if is_owner and not any(candidate is owner for owner in owners.values()):
            owners[name] = candidate
    return owners


def save(owners: Owners, *, quietly: bool = False) -> str:
    """Return their states as text. It is empty if there are none, or if one cannot be stored."""
    if not owners:
        return ""
    try:
        return state_text.encode({name: owner.state_dict() for name, owner in owners.items()})
    except Exception as error:
        if quietly:
            return ""
        names = " and ".join(type(owner).__name__ for owner in owners.values())
        warnings.warn(
            f"The state_dict() of {names} cannot be stored ({type(error).__name__}: {error}), so resuming "
            "replays the epoch. Return plain data, arrays and tensors, or pass replay=True to the loader.",
            RuntimeWarning,
            stacklevel=1,
        )
        return ""


def load(owners: Owners, text: str) -> bool:
    """Give each owner its part of what `save` returned. Return whether any had one."""
    states = state_text.decode(text) if text and owners else {}
    found = [name for name in owners if name in states]
    for name in found:
        owners[name].load_state_dict(states[name])
    return bool(found)


def load_stream(dataset: object, text: str) -> bool:
    """The same for an iterable dataset. `forget_loaded` must come before its next epoch."""
    is_loaded = load(owners_among(dataset=dataset), text)
    if is_loaded:
        _loaded_streams.update(inspection.hugging_face_streams(dataset))
    return is_loaded


def forget_loaded(dataset: object) -> None:
    """Take back what `load_stream` gave Hugging Face's streams, which would start each later epoch there."""
    for stream in inspection.hugging_face_streams(dataset) if _loaded_streams else ():
        if stream in _loaded_streams:
            stream.load_state_dict({})
            _loaded_streams.remove(stream)


def or_next_epoch(first: Iterator[T], start_again: Callable[[], Iterator[T]]) -> Iterator[T]:
    """Yield from `first` or, if that is empty, from a new iterator.

    A state from the end of an epoch means "the next epoch" to some owners and "nothing is left" to others.
    """
    if (item := next(first, _NOTHING)) is _NOTHING:
        first = start_again()
    else:
        yield item
    while (item := next(first, _NOTHING)) is not _NOTHING:
        yield item
