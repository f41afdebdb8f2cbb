"""Presents a pipeline as a MindSpore dataset. Importing this module imports MindSpore."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from loader._core import extras
from loader._operators.base.node import ENDLESS
from loader.dataset.pipeline import Pipeline
from loader.iterators import DictIterator, TupleIterator

_GeneratorDataset = extras.require("mindspore.dataset", "mindspore").GeneratorDataset


def to_mindspore(dataset: Pipeline) -> Any:
    """Return a MindSpore dataset that yields `dataset`'s rows as they are, in its order."""
    if dataset._node().length == ENDLESS:
        raise ValueError(
            "MindSpore needs epochs that end, and this dataset repeats for ever. "
            "Leave out repeat(), since Model.train repeats the dataset itself, or end it with take()."
        )
    return MindSporeDataset(dataset)


class _Epochs:
    """The source of one of MindSpore's pipelines, which starts a new loop over it for each epoch."""

    def __init__(self, dataset: Pipeline) -> None:
        self.dataset = dataset
        self._rows: TupleIterator | None = None
        self._in_mid_epoch = False

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        dataset = self.dataset
        if self._rows is not None and self._in_mid_epoch:
            # A later take() left the last epoch unfinished, and our iterator would go on with it.
            dataset = copy.copy(dataset)
            dataset.set_epoch(self._rows.state_dict()["epoch"] + 1)
            self._rows.close()
            self._rows = None
        if self._rows is None:
            self._rows = dataset.create_tuple_iterator(output_numpy=True)
        self._in_mid_epoch = True
        yield from map(tuple, self._rows)
        self._in_mid_epoch = False


class MindSporeDataset(_GeneratorDataset):  # type: ignore[misc, valid-type]
    """A MindSpore dataset over a pipeline of this library.

    Its iterators are this library's own, so `Model.train` gets tensors on the pooled memory. Sink mode and
    operations chained on it run MindSpore's pipeline, which copies each batch.
    """

    def __init__(self, dataset: Pipeline) -> None:
        # MindSpore deep-copies every attribute but `source`, so only that one may lead to the dataset.
        super().__init__(_Epochs(dataset), dataset.get_col_names(), shuffle=False)

    def create_tuple_iterator(
        self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> TupleIterator:
        """Return an iterator of lists of MindSpore tensors, or with `output_numpy` of arrays."""
        framework = "numpy" if output_numpy else "mindspore"
        return self._dataset.create_tuple_iterator(columns, num_epochs, do_copy=do_copy, framework=framework)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DictIterator:
        """Like `create_tuple_iterator`, but yield dicts."""
        framework = "numpy" if output_numpy else "mindspore"
        return self._dataset.create_dict_iterator(num_epochs, do_copy=do_copy, framework=framework)

    def get_dataset_size(self) -> int:
        """The steps of an epoch."""
        return self._dataset.get_dataset_size()

    def get_batch_size(self) -> int:
        """The size of the pipeline's last `batch`."""
        return self._dataset.get_batch_size()

    def num_classes(self) -> int | None:
        """The number of classes, if the source knows it."""
        return self._dataset.num_classes()

    def get_class_indexing(self) -> dict[str, Any]:
        """The label of each class name, if the source has class names."""
        return self._dataset.get_class_indexing()

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The first row's shapes. With `estimate`, dimensions that vary are None."""
        return self._dataset.output_shapes(estimate)

    def output_types(self) -> list[Any]:
        """The first row's NumPy types."""
        return self._dataset.output_types()

    def set_init_step(self, init_step: int) -> None:
        """Start after `init_step` steps. The pipeline seeks there, where MindSpore would read and drop."""
        self._dataset.set_init_step(init_step)

    def parse(self, children: Any = None) -> Any:
        """Build the node for one of MindSpore's pipelines. MindSpore calls this on a copy."""
        dataset = self._dataset
        self.source: _Epochs = _Epochs(dataset)
        # MindSpore fails an epoch of any other length than it was told, so it is told only a certain one.
        length, start = dataset._node().length, dataset._start()
        starts_midway = start.steps[1] or (
            start.loaded and (start.loaded.position or start.loaded.generation)
        )
        self.source_len = -1 if length in (None, ENDLESS) or starts_midway else length
        return super().parse(children)

    @property
    def _dataset(self) -> Pipeline:
        return self.source.dataset
