"""Chooses how arrays reach a device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from loader._core import checks, extras
from loader.device_queue.cuda import CudaSender
from loader.frameworks import as_jax, as_torch

Waits = list[Callable[[], None]]
"""What must be called before a batch's arrays are used."""

Send = Callable[[Any, Waits], Any]
"""Starts to copy an array, adds to its batch's waits if it must, and returns the array on the device."""


def sender_for(device: object) -> Send:
    """Return the function that copies an array to `device`, or raise if there is no such device."""
    # Whoever holds a framework's device has imported the framework.
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(device, jax.Device | jax.sharding.Sharding):
        return lambda array, _: as_jax(jax, array, device)
    if type(device) in (str, int) or (torch and isinstance(device, torch.device)):
        return _torch_sender(extras.require("torch", "torch"), device)
    raise checks.wrong_type("device", device, "a torch device or its name, or a JAX device or sharding")


def _torch_sender(torch: Any, name: object) -> Send:
    try:
        device = torch.empty(0, device=name).device  # "cuda" becomes the current GPU
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"torch cannot use the device {name!r}: {error}") from error
    if device.type == "cuda":
        return CudaSender(torch, device).send
    return lambda array, _: as_torch(torch, array).to(device)
