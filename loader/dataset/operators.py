"""`Dataset` and its chaining API. Each method returns a new dataset and leaves this one as it is."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from loader._core import checks, ranks, unbuilt
from loader._core.checks import INT32_MAX
from loader._formats.text.lines import TextRows
from loader._operators.base.node import Node, shards_of
from loader._operators.chain import Concat, Repeat
from loader._operators.filter import Filter
from loader._operators.item_steps import Spreading
from loader._operators.map import Map
from loader._operators.sample.index_samplers import Share
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Skip, Take
from loader._operators.zip import Zip
from loader._plan import arguments, composites, item_nodes
from loader._plan.composites import is_shuffle
from loader.cache import DatasetCache, cached
from loader.dataset import combining, indexing, parquet_writing, peeking, saving, splitting
from loader.dataset.batching import Batching
from loader.dataset.calls import Call, operator
from loader.dataset.mindspore_names import MindSporeNames
from loader.dataset.parallel_text import check_in_step
from loader.dataset.tokens import Tokens
from loader.samplers import (
    BuiltinSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    own_sampler,
    sampled,
)

Columns = str | Sequence[str]
D = TypeVar("D", bound="Dataset")


class Dataset(Batching, Tokens, MindSporeNames):
    """A pipeline of rows. Start one with a source.

    The rows of `from_items`, `from_shards` and the `read_*` functions are items: any Python values, usually
    dicts. Those of the source classes, such as `GeneratorDataset`, are named NumPy columns. Every operator
    works on both, and where it takes a column's name it takes an item's key.
    """

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise unbuilt.not_built(type(self).__name__, name, unbuilt.DATASET)

    def __add__(self, datasets: Dataset | list[Dataset]) -> ConcatDataset:
        return self.concat(datasets)

    @operator
    def map(
        self,
        operations: Callable[..., Any] | Sequence[Callable[..., Any]],
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool | None = None,
        max_rowsize: int | list[int] | None = None,
        cache: DatasetCache | None = None,
        callbacks: object = None,
        offload: bool | None = None,
        column_order: Columns | None = None,
        concurrency: int | None = None,
        retries: int = 0,
    ) -> Dataset:
        """Apply one operation, or several in turn, to `input_columns`, by default to the first column.

        Of items it gets by default the whole item, and returns the new one.
        A tuple result fills `output_columns`, by default the input names. `python_multiprocessing` forces
        worker processes or threads; unset, the map runs in workers if it asks for several or follows a stage
        there. `column_order` projects afterwards. `max_rowsize` and `offload` have no effect.

        `concurrency` is for functions that wait: it keeps up to so many calls going in all, on threads inside
        the workers or, for `async def`, on an event loop in each. `retries` is how often a row is tried again
        after an `OSError` or a timeout.
        """
        if callbacks:
            raise NotImplementedError("Dataset callbacks are not built. Use set_epoch() or BatchInfo.")
        if offload is not None:
            checks.boolean("offload", offload)
        build = partial(
            Map,
            steps=arguments.steps(operations),
            input_columns=checks.optional_column_names("input_columns", input_columns),
            output_columns=checks.optional_column_names("output_columns", output_columns),
            request=arguments.request(
                num_parallel_workers, python_multiprocessing, max_rowsize, concurrency, retries
            ),
        )
        mapped: Dataset = MapDataset([self], build)
        if cache is not None:
            mapped = mapped.cache(cache)
        return mapped if column_order is None else mapped.project(column_order)

    @operator
    def shuffle(self, buffer_size: int | None = None, *, seed: int | None = None) -> Dataset:
        """Put the rows in a new random order each epoch. A `seed` takes the place of the configured one.

        With a `buffer_size` they are drawn from a buffer of so many. Without one, all rows of a
        random-access source are shuffled, and of files or shards the blocks, and the rows within a window of
        them. Over an indexed input, neither holds more than indices.
        """
        seed = checks.optional_integer("seed", seed)
        if buffer_size is None:
            shuffled = Dataset([self], partial(composites.shuffled, seed=seed))
            shuffled._node()  # a stream is refused here
        else:
            size = checks.integer("buffer_size", buffer_size, 2, INT32_MAX)
            shuffled = Dataset([self], partial(ShuffleBuffer, size=size, seed=seed))
        shuffled._is_shuffle_call, shuffled._own_seed = True, seed
        return shuffled

    @operator
    def shard(
        self,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        even: str | None = "pad",
        group: Any = None,
        lanes: int | None = None,
    ) -> Dataset:
        """Keep this rank's part: every `num_shards`-th row from row `shard_id`, or its blocks of a corpus.

        Args:
            num_shards: The number of ranks. Without it, that is found at the first batch: in `group`, in
                the device mesh of Accelerate or Lightning, in torch's process group, in JAX, or in the
                variables of torchrun, Open MPI or SLURM. If none of them says, all rows are kept.
            shard_id: This rank, from 0.
            even: "pad" repeats a few rows, and "drop" leaves a few out, so that all ranks take as many steps.
                If that number is not known beforehand, as after a filter, whole batches are repeated or left
                out, for which the ranks need a process group. None gives each row once.
            group: The data-parallel ranks, as a process group or a device mesh of one dimension.
            lanes: Into how many parts the job is divided, by default one for each rank that it starts on. Any
                number of ranks that divides this gives the same global batches.
        """
        if even not in ("pad", "drop", None):
            raise ValueError(f"even must be 'pad', 'drop' or None, got {even!r:.80}.")
        given = ranks.check_shards(num_shards, shard_id)
        if given and group is not None:
            raise ValueError("shard() takes the numbers or a group, and not both.")
        share = Share(
            num_shards=1,
            shard_id=0,
            even=even,
            is_found=given is None,
            group=None if group is None else ranks.process_group(group),
            lanes=checks.optional_integer("lanes", lanes, 1, INT32_MAX),
        )
        given = given if group is None else ranks.of_this_process(group)
        sharded = Dataset([self], partial(composites.sharded, share=share, given=given))
        sharded._node()  # a second shard is refused here
        return sharded

    @operator
    def repeat(self, count: int | None = None) -> Dataset:
        """Make an epoch of `count` passes, each shuffled anew. None or -1 never ends."""
        passes = arguments.count_or_all("count", -1 if count is None else count)
        repeated = RepeatDataset([self], partial(Repeat, count=passes))
        repeated._repeats_for_ever |= passes is None
        return repeated

    @operator
    def take(self, count: int = -1) -> Dataset:
        """Keep the first `count` rows of each epoch, or with -1 all. Of an endless input, the next ones."""
        if (limit := arguments.count_or_all("count", count)) is None:
            return Dataset([self], composites.unchanged)
        taken = Dataset([self], partial(Take, count=limit))
        combining.note_cut(taken, "take", limit)
        return taken

    @operator
    def skip(self, count: int) -> Dataset:
        """Leave out the first `count` rows of each epoch."""
        count = checks.integer("count", count, 0, INT32_MAX)
        rest = Dataset([self], partial(Skip, count=count))
        combining.note_cut(rest, "skip", count)
        return rest

    @operator
    def filter(
        self,
        predicate: Callable[..., object],
        input_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool | None = None,
    ) -> Dataset:
        """Keep the rows for which `predicate(*input_columns)` is true. By default it gets all columns.

        Each worker has its own copy of the predicate. One that remembers rows, as to drop duplicates, needs
        `python_multiprocessing=False` and `num_parallel_workers=1`. The dataset then has no `len()`.
        """
        if python_multiprocessing is None and not self._is_for_mindspore:
            combining.check_forgets(predicate)
        build = partial(
            Filter,
            predicate=checks.function("predicate", predicate),
            input_columns=checks.optional_column_names("input_columns", input_columns),
            request=arguments.request(num_parallel_workers, python_multiprocessing),
        )
        return Dataset([self], build)

    @operator
    def flat_map(self, func: Callable[..., Any]) -> Dataset:
        """Put the items of the list that `func(item)` returns, or yields, in each item's place.

        `func` is called on the first item now, to see what it returns. If that is a dataset, as it must be
        for columns, then as in MindSpore this dataset is read now, once, and the results are chained.
        """
        checks.function("func", func)
        if self._has_items and (items := self._flat_mapped(func)) is not None:
            return items
        iterator = (
            self._apart().iterator(1)
            if self._has_items
            else self._apart().create_tuple_iterator(None, 1, True, True)
        )
        with iterator:
            rows = zip(iterator) if self._has_items else iterator
            parts = [checks.instance("The result of flat_map's func", func(*row), Dataset) for row in rows]
        if not parts:
            raise ValueError("flat_map needs a dataset with at least one row, to learn its columns.")
        return ConcatDataset(parts)

    def apply(self, apply_func: Callable[[Dataset], D]) -> D:
        """Return `apply_func(self)`, which must be a dataset."""
        checks.function("apply_func", apply_func)
        result = apply_func(self)
        checks.instance("The result of apply_func", result, Dataset)
        return result

    @operator
    def project(self, columns: Columns) -> Dataset:
        """Keep only `columns`, in that order."""
        return Dataset([self], partial(item_nodes.projected, names=checks.column_names("columns", columns)))

    @operator
    def rename(self, input_columns: Columns, output_columns: Columns) -> Dataset:
        """Give columns new names. They keep their positions."""
        old = checks.column_names("input_columns", input_columns)
        new = checks.column_names("output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"input_columns and output_columns must be equally long, got {old} and {new}.")
        return Dataset([self], partial(item_nodes.renamed, old=old, new=new))

    @operator
    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """Put the columns of a dataset, or a tuple of them, beside these. The shortest sets the length."""
        if not isinstance(datasets, Dataset | tuple):
            raise checks.wrong_type("datasets", datasets, "a Dataset or a tuple of them")
        return zip_datasets((self, *datasets) if isinstance(datasets, tuple) else (self, datasets))

    @operator
    def concat(self, datasets: Dataset | list[Dataset]) -> ConcatDataset:
        """Append one dataset, or a list of them. Their column names, types and ranks must agree."""
        if not isinstance(datasets, Dataset | list):
            raise checks.wrong_type("datasets", datasets, "a Dataset or a list of them")
        others = datasets if isinstance(datasets, list) else [datasets]
        return ConcatDataset([self, *(checks.instance("Each dataset", other, Dataset) for other in others)])

    def split(self, sizes: list[int] | list[float], randomize: bool = True) -> tuple[SampledDataset, ...]:
        """Divide the rows into parts of these sizes or fractions, which never overlap.

        The division depends on the data and on `config.set_seed` alone, so every process makes the same one.
        The parts of a shuffled dataset are shuffled anew in each epoch. A corpus that does not state its
        number of rows is read once, here, to count them.
        """
        builders = splitting.split_builders(self, sizes, checks.boolean("randomize", randomize))
        parts = tuple(SampledDataset([self], build, SequentialSampler()) for build in builders)
        for number, each in enumerate(parts):
            each._calls = (*self._calls, Call(f"split({sizes})[{number}]"))
        return parts

    @operator
    def cache(self, cache: DatasetCache | None = None) -> Dataset:
        """Keep each row after it is first made, in `cache` or in a new `DatasetCache`."""
        return Dataset([self], cached(self._node(), cache))

    def save(
        self, file_name: str | os.PathLike[str], num_files: int = 1, file_type: str = "mindrecord"
    ) -> None:
        """Write one epoch to new "mindrecord" or "tfrecord" files. Existing files are never overwritten."""
        saving.save(self, file_name, num_files, file_type)

    write_parquet = parquet_writing.write_parquet
    peek = peeking.peek
    __getitem__ = indexing.row_at

    def to_mindspore(self) -> Any:
        """Return a real MindSpore dataset over this one's rows, for `Model.train`, `fit` and `eval`."""
        from loader.dataset.mindspore_bridge import to_mindspore  # this imports MindSpore

        return to_mindspore(self._as_columns())

    @classmethod
    def _of_items(cls, build: Callable[[tuple[Node, ...]], Node], call: Call) -> Dataset:
        """A source of items."""
        source = cls((), build)
        source._has_items, source._calls = True, (call,)
        return source

    def _then(self, build: Callable[[tuple[Node, ...]], Node]) -> Dataset:
        return Dataset([self], build)

    def _then_batch(self, build: Callable[[tuple[Node, ...]], Node]) -> Dataset:
        return BatchDataset([self], build)

    def _as_columns(self) -> Dataset:
        if not self._has_items:
            return self
        keys = self._first_keys()
        columns = Dataset([self], partial(Map, steps=(Spreading(keys),), output_columns=keys or ("item",)))
        columns._has_items = False
        return columns

    def _text_files(self) -> list[TextRows]:
        """The files whose lines are this dataset's rows, if it reads a `TextFileDataset`."""
        return next(filter(None, (child._text_files() for child in self.children)), [])


class MapDataset(Dataset):
    """What `map` returns."""


class BatchDataset(Dataset):
    """What `batch` and `padded_batch` return."""


class RepeatDataset(Dataset):
    """What `repeat` returns."""


class SampledDataset(Dataset):
    """A dataset whose sampler can be changed: an indexed source, a concat or a part of a split."""

    def __init__(
        self,
        inputs: Sequence[Dataset],
        build: Callable[[tuple[Node, ...]], Node],
        sampler: BuiltinSampler | None,
    ) -> None:
        super().__init__(inputs, build)
        self._sampler = sampler

    @property
    def sampler(self) -> BuiltinSampler | None:
        """The sampler that picks last."""
        return self._sampler

    @sampler.setter
    def sampler(self, sampler: BuiltinSampler | None) -> None:
        self._sampler = sampler
        self._sampler_changes += 1

    def use_sampler(self, new_sampler: BuiltinSampler) -> None:
        """Replace the last sampler, in this dataset and so in all that read from it."""
        below = None if self._sampler is None else self._sampler.child_sampler
        self._stack_sampler(own_sampler(new_sampler), below)

    def add_sampler(self, new_sampler: BuiltinSampler) -> None:
        """Let `new_sampler` pick from the present sampler's picks."""
        self._stack_sampler(own_sampler(new_sampler), self._sampler)

    def _stack_sampler(self, new_sampler: BuiltinSampler, below: BuiltinSampler | None) -> None:
        if not isinstance(new_sampler, BuiltinSampler):
            raise checks.wrong_type("new_sampler", new_sampler, "a sampler")
        if below is not None and new_sampler.child_sampler is not below:
            new_sampler.add_child(below)
        self.sampler = new_sampler

    def _node(self) -> Node:
        return sampled(super()._node(), self._sampler)

    @property
    def _shuffles_itself(self) -> bool:
        return not self._inputs and self._sampler is not None and any(map(is_shuffle, self._node().walk()))

    @property
    def _shuffles_by_default(self) -> bool:
        return getattr(self._sampler, "_is_default", False)


class ConcatDataset(SampledDataset):
    """What `concat` returns. A `RandomSampler` or a `DistributedSampler` on it spans all parts."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        # Flattened, so that a long sum of datasets does not nest as deep as it is long.
        parts = [part for dataset in datasets for part in _parts_of(dataset)]
        combining.check_phases(parts)
        super().__init__(parts, Concat, None)

    def _text_files(self) -> list[TextRows]:
        return [file for part in self.children for file in part._text_files()]

    def _stack_sampler(self, new_sampler: BuiltinSampler, below: BuiltinSampler | None) -> None:
        if not isinstance(new_sampler, DistributedSampler | RandomSampler):
            raise checks.wrong_type(
                "A concat's sampler", new_sampler, "a DistributedSampler or a RandomSampler"
            )
        if isinstance(new_sampler, DistributedSampler):
            if shards_of(Concat(tuple(part._node() for part in self._inputs))):
                raise ValueError("The parts of this concat are sharded already.")
            # As in MindSpore, the shards of a concat do not wrap round: a PaddedDataset evens them.
            new_sampler = copy.copy(new_sampler)
            new_sampler.offset = max(new_sampler.offset, 0)
        super()._stack_sampler(new_sampler, below)


def zip_datasets(datasets: tuple[Dataset, ...]) -> Dataset:
    """Put the columns of a tuple of datasets side by side. The shortest decides the length."""
    parts = [
        checks.instance("Each dataset", part, Dataset)
        for part in checks.instance("datasets", datasets, tuple)
    ]
    if len(parts) < 2:
        raise ValueError(f"zip needs at least two datasets, got {len(parts)}.")
    check_in_step([part._text_files() for part in parts])
    build = partial(Zip, orders=combining.zip_orders(parts))
    zipped = Dataset(parts, partial(item_nodes.zipped, build=build))
    zipped._calls = (Call.of("zip", [parts], {}),)
    return zipped


def _parts_of(dataset: Dataset) -> Sequence[Any]:
    return dataset.children if isinstance(dataset, ConcatDataset) and dataset.sampler is None else [dataset]
