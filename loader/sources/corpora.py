"""`read_parquet`, `read_jsonl` and `read_tar`: datasets of dicts, read from files in the workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from loader._core import checks
from loader._core.files import FileName, FileNames
from loader._formats.corpus import Corpus
from loader._formats.parquet.corpus import ParquetCorpus
from loader._formats.storage.locations import find_corpus_files
from loader._formats.storage.options import Storage
from loader._formats.tar.corpus import TarCorpus
from loader._formats.text.json_lines import JsonLinesCorpus
from loader.dataset import Dataset
from loader.dataset.calls import suggests_names
from loader.sources.items import scanned


@suggests_names
def read_parquet(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each row of some Parquet files. Only their footers are read now.

    Args:
        files: A path, a URL, a glob pattern, a range such as `"part-{000..511}.parquet"`, or a list of them.
        columns: The only columns to read. By default all.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """
    keys = checks.optional_column_names("columns", columns)
    found = find_corpus_files(files, Storage(storage_options, cache_dir, cache_limit))
    return _dataset(ParquetCorpus(found, keys), "read_parquet", keys)


@suggests_names
def read_jsonl(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each line of some JSON Lines files, which may be gzip or zstd.

    Args:
        files: As for `read_parquet`.
        columns: The only keys to keep. By default all.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """
    keys = checks.optional_column_names("columns", columns)
    found = find_corpus_files(files, Storage(storage_options, cache_dir, cache_limit))
    return _dataset(JsonLinesCorpus(found, keys), "read_jsonl", keys)


@suggests_names
def read_tar(
    files: FileNames,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset of the samples in WebDataset shards, each `{"__key__": name, extension: bytes, ...}`.

    Args:
        files: As for `read_parquet`.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """
    found = find_corpus_files(files, Storage(storage_options, cache_dir, cache_limit))
    return _dataset(TarCorpus(found), "read_tar", None)


def _dataset(corpus: Corpus, name: str, keys: tuple[str, ...] | None) -> Dataset:
    count = len(corpus.files)
    return scanned(corpus, name, keys, repr(corpus.files[0]) if count == 1 else f"<{count} files>")
