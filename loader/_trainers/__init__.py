"""Keeps this library's loaders, and their position, under Accelerate and Lightning.

Neither has a hook for that, so a few of their functions are wrapped. For any other loader the wrappers do
what the originals do. Neither framework is imported unless the program has imported it.
"""

from __future__ import annotations

import sys


def connect_accelerate() -> bool:
    """Wrap Accelerate's functions, once, if it is in use. Return whether it is."""
    if "accelerate" not in sys.modules:
        return False
    from loader._trainers import accelerate

    accelerate.install()
    return True


def connect_lightning() -> None:
    """Wrap Lightning's functions, once, if it is in use under either of its names."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if (module := sys.modules.get(f"{package}.loops.fit_loop")) is not None:
            from loader._trainers import lightning

            lightning.install(module)
