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
    """A pipeline: a source of rows, and the operators that follow it. Start one with a source.

    Each operator returns a new dataset, and nothing runs until you iterate. Python's recursion limit bounds a
    chain at some 200 operators. A list of functions in one `map`, or a sum of datasets, counts as one.

    The rows of `from_items`, `from_shards` and the `read_*` functions are items: any Python values, usually
    dicts. Those of the source classes, such as `GeneratorDataset`, are named NumPy columns. Every operator
    works on both, and where it takes a column's name it takes an item's key, or a field of a dataclass or a
    named tuple. `create_dict_iterator`, `save` and the getters take the first item's keys for columns.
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
        """Apply a function to each row, or to some of its values.

        Args:
            operations: A function, a built-in operation, or a list of them to apply in turn. A tuple that one
                returns is spread over the arguments of the next.
            input_columns: The keys or columns whose values are passed. By default the function gets the whole
                item and returns the new one. Of a source class's columns, it gets only the first.
            output_columns: The names of the results, by default those of the inputs. Several are returned as
                a tuple. If there are as many as inputs, each takes its input's place. Otherwise they come
                first.
            num_parallel_workers: How many workers to ask for. An iterator has one pool for all stages, as
                large as the most that any asks for.
            python_multiprocessing: False runs the function on threads of the trainer process, where it shares
                the program's variables. By default it runs in worker processes, except under
                `loader.mindspore`, where it must ask for several or follow a stage that runs there.
            max_rowsize: No effect: shared memory grows on demand.
            cache: A `DatasetCache` for the results, as if `cache` were called next.
            callbacks: Not built.
            offload: No effect: operations run on the CPU.
            column_order: The columns to keep afterwards, as if `project` were called next.
            concurrency: For a function that waits: how many calls may be under way at once, in all workers
                together, up to 65,536. They run on threads or, for `async def`, on an event loop, where the
                default is 64. Large rows get fewer calls, since a worker holds up to 48 MiB of results. The
                task timeout applies to each call, and a thread that passes it is left behind.
            retries: How often a row is tried again after an `OSError` or a timeout. The pauses start at 50 ms
                and double up to 5 s.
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
        """Put the rows in a new random order in each epoch.

        An indexed source is shuffled perfectly, and no row is loaded for it. Above 2**24 rows its order is
        computed as it is needed, and takes no memory. A corpus is shuffled within the 256 MiB that all
        corpora of a pipeline share, by reading many of its blocks side by side. Up to 16 shards of
        `from_shards` are open at once. A row group with much of its corpus is entered at up to 16 places,
        each of which decodes the rows before it again.

        Args:
            buffer_size: Draw each row at random from a buffer of so many. An iterable needs this.
            seed: A seed for this order alone, in place of the pipeline's.
        """
        seed = checks.optional_integer("seed", seed)
        if buffer_size is None:
            shuffled = Dataset([self], partial(composites.shuffled, seed=seed))
            shuffled._node()  # an iterable is refused here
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
        """Keep this rank's share of the rows. A rank is one trainer process of a distributed job.

        Ranks take rows in turn, or of a corpus whole blocks, so that each reads only its own files. Blocks
        that cannot be divided evenly are read by several ranks, so one file serves any number of them. With
        `shuffle().shard()` the ranks get other rows in each epoch. With `shard().shuffle()` each keeps its
        own.

        The ranks of a process group wait up to 30 s for the seed of rank 0. One rank may look at two batches
        alone without getting into another epoch than the others.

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
        """Read the rows `count` times in each epoch, shuffled anew each time. None or -1 never ends."""
        passes = arguments.count_or_all("count", -1 if count is None else count)
        repeated = RepeatDataset([self], partial(Repeat, count=passes))
        repeated._repeats_for_ever |= passes is None
        return repeated

    @operator
    def take(self, count: int = -1) -> Dataset:
        """Keep the first `count` rows of each epoch, or with -1 all of them.

        If the input never ends, each epoch gets the next `count` rows. That does not hold over a
        `GeneratorDataset` of an iterable, a sampler of your own or a batch size function, which start again
        in each epoch.
        """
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
        """Keep the rows for which `predicate` is true.

        It gets the whole item, all columns, or the values that `input_columns` names. The other arguments are
        those of `map`.

        Each worker has its own copy of the predicate. One that remembers rows, as to drop duplicates, needs
        `python_multiprocessing=False` and `num_parallel_workers=1`. The dataset then has no `len`. What the
        predicate remembers lasts into the next epoch, and is not part of a state.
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
        """Replace each item by the items that `func(item)` returns or yields.

        `func` is called on the first row now, to see what it returns. For a source class it must return a
        dataset. Then, as in MindSpore, this dataset is read once, now, and the results are chained.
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
        """Keep only the keys or columns named in `columns`, in that order."""
        return Dataset([self], partial(item_nodes.projected, names=checks.column_names("columns", columns)))

    @operator
    def rename(self, input_columns: Columns, output_columns: Columns) -> Dataset:
        """Give some keys or columns new names. They keep their places."""
        old = checks.column_names("input_columns", input_columns)
        new = checks.column_names("output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"input_columns and output_columns must be equally long, got {old} and {new}.")
        return Dataset([self], partial(item_nodes.renamed, old=old, new=new))

    @operator
    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """Pair these rows with those of a dataset, or of a tuple of datasets. See `loader.zip`."""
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
        """Divide the rows into parts that never overlap, such as a training and a validation set.

        The division depends on the data and on `config.set_seed` alone, so every process makes the same one.
        The parts of a shuffled dataset are shuffled anew in each epoch. Split before `shard` and `repeat`.

        A corpus that does not state its number of rows is read once, here, to count them. An iterable must
        give the same rows every time. An indexed dataset keeps its division in later releases, for which it
        needs a table of 4 bytes a row at any size. `randomize=False` needs none.

        Args:
            sizes: The rows of each part, or fractions that sum to 1. After a filter over a corpus, only
                fractions.
            randomize: False makes each part a run of neighbouring rows.
        """
        builders = splitting.split_builders(self, sizes, checks.boolean("randomize", randomize))
        parts = tuple(SampledDataset([self], build, SequentialSampler()) for build in builders)
        for number, each in enumerate(parts):
            each._calls = (*self._calls, Call(f"split({sizes})[{number}]"))
        return parts

    @operator
    def cache(self, cache: DatasetCache | None = None) -> Dataset:
        """Keep each row after it is first made, so that later epochs need not make it again.

        Rows are known by their source, so each epoch still shuffles anew and the shard may change. A hit is a
        copy. A row that fails is tried again in the next epoch. Straight after a reader of files there is no
        work to save, and nothing is kept.

        After a collate function, what is kept is the batch, which is found again only if the same rows are
        batched together. An iterable is no longer run once a whole pass is cached, unless it draws random
        numbers.

        Caching after a random function is an error, unless it is marked with `transforms.not_random`. To find
        one, the first 64 rows and every 16th are watched, and are made twice if they drew random numbers.

        Args:
            cache: The `DatasetCache` to keep them in. By default a new one, of half the machine's memory.
        """
        return Dataset([self], cached(self._node(), cache))

    def save(
        self, file_name: str | os.PathLike[str], num_files: int = 1, file_type: str = "mindrecord"
    ) -> None:
        """Write one epoch to new MindRecord or TFRecord files. For Parquet, see `write_parquet`.

        Existing files are never overwritten. Each column's type is settled from the first 1,000 rows, and a
        later value that it cannot hold is an error. So is a dict, a complex number, or a key that the first
        item lacks. Floats narrower than float32 are stored as float32. MindRecord has `_` in place of any
        character of a name that is no ASCII letter or digit.

        Args:
            file_name: The file's path. Several files get a number each after it.
            num_files: How many files. They keep the rows' order if the dataset's length is known beforehand.
                Otherwise rows are dealt to them in turn.
            file_type: "mindrecord" or "tfrecord".
        """
        saving.save(self, file_name, num_files, file_type)

    write_parquet = parquet_writing.write_parquet
    peek = peeking.peek
    __getitem__ = indexing.row_at

    def to_mindspore(self) -> Any:
        """Return a real MindSpore dataset over this one's rows, for `Model.train`, `fit` and `eval`.

        Call it last. To resume with `initial_epoch=n`, call `set_epoch(n)` first. An endless pipeline is
        refused.
        """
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
    """What `concat` returns. A `RandomSampler` or a `DistributedSampler` on it spans all parts.

    Its shards do not wrap round, so append a `PaddedDataset` to even them. If a part is an iterable, a
    sampler that shuffles holds the whole pass in memory.
    """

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
    """Pair the rows of a tuple of datasets. The shortest decides the length.

    Dicts are merged, columns are put side by side, and other items become a tuple. Under an error mode, a bad
    row takes its partners with it.

    Parts stay paired if they are in order, if one `shuffle()` is used for all, if their shuffles have the
    same `seed`, or if they are equally long source classes that shuffle themselves. A part that you shuffle
    beside one that you do not gives random pairs. Where it is unclear which is meant, this raises.
    """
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
