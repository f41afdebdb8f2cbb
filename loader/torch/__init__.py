"""PyTorch's `DataLoader` on this library's workers: `from loader.torch import DataLoader`."""

from loader._core import extras

extras.require("torch", "torch")

from loader.torch.data_loader import DataLoader, adopt  # noqa: E402

__all__ = ["DataLoader", "adopt"]
