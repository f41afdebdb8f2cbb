"""PyTorch's `DataLoader` on this library's workers: `from loader.torch import DataLoader`."""

from loader._core import extras

extras.require("torch", "torch")

from loader._trainers.pipeline_loader import PipelineLoader  # noqa: E402
from loader.torch.data_loader import DataLoader  # noqa: E402
from loader.torch.hugging_face import TrainerMixin, adopt  # noqa: E402
from loader.torch.stateful import StatefulDataLoader  # noqa: E402

__all__ = ["DataLoader", "PipelineLoader", "StatefulDataLoader", "TrainerMixin", "adopt"]
