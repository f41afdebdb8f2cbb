"""What every dataset can be asked, and how it is iterated."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loader import executors, frameworks
from loader._core import checks, extras, settings
from loader._core.dtypes import ColumnSpec
from loader._core.errors import SYNTAX_HEADLINE, pipeline_error
from loader._core.items import fields_by_name
from loader._core.seeds import Seed
from loader._core.settings import Settings
from loader._execution import probes
from loader._execution.loops import Loops, Start
from loader._execution.progress import Progress
from loader._operators.base.node import ENDLESS, Node, shards_of
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Buckets
from loader._operators.chain import Repeat
from loader._plan.explain import explain
from loader._plan.planner import Plan
from loader._plan.sharding import lanes_asked
from loader.dataset.calls import Described, suggests_names
from loader.device_queue import DeviceIterator
from loader.iterators import DictIterator, ItemIterator, TupleIterator
from loader.profiling import Profile, profile

if TYPE_CHECKING:
    from loader._trainers.pipeline_loader import PipelineLoader
    from loader.dataset.operators import Dataset

_DICT_SPEC = ColumnSpec((0,), np.dtype(object))


class Pipeline(Described):
    """The part of `Dataset` that makes iterators and answers questions such as its length.

    Its own attributes start with an underscore, so users may set any others.
    """

    _has_items = _is_shuffle_call = _is_for_mindspore = False
    _own_seed: int | None = None
    _cuts: frozenset[tuple[str, int, str]] = frozenset()
    _pinned_epoch: int | None = None
    _init_step = 0
    _sampler_changes = 0
    _counted: tuple[object, int] | None = None

    def __init__(self, inputs: Sequence[Pipeline], build: Callable[[tuple[Node, ...]], Node]) -> None:
        self._inputs = tuple(inputs)
        self._build = build
        self._has_items = any(dataset._has_items for dataset in inputs)
        if self._has_items and not all(dataset._has_items for dataset in inputs):
            raise TypeError(
                "Datasets of items and datasets of columns cannot be combined. "
                "Read the same data with from_items, or the other with GeneratorDataset."
            )
        self._repeats_for_ever: bool = any(dataset._repeats_for_ever for dataset in inputs)
        self._loops = Loops()

    def __iter__(self) -> TupleIterator | ItemIterator:
        """Iterate the next epoch, or the one that `set_epoch` pins: as items, or as lists of `Tensor`."""
        progress = self._progress(None, 1, None, is_loop=True)
        if self._has_items:
            return ItemIterator(progress, None, _copies(False))
        return TupleIterator(progress, frameworks.wrapper(False, None), _copies(False))

    def __len__(self) -> int:
        return self.get_dataset_size()

    def __bool__(self) -> bool:
        return True  # or `if dataset:` would count its rows

    @property
    def children(self) -> list[Any]:
        """The datasets that this one reads from."""
        return list(self._inputs)

    @suggests_names
    def iterator(
        self,
        num_epochs: int = -1,
        *,
        num_workers: int | None = None,
        framework: str | None = None,
        executor: object = None,
    ) -> DictIterator | ItemIterator:
        """Return an iterator that keeps its workers between epochs, and can save and load its state.

        Each `for` loop over it is one epoch. It yields items or, for a source class, dicts of columns. It
        starts with this dataset's next epoch or, if the dataset never ends, where the latest iterator is.

        Args:
            num_epochs: How many loops it allows, or -1 for any number.
            num_workers: The number of worker processes, by default one for each core and up to 8. It may be
                up to 64, or 4 for each core. 0 makes the same rows in the calling thread.
            framework: "torch", "jax" or "mindspore", to get numbers and lists of numbers as that framework's
                arrays in place of NumPy's. JAX narrows 64-bit types unless `jax_enable_x64` is set, and an
                integer that would not fit raises OverflowError.
            executor: "ray" or a `RayOptions` runs the workers on a Ray cluster.
        """
        return self._iterator(num_epochs, num_workers, framework, executor)

    @suggests_names
    def create_dict_iterator(
        self,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
        *,
        framework: str | None = None,
        executor: object = None,
    ) -> DictIterator:
        """Return MindSpore's kind of iterator, of dicts, for `num_epochs` loops or any number with -1.

        As in MindSpore it starts at epoch 0. Over one of several shards it goes on, as `iterator` does.

        Numbers come as `Tensor`, or with `output_numpy` as plain arrays, or as the arrays of a `framework`:
        "numpy", "torch", "jax" or "mindspore". `do_copy` moves them out of shared memory. `executor="ray"`
        runs the workers on a Ray cluster.
        """
        progress = self._progress(None, num_epochs, executor, goes_on=False)
        return DictIterator(progress, self._wrapper(output_numpy, framework), _copies(do_copy))

    @suggests_names
    def create_tuple_iterator(
        self,
        columns: str | Sequence[str] | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
        *,
        framework: str | None = None,
        executor: object = None,
    ) -> TupleIterator:
        """Like `create_dict_iterator`, but yield lists of `columns`, by default all."""
        names = checks.optional_column_names("columns", columns)
        progress = self._progress(names, num_epochs, executor, goes_on=False)
        return TupleIterator(progress, self._wrapper(output_numpy, framework), _copies(do_copy))

    @suggests_names
    def to_device(
        self,
        device: Any,
        prefetch: int = 2,
        *,
        host_columns: str | Sequence[str] | None = None,
        as_dict: bool = False,
        num_epochs: int = -1,
        executor: object = None,
    ) -> DeviceIterator:
        """Return an iterator that keeps the next batches on a torch or JAX device.

        Args:
            device: A torch device, its name or a GPU's number. Or a JAX device or sharding. If the sharding
                spans processes, each one's batch is its part of one global array.
            prefetch: How many batches wait on the device. With 0, each is copied when it is asked for.
            host_columns: The keys or columns that stay on the host, in the batch. Strings always do.
            as_dict: Whether a source class's batch is a dict, and not a list. Items keep their form.
            num_epochs: As for `iterator`, like `executor`.
        """
        return DeviceIterator(
            self,
            device,
            prefetch,
            host_columns=host_columns,
            as_dict=as_dict,
            num_epochs=num_epochs,
            executor=executor,
        )

    def to_torch(self, *, num_workers: int | None = None, executor: object = None) -> PipelineLoader:
        """Return a `torch.utils.data.DataLoader` over this pipeline's batches, for trainers that demand one.

        Call it after `shard` and `batch`: no trainer divides or batches its rows again. `num_workers` and
        `executor` are those of `iterator`.
        """
        extras.require("torch", "torch")
        from loader._trainers.pipeline_loader import Batches, PipelineLoader

        # As for any DataLoader, torch may be seeded after it is made.
        iterator = self._iterator(-1, num_workers, "torch", executor, draws_late=True)
        return PipelineLoader(Batches(iterator), num_workers or 0)

    def set_epoch(self, epoch: int) -> None:
        """Make new loops and iterators start at `epoch`, which decides their order and their draws."""
        self._pinned_epoch = checks.integer("epoch", epoch)

    def set_init_step(self, init_step: int) -> None:
        """Make new iterators and the next loop start after `init_step` steps, counted across epochs.

        This resumes a run that saved no state. It needs that run's seed and epochs of equal length. A
        pipeline that is not indexed is run up to that step.
        """
        self._init_step = checks.integer("init_step", init_step)
        self._loops = Loops()

    def get_init_step(self) -> int:
        """What `set_init_step` was given, here or on an input."""
        return self._init_step or max((dataset.get_init_step() for dataset in self._inputs), default=0)

    def reset(self) -> None:
        """No effect: every loop over a dataset starts at the beginning of an epoch."""

    def explain(self) -> str:
        """Say what runs where, with the lengths, shapes and types that are known without running it."""
        return explain(Plan(self._node(), self._settings()))

    def profile(self, seconds: float = 5.0, trace: str | os.PathLike[str] | None = None) -> Profile:
        """Run for up to `seconds`, print what is slow and what to change, and return it.

        `trace` names a JSON file to write for Perfetto.

        Timing has a cost for each row, so very cheap stages look dearer than they are. The dataset's epoch
        does not advance.
        """
        return profile(self._node(), self._settings(), seconds, trace)

    def get_dataset_size(self) -> int:
        """The rows or batches of an epoch, or of one pass of an endless dataset. `len` gives the same.

        If that is not known, as after a filter, the pipeline is run once to count them.
        """
        root = probes.one_pass(self._node())
        if root.length is not None:
            return (Plan(root, self._settings()).root.length or 0) if lanes_asked(root) else root.length
        key = self._version(), shards_of(root)
        if self._counted is None or self._counted[0] != key:
            self._counted = key, probes.count_rows(root)
        return self._counted[1]

    def get_col_names(self) -> list[str]:
        """The column names, for which nothing is run. Of items, the keys of the first."""
        return list(self._as_columns()._node().columns)

    def get_batch_size(self) -> int:
        """The size of the last `batch`: 1 if there is none, and -1 if it varies."""
        for node in self._lineage():
            if type(node) is Batch and not (isinstance(node.size, Buckets) and node.size.max_size is None):
                return node.size if isinstance(node.size, int) else -1
        return 1

    def get_repeat_count(self) -> int:
        """The count of the last `repeat`: 1 if there is none, and -1 if it never ends."""
        return next((node.count or -1 for node in self._lineage() if isinstance(node, Repeat)), 1)

    def num_classes(self) -> int | None:
        """The number of classes, if the source knows it."""
        return self._inputs[0].num_classes() if self._inputs else None

    def get_class_indexing(self) -> dict[str, Any]:
        """The label of each class name, if the source has class names."""
        return self._inputs[0].get_class_indexing() if self._inputs else {}

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The first row's shapes. With `estimate`, an epoch is read and dimensions that vary are None."""
        checks.boolean("estimate", estimate)
        specs = self._specs(lambda spec: spec.shape is not None and None not in spec.shape, estimate)
        if any(spec.shape is None for spec in specs):
            raise pipeline_error("The shapes cannot be estimated: a column's rank differs between rows.")
        return [list(spec.shape or ()) for spec in specs]

    def output_types(self) -> list[np.dtype[Any]]:
        """The first row's types. Strings have no width, and a dict is `object`."""
        return [np.dtype(spec.dtype) for spec in self._specs(lambda spec: spec.dtype is not None)]

    def _node(self) -> Node:
        """The plan of this dataset as it stands now."""
        return self._build(tuple(dataset._node() for dataset in self._inputs))

    def _then(self, build: Callable[[tuple[Node, ...]], Node]) -> Dataset:
        """The dataset that `build` makes of this one."""
        raise NotImplementedError

    def _as_columns(self) -> Pipeline:
        """This dataset, or one with a column for each key of its first item."""
        return self

    def _first_keys(self) -> tuple[str, ...]:
        """Those of the first item, which may have none."""
        for (item,) in probes.first_rows(probes.one_pass(self._node()), 1):
            return tuple(key for key in fields_by_name(item.value) or () if isinstance(key, str))
        return ()

    def _specs(self, suffices: Callable[[ColumnSpec], bool], all_rows: bool = False) -> Sequence[ColumnSpec]:
        root = probes.one_pass(self._as_columns()._node())
        if root.length and all(map(suffices, root.specs)):
            return root.specs
        rows = (
            tuple(_DICT_SPEC if isinstance(value, dict) else ColumnSpec.of(value) for value in row)
            for row in probes.first_rows(root, None if all_rows else 1)
        )
        return [reduce(ColumnSpec.either, specs) for specs in zip(*set(rows), strict=True)]

    def _wrapper(self, output_numpy: bool, framework: str | None) -> frameworks.Wrap | None:
        return frameworks.wrapper(output_numpy, framework)

    def _lineage(self) -> list[Node]:
        nodes = [self._node()]
        while nodes[-1].inputs:
            nodes.append(nodes[-1].inputs[-1])  # the last, as in MindSpore
        return nodes

    def _version(self) -> int:
        return self._sampler_changes + sum(dataset._version() for dataset in self._inputs)

    def _epoch(self) -> int | None:
        epochs = (self._pinned_epoch, *(dataset._epoch() for dataset in self._inputs))
        return next((epoch for epoch in epochs if epoch is not None), None)

    @property
    def _shuffles_itself(self) -> bool:
        return False

    @property
    def _shuffles_by_default(self) -> bool:
        return False

    def _apart(self) -> Self:
        """This dataset for a loop that is none of its epochs."""
        apart = copy.copy(self)
        apart._loops = Loops()
        return apart

    def _settings(self) -> Settings:
        return (
            dataclasses.replace(settings.current, prefers_workers=False)
            if self._is_for_mindspore
            else settings.current
        )

    def _start(self, goes_on: bool = True, is_loop: bool = False) -> Start:
        steps = 0, self.get_init_step()
        if steps[1] and self._node().length != ENDLESS:
            steps = divmod(steps[1], max(1, len(self)))
        return Start(self._loops, self._epoch(), steps, None, goes_on, is_loop)

    def _iterator(
        self,
        num_epochs: int,
        num_workers: int | None,
        framework: str | None,
        executor: object,
        draws_late: bool = False,
    ) -> DictIterator | ItemIterator:
        if checks.optional_integer("num_workers", num_workers):
            settings.check_worker_count("num_workers", num_workers)
        progress = self._progress(None, num_epochs, executor, num_workers, draws_late=draws_late)
        kind = ItemIterator if self._has_items else DictIterator
        return kind(progress, frameworks.wrapper(framework is None, framework), _copies(False))

    def _progress(
        self,
        columns: tuple[str, ...] | None,
        num_epochs: int,
        executor: object,
        num_workers: int | None = None,
        *,
        goes_on: bool = True,
        is_loop: bool = False,
        draws_late: bool = False,
    ) -> Progress:
        if checks.integer("num_epochs", num_epochs, -1, checks.INT32_MAX) == 0:
            raise pipeline_error(
                "num_epochs must be positive, or -1 for any number.", headline=SYNTAX_HEADLINE
            )
        seed = Seed(settings.current.seed)
        if not draws_late:
            seed.value()
        return Progress(
            self._node,
            columns,
            dataclasses.replace(self._settings(), pool_size=num_workers),
            seed,
            self._start(goes_on, is_loop).cursor_for,
            None if num_epochs == -1 else int(num_epochs),
            executors.launcher(executor),
            is_last=num_epochs == 1 and not is_loop,
        )


def _copies(do_copy: bool) -> bool:
    return checks.boolean("do_copy", do_copy) or settings.current.do_copy
