"""`DatasetCache`: rows kept after they are first made, and shared by all workers."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from loader._core import checks
from loader._core.errors import SYNTAX_HEADLINE, pipeline_error
from loader._operators.base.node import Node
from loader._operators.cache import Cached
from loader._plan.caching import first_random_operation
from workers.shm.store import Store

__all__ = ["CacheStat", "DatasetCache"]

_namespaces = itertools.count()


@dataclass(frozen=True)
class CacheStat:
    """The rows in memory and on disk, their average size, and the bytes in each place."""

    num_mem_cached: int
    num_disk_cached: int
    avg_cache_sz: int
    memory_bytes: int
    disk_bytes: int


class DatasetCache:
    """Memory for cached rows, which one trainer process and its workers share. Pass it to `Dataset.cache`.

    It lasts for as long as this object or a dataset that uses it. Several pipelines may share one, and each
    keeps its own rows. Nothing is evicted. Every process counts the rows that it has read in its RSS, but the
    memory is held only once.

    Args:
        session_id: No effect: there is no server to hold sessions.
        size: The most memory to use, in MiB. 0 means half of the machine's.
        spilling: Whether rows that do not fit go to disk. Otherwise they are made again each epoch.
        hostname: No effect, like `port`, `num_connections` and `prefetch_size`: there is no server.
        spill_dir: The folder to spill to, by default the temporary one. The file in it has no name.
    """

    def __init__(
        self,
        session_id: int = 0,
        size: float = 0,
        spilling: bool = False,
        hostname: str | None = None,
        port: int | None = None,
        num_connections: int | None = None,
        prefetch_size: int | None = None,
        *,
        spill_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        checks.integer("session_id", session_id)
        checks.instance("hostname", "" if hostname is None else hostname, str)
        checks.optional_integer("port", port, 1, 65535)
        checks.optional_integer("num_connections", num_connections, 1)
        checks.optional_integer("prefetch_size", prefetch_size, 1)
        limit = round(checks.number("size", size, 0, checks.INT32_MAX) * 2**20)
        if not size:
            limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        folder = None
        if checks.boolean("spilling", spilling):
            folder = os.fspath(spill_dir or tempfile.gettempdir())
            if not os.path.isdir(folder):
                raise ValueError(f"spill_dir must be an existing folder, got {folder!r}.")
        elif spill_dir is not None:
            raise ValueError("spill_dir needs spilling=True.")
        self._store = Store(limit, folder)

    def get_stat(self) -> CacheStat:
        """Count what is cached now."""
        memory_rows, memory_bytes, disk_rows, disk_bytes = self._store.totals()
        average = (memory_bytes + disk_bytes) // max(1, memory_rows + disk_rows)
        return CacheStat(memory_rows, disk_rows, average, memory_bytes, disk_bytes)


def cached(rows: Node | None, cache: DatasetCache | None) -> Callable[[tuple[Node, ...]], Node]:
    """Return what builds a cache node. Each use of a cache keeps its rows apart."""
    if rows is not None and (operation := first_random_operation(rows)):
        raise pipeline_error(
            f"Rows cannot be cached after the random operation {operation.name}: every epoch would repeat "
            "the first one's draws. Cache before it, and apply it in a later map.",
            headline=SYNTAX_HEADLINE,
        )
    cache = DatasetCache() if cache is None else checks.instance("cache", cache, DatasetCache)
    return partial(Cached, store=cache._store, namespace=(os.getpid(), next(_namespaces)), passes={})
