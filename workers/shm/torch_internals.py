"""The private names of PyTorch that `handover` needs to share a tensor's storage with a spawned worker."""

from __future__ import annotations

from typing import Any


def untyped(storage: Any) -> Any:
    """The bytes behind either kind of storage. The public way warns that typed ones are deprecated."""
    import torch

    return _find(storage, "_untyped_storage") if isinstance(storage, torch.TypedStorage) else storage


def typed(storage: Any, dtype: Any) -> Any:
    """Wrap an untyped storage as torch's own pickles do, which is without that warning."""
    import torch

    try:
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype or torch.uint8, _internal=True)
    except TypeError as error:
        raise _gone("TypedStorage(_internal=True)") from error


def shared_file_of(storage: Any) -> Any:
    """Name the file of a storage that was shared under the "file_system" strategy. Nothing is moved."""
    return _find(storage, "_share_filename_cpu_")()


def open_shared_file(manager: bytes, name: bytes, nbytes: int) -> Any:
    """Return the storage that `shared_file_of` named."""
    import torch

    return _find(torch.UntypedStorage, "_new_shared_filename_cpu")(manager, name, nbytes)


def _find(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        raise _gone(name) from error


def _gone(name: str) -> RuntimeError:
    import torch

    return RuntimeError(
        f"Sending a tensor to a spawned worker needs {name}, which PyTorch {torch.__version__} does not "
        "have. Upgrade batchloader, or install a release that docs/migrating-from-pytorch.md lists as tested"
    )
