"""The attributes and methods that a dataset has for the sake of programs written for MindSpore."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from loader._core import randomness
from loader._operators.base.node import Node
from loader.dataset.pipeline import Pipeline
from loader.text.vocab import Vocab


class MindSporeNames(Pipeline):
    """The part of `Dataset` that only MindSpore's programs use. Users may assign to its attributes."""

    _assigned_size: int | None = None
    _stated_size: int | None = None

    def __init__(self, inputs: Sequence[Pipeline], build: Callable[[tuple[Node, ...]], Node]) -> None:
        super().__init__(inputs, build)
        self._stated_size = None  # as in MindSpore, what a subclass assigned before this does not count
        randomness.cover_mindspore()
        for dataset in inputs:
            if isinstance(dataset, MindSporeNames):
                dataset._hand_down(self)

    @property
    def dataset_size(self) -> int:
        """`get_dataset_size()`. Assigning an int replaces that answer and no row. None takes it back."""
        return self.get_dataset_size() if self._assigned_size is None else self._assigned_size

    @dataset_size.setter
    def dataset_size(self, size: int | None) -> None:
        self._assigned_size = size
        self._stated_size = int(size) if isinstance(size, numbers.Integral) and size >= 0 else None

    @functools.cached_property
    def batch_size(self) -> int:
        """`get_batch_size()`."""
        return self.get_batch_size()

    @functools.cached_property
    def column_names(self) -> list[str]:
        """`get_col_names()`."""
        return self.get_col_names()

    @functools.wraps(Pipeline.get_dataset_size)
    def get_dataset_size(self) -> int:
        return super().get_dataset_size() if self._stated_size is None else self._stated_size

    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, queue_name: str = ""
    ) -> Any:
        """Return MindSpore's `TransferDataset` over these rows, which feeds a device in sink mode.

        The arguments are passed on to MindSpore. For torch and JAX, use `to_device`.
        """
        from loader.dataset.mindspore_bridge import MindSporeDataset  # this imports MindSpore

        return MindSporeDataset(self).device_que(send_epoch_end, create_data_info_queue, queue_name)

    def build_vocab(
        self,
        columns: str | Sequence[str] | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: list[str] | None = None,
        special_first: bool = True,
    ) -> Vocab:
        """Count the tokens of one epoch, and return their vocabulary. See `text.Vocab.from_dataset`."""
        return Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def _hand_down(self, derived: MindSporeNames) -> None:
        """Hear of a new dataset that reads from this one."""
