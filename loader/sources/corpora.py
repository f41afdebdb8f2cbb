"""The `read_*` functions: datasets of dicts, read from files in the workers."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columnar import values_of
from loader._core.errors import DataError, library_error
from loader._core.files import FileName, FileNames
from loader._formats.corpus import Corpus, Position
from loader._formats.parquet.arrow_corpus import ArrowCorpus
from loader._formats.parquet.corpus import ParquetCorpus
from loader._formats.partitions import Partitioned, partitions_of
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.locations import find_files, versions_of
from loader._formats.storage.options import Storage
from loader._formats.tar.corpus import TarCorpus
from loader._formats.text.csv_corpus import CsvCorpus
from loader._formats.text.delimited import CsvScanner
from loader._formats.text.json_documents import JsonCorpus
from loader._formats.text.line_corpus import JsonLinesCorpus, TextCorpus
from loader.dataset import Dataset
from loader.dataset.calls import suggests_names
from loader.sources.items import scanned
from loader.sources.text_files import check_dialect, check_encoding

logger = logging.getLogger("loader")

_Keys = tuple[str, ...] | None

_SUFFIXES = {
    "read_parquet": (".parquet", ".parq", ".pq"),
    "read_arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "read_jsonl": (".jsonl", ".ndjson", ".json"),
    "read_json": (".json",),
    "read_text": (".txt", ".text"),
    "read_csv": (".csv", ".tsv"),
    "read_tar": (".tar", ".tgz"),
}
_MOST_BLOCKS_SEARCHED = 32
_SEARCHED_PART_BYTES = 1 << 16
_MOST_PARTS_SEARCHED = 32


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

    Values are those of pyarrow's `to_pylist`, except where that would lose a type. float32, float16 and
    uint64 are NumPy scalars, and lists of them are arrays. So are fixed-size lists of numbers and tensors.
    The files must have the same columns, of those that are read. A column that is int in one file and float
    in another is float in all. The unnamed index that pandas stores is left out.

    Every reader refuses a broken link, an empty file unless a `_SUCCESS` is beside it, a folder that is
    reached twice, and a Delta or Hudi table, whose folder also keeps deleted rows. Name the files that you
    want in a list to get past those checks. A file that changes while it is in use is an error.

    Args:
        files: A path, a URL, a folder, a pattern with `*`, `?`, `[0-3]` or `**`, up to a million names in
            braces such as `"part-{000..511}.parquet"`, or a list of those. Over HTTP, a folder ends in `/`,
            and folders and patterns need a server that can list. URLs chained with `::` are refused.
        columns: The only columns to read. By default all, with those of Hive's folders such as `lang=de`.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials. The key
            "retry_minutes" says for how long a read that gets no further is tried again, by default 5.
        cache_dir: A local folder that keeps what is fetched from URLs. Processes can share it if its file
            system has `flock`.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """
    storage = Storage(storage_options, cache_dir, cache_limit)
    return _dataset("read_parquet", files, storage, columns, ParquetCorpus)


@suggests_names
def read_arrow(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each row of Arrow or Feather files, or of a folder from `save_to_disk`.

    The values have the types that `read_parquet` gives. One record batch is in memory at a time.

    Args:
        files: As for `read_parquet`.
        columns: The only columns to keep. By default all.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """
    storage = Storage(storage_options, cache_dir, cache_limit)
    return _dataset("read_arrow", files, storage, columns, ArrowCorpus)


@suggests_names
def read_jsonl(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each line of some JSON Lines files, which may be compressed.

    Blank lines are no rows, and a line may take 64 MiB. A row may lack some of `columns`, but a column that
    no row has is an error. For that, the start of up to 32 blocks is searched now.

    Args:
        files: As for `read_parquet`.
        columns: The only keys to keep. By default all.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """

    def corpus_of(found: list[DataFile], keys: _Keys) -> Corpus:
        return _with_keys(JsonLinesCorpus(found, keys), keys)

    return _dataset("read_jsonl", files, Storage(storage_options, cache_dir, cache_limit), columns, corpus_of)


@suggests_names
def read_json(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each record of some JSON files, which are each an array of objects.

    What `DataFrame.to_json` writes is read too. Each file is parsed whole, and may take 1 GiB.

    Args:
        files: As for `read_parquet`.
        columns: The only keys to keep. By default all.
        key: Where the array is, if each file is an object.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """
    if key is not None:
        checks.instance("key", key, str)

    def corpus_of(found: list[DataFile], keys: _Keys) -> Corpus:
        return _with_keys(JsonCorpus(found, keys, key), keys)

    return _dataset("read_json", files, Storage(storage_options, cache_dir, cache_limit), columns, corpus_of)


@suggests_names
def read_text(
    files: FileNames,
    *,
    encoding: str = "utf-8",
    keep_blank_lines: bool = True,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with `{"text": line}` for each line of some text files, which may be compressed.

    A line may take 64 MiB. A file that is not in UTF-8 is one block.

    Args:
        files: As for `read_parquet`.
        encoding: The files' encoding, as Python names it.
        keep_blank_lines: Whether lines of only white space are rows, which keeps parallel files in step.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """
    check_encoding(encoding)
    checks.boolean("keep_blank_lines", keep_blank_lines)

    def corpus_of(found: list[DataFile], keys: _Keys) -> Corpus:
        return TextCorpus(found, encoding, keep_blank_lines)

    return _dataset("read_text", files, Storage(storage_options, cache_dir, cache_limit), None, corpus_of)


@suggests_names
def read_csv(
    files: FileNames,
    columns: str | Sequence[str] | None = None,
    *,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    field_delim: str | None = None,
    column_names: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_rows: int | None = None,
    quote: str | None = '"',
    multiline: bool = False,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset with a dict for each row of some CSV files. They are read once now, to find rows and types.

    That keeps 24 bytes for each row. A leading zero or plus, as in a postcode, makes a column str. Among
    numbers, an empty field, `NA`, `N/A`, `#N/A`, `<NA>`, `NULL`, `null` and `None` are None. Quotes and
    untidy files are treated as by `CSVDataset`.

    Args:
        files: As for `read_parquet`.
        columns: The only columns to keep. By default all.
        types: For some columns, what converts their text, such as `str` or `np.float32`. Each other column
            is the first of int, float and str that all its values fit.
        field_delim: The character between fields. By default a comma, or a tab for files named `.tsv`.
        column_names: The columns of files that have no header.
        encoding: The files' encoding, as Python names it.
        skip_rows: The number of lines to pass over at the top of each file, such as a title.
        quote: The character around fields that hold a separator or a line break. None turns quoting off.
        multiline: Whether a quoted field may hold lines that each look like a tab-separated row.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """
    given = {} if types is None else checks.instance("types", types, dict)
    converters = {name: checks.function("Each of types", each) for name, each in given.items()}
    names = checks.optional_column_names("column_names", column_names)
    skipped = checks.optional_integer("skip_rows", skip_rows)

    def corpus_of(found: list[DataFile], keys: _Keys) -> Corpus:
        has_tabs = field_delim is None and ".tsv" in found[0].name.rpartition("/")[2].lower()
        dialect = check_dialect("\t" if has_tabs else field_delim, quote)
        scanner = CsvScanner(dialect, names, skipped, checks.boolean("multiline", multiline))
        corpus = CsvCorpus(found, keys, scanner, check_encoding(encoding), converters)
        for warning in scanner.warnings.values():
            logger.warning(warning)
        return corpus

    return _dataset("read_csv", files, Storage(storage_options, cache_dir, cache_limit), columns, corpus_of)


@suggests_names
def read_tar(
    files: FileNames,
    *,
    storage_options: Mapping[str, object] | None = None,
    cache_dir: FileName | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """A dataset of the samples in WebDataset shards, each `{"__key__": name, extension: bytes, ...}`.

    The members `a/1.jpg` and `a/1.cls` make the sample `a/1`. The extension starts at a name's first dot, and
    is put in lower case. Nothing is decoded, unpickled or extracted. Hidden members, and those without an
    extension, belong to no sample. A link, a sparse file or a repeated extension makes a bad row. A sample
    may take 1 GiB.

    A sample's members must be neighbours, as `tar --sort=name` puts them. An unsorted archive is an error.
    The first archive is checked now if it is local and uncompressed, and the others as they are read.

    Args:
        files: As for `read_parquet`.
        storage_options: As for `read_parquet`, like `cache_dir` and `cache_limit`.
    """
    storage = Storage(storage_options, cache_dir, cache_limit)
    return _dataset("read_tar", files, storage, None, lambda found, _: TarCorpus(found))


def _dataset(
    name: str,
    files: FileNames,
    storage: Storage,
    columns: object,
    corpus_of: Callable[[list[DataFile], _Keys], Corpus],
) -> Dataset:
    keys = checks.optional_column_names("columns", columns)
    locations = find_files("files", files, storage, _SUFFIXES[name])
    partitions = {key: values for key, values in partitions_of(locations).items() if key in (keys or [key])}
    stored_keys = tuple(key for key in keys or () if key not in partitions)
    try:
        corpus = corpus_of(versions_of(locations), stored_keys or None)
    except DataError as error:
        raise library_error(error, f"source({name})") from error
    if partitions:
        corpus = Partitioned(corpus, partitions, keys)
    count = len(corpus.files)
    return scanned(corpus, name, keys, repr(corpus.files[0]) if count == 1 else f"<{count} files>")


def _with_keys(corpus: Corpus, keys: _Keys) -> Corpus:
    """Refuse a key that no row has, since one row may lack some. It searches all over the corpus."""
    missing, rows_seen = set(keys or ()), 0
    blocks = np.linspace(0, len(corpus.sizes) - 1, _MOST_BLOCKS_SEARCHED, dtype=np.int64)
    for block in np.unique(blocks).tolist() if missing else ():
        with contextlib.closing(corpus.read(block, Position(), _SEARCHED_PART_BYTES)) as parts:
            for _, part in zip(range(_MOST_PARTS_SEARCHED), parts, strict=False):
                missing.difference_update(*(item.value for item in values_of(part.rows)))
                rows_seen += len(part.rows)
                if not missing:
                    return corpus
    if rows_seen:  # or else each row is bad, and says why
        raise DataError(
            f"None of the {rows_seen:,} rows that were searched has the column {min(missing)!r}. Check its "
            "spelling. If it is that rare, leave columns out, and pick the keys in a map."
        )
    return corpus
