"""The kinds of array that an iterator can yield."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from loader._core import checks, extras
from loader._core.columns import is_masked_array, starts_with_number, to_array, to_column
from loader._core.dtypes import Array, is_extension, is_number

__all__ = ["Tensor"]

Wrap = Callable[[Any], Any]
"""Converts an array of numbers, or some framework's tensor."""


_ADVICE = (
    'a NumPy array: for tensors, pass framework="torch", "jax" or "mindspore" to the iterator, '
    "or import loader.mindspore"
)
_TORCH_METHODS = ("cpu", "cuda", "dim", "float", "long", "numpy", "permute", "to", "unsqueeze")


class _Advising(type):
    """Puts advice into the errors of layers, which name the class of a batch that they refuse.

    MindSpore shows the class's repr, and torch the name that C code sees. `__name__` stays as it is.
    `__torch_function__` would be the usual way, but it breaks `torch.FloatTensor(batch)`.
    """

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> _Advising:
        return super().__new__(cls, f"{name} ({_ADVICE})", bases, {"__qualname__": name, **namespace})

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return cls.__qualname__.rpartition(".")[2]

    def __repr__(cls) -> str:
        return f"<class '{cls.__module__}.{cls.__qualname__}' ({_ADVICE})>"


class Tensor(np.ndarray[Any, np.dtype[Any]], metaclass=_Advising):
    """A NumPy array that also answers `asnumpy()`, for code written against MindSpore's Tensor."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "__ms_class__":  # MindSpore asks this before the errors that name no class
                _warn_once()
            advice = f". It is {_ADVICE}." if name in _TORCH_METHODS else ""
            raise AttributeError(f"'Tensor' object has no attribute {name!r}{advice}")

    def asnumpy(self) -> Array:
        """Return the same memory as a plain array."""
        return self.view(np.ndarray)


@functools.cache
def _warn_once() -> None:
    logging.getLogger("loader").warning("MindSpore was given a batch that is %s.", _ADVICE)


def wrapper(output_numpy: bool, framework: str | None) -> Wrap | None:
    """Return what turns each array into the kind that was asked for, or None for plain arrays."""
    checks.boolean("output_numpy", output_numpy)
    if framework is None:
        return None if output_numpy else _as_tensor
    if checks.instance("framework", framework, str) == "numpy":
        return None
    if framework not in _CONVERTERS:
        raise ValueError(f"framework must be one of {['numpy', *_CONVERTERS]}, got {framework!r:.80}.")
    if output_numpy:
        raise ValueError(f"output_numpy=True contradicts framework={framework!r}. Give only one of them.")
    return functools.partial(_CONVERTERS[framework], extras.require(framework, framework))


def converted(value: Any, wrap: Wrap | None) -> Any:
    """Convert a column, or something inside a dict column. Other objects than data pass through."""
    if isinstance(value, np.ndarray):
        return wrap(value) if wrap and is_number(value.dtype) else value
    if isinstance(value, dict):
        return {key: converted(item, wrap) for key, item in value.items()}
    if type(value) is list and (numbers := _one_array(value)) is not None:
        return converted(numbers, wrap)
    if type(value) in (list, tuple):
        return type(value)(converted(item, wrap) for item in value)
    if isinstance(value, str | bytes):
        return to_column(value)
    if isinstance(value, int | float | complex | np.generic):
        return converted(np.array(value), wrap)
    if isinstance(value, Mapping):
        return converted(dict(value), wrap)
    return wrap(value) if wrap and (hasattr(value, "__dlpack__") or hasattr(value, "asnumpy")) else value


def _one_array(items: list[Any]) -> Array | None:
    """Return a list of numbers, or of equally long lists of them, as an array."""
    if starts_with_number(items):
        with contextlib.suppress(TypeError, ValueError):
            array: Array = to_column(items)
            if is_number(array.dtype):
                return array if array.size else np.empty(array.shape)
    return None


def as_torch(torch: Any, value: Any) -> Any:
    """Return a CPU tensor on the same memory, which it keeps alive."""
    if isinstance(value, torch.Tensor):
        return value
    array = _shareable(value)
    if is_extension(array.dtype):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def as_jax(jax: Any, value: Any, device: Any = None) -> Any:
    """Return an array on `device`. JAX keeps the source alive for as long as it reads or aliases it."""
    array = to_array(value)
    narrowed = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrowed != array.dtype and narrowed.kind in "iu" and array.size:
        # JAX would wrap these round without a word, and ids would collide.
        limits, lowest, highest = np.iinfo(narrowed), int(array.min()), int(array.max())
        if lowest < limits.min or highest > limits.max:
            raise OverflowError(
                f"JAX stores {array.dtype} as {narrowed}, which cannot hold values from {lowest} to "
                f'{highest}. Call jax.config.update("jax_enable_x64", True), or keep the column out of JAX.'
            )
    if isinstance(device, jax.sharding.Sharding) and not device.is_fully_addressable:
        return jax.make_array_from_process_local_data(device, array)  # this is one process's part of it
    return jax.device_put(array, device)


def _as_mindspore(mindspore: Any, value: Any) -> Any:
    return value if isinstance(value, mindspore.Tensor) else mindspore.from_numpy(_shareable(value))


def _as_tensor(value: Any) -> Any:
    if type(value) is np.ndarray or (isinstance(value, np.ndarray) and not is_masked_array(value)):
        return value.view(Tensor)
    return value


def _shareable(value: Any) -> Array:
    """Tensors are always writable, and have no negative strides."""
    array = to_array(value)
    return array if array.flags.carray else array.copy()


_CONVERTERS: dict[str, Callable[[Any, Any], Any]] = {
    "torch": as_torch,
    "jax": as_jax,
    "mindspore": _as_mindspore,
}
