"""`from_items` and `from_shards`: pipelines whose rows are the user's own Python values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from loader._core import checks
from loader._core.columns import Row, copy_item
from loader._core.items import ITEM, Item
from loader._core.replay import replayable
from loader._formats.corpus import Corpus
from loader._operators.scan.node import Scan
from loader._operators.source.kinds import Source
from loader._operators.source.node import Read
from loader._operators.source.user_source import UserItems, UserIterable
from loader._plan import arguments
from loader.dataset import Dataset
from loader.dataset.calls import Call, suggests_names
from loader.sources.carried_state import may_carry_state
from loader.sources.generator import has_random_access
from loader.sources.shards import IterableCorpus, ShardCorpus
from loader.sources.tables import records_of


class _StreamedItems(UserIterable):
    def __init__(self, data: Any, in_worker: bool) -> None:
        super().__init__(replayable(data, copy_item), (ITEM,), None, None)
        self._in_worker = in_worker

    def to_row(self, value: Any) -> Row:
        return [Item(value)]

    def as_corpus(self) -> Corpus | None:
        return IterableCorpus(self) if self._in_worker else None


@suggests_names
def from_items(
    source: Any, *, concurrency: int | None = None, retries: int = 0, python_multiprocessing: bool = True
) -> Dataset:
    """A dataset whose rows are the items of `source`, as they are and in their order.

    An iterable's rows must pickle, and it must give the same rows when it is started over. A list or a dict
    that it changes in place is not noticed: pass `python_multiprocessing=False` for that.

    Args:
        source: An object with `__getitem__` and `__len__`, such as a list or a torch or Hugging Face dataset.
            It is read in workers, a batch at a time if it has `__getitems__`. Or an iterable, or a function
            that returns one. One worker reads that, with seeded draws, and starts it over after a crash or
            to resume. It stays in this process if a pass may depend on the one before: if it is or holds an
            iterator, a queue or a random generator, or if it assigns attributes or outer variables.
        concurrency: How many calls of `__getitem__` may be under way at once, in all workers together. They
            run on threads or, for `async def`, on an event loop. `__getitems__` is then not used.
        retries: How often a row is read again after an `OSError` or a timeout.
        python_multiprocessing: False reads the source in this process.
    """
    if isinstance(source, str | bytes | Mapping):
        cure = (
            "Pick one of its values, or zip them into rows." if isinstance(source, Mapping) else "Use a list."
        )
        raise TypeError(
            f"from_items needs a sequence or an iterable of rows, got {type(source).__name__}. {cure}"
        )
    processes = checks.boolean("python_multiprocessing", python_multiprocessing)
    rows: Source
    if has_random_access(source):
        rows = UserItems(records_of(source), (ITEM,), None)
    elif callable(source) or isinstance(source, Iterable):
        arguments.refuse_for_a_stream(concurrency, retries)
        rows = _StreamedItems(source, in_worker=processes and not may_carry_state(source))
    else:
        raise checks.wrong_type("source", source, "a sequence, an iterable or a function that returns one")
    request = arguments.request(None, processes, concurrency=concurrency, retries=retries)
    build = partial(Read, source=rows, name="from_items", request=request)
    return Dataset._of_items(build, Call(f"from_items(<{type(source).__name__}>)"))


@suggests_names
def from_shards(shards: Iterable[Any], read: Callable[[Any], Iterable[Any]]) -> Dataset:
    """A dataset of the rows that `read(shard)` yields for each shard, in workers and in parallel.

    Without `shuffle()`, later shards are read ahead by only 16 MiB for each worker, so large ones are read
    nearly one after another. An exception from `read` counts as one bad row, and ends its shard.

    Args:
        shards: Whatever names the parts of the data, such as paths.
        read: Yields one shard's rows. It must give the same rows again, since a resume or a crash has it
            start over. Its random generators are seeded as a shard begins, anew in each epoch.
    """
    if isinstance(shards, str | bytes | set | frozenset) or not isinstance(shards, Iterable):
        raise checks.wrong_type("shards", shards, "a list, whose order is the same in every process")
    corpus = ShardCorpus(list(shards), checks.function("read", read))
    return scanned(corpus, "from_shards", None, f"<{len(corpus.files)} shards>")


def scanned(corpus: Corpus, name: str, keys: tuple[str, ...] | None, shown: str) -> Dataset:
    """The dataset of a corpus. `name` is that of the function that makes it, and `shown` its argument."""
    build = partial(Scan, corpus=corpus, name=name, keys=keys, request=arguments.request(None, True))
    return Dataset._of_items(build, Call(f"{name}({shown}{f', {list(keys)}' if keys else ''})"))
