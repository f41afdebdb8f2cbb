"""Write and read MindRecord files row by row, as with `mindspore.mindrecord`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Self

from loader._core import checks, files
from loader._core.errors import DataError
from loader._formats.records import mindrecord_reader
from loader._formats.records.mindrecord_reader import HEADER_SIZES, MOST_SHARDS, PAGE_SIZES, Layout
from loader._formats.records.mindrecord_rows import RowCodec
from loader._formats.records.mindrecord_writer import (
    SetWriter,
    default_index_fields,
    index_problem,
    with_indexes,
)
from loader._formats.storage import staging
from loader.sources.mindrecord import MindFiles

__all__ = ["FileReader", "FileWriter"]


class FileWriter:
    """Writes rows into MindRecord files, which appear only at `commit()`.

    As a context manager it commits at the end of the block, or leaves nothing after an exception.

    A row that does not fit the schema raises ValueError, where MindSpore drops it. Pages are sparse, so even
    a small file shows a size of 48 MiB while it takes little room.

    Args:
        file_name: The file's path. Several files get a number each after it.
        shard_num: The number of files, from 1 to 1000.
        overwrite: Whether to replace files that exist. They stay as they are until `commit()`.
    """

    def __init__(self, file_name: files.FileName, shard_num: int = 1, overwrite: bool = False) -> None:
        path = files.output_path("file_name", file_name)
        self._folder = os.path.dirname(path)
        self._names = staging.numbered(path, checks.integer("shard_num", shard_num, 1, MOST_SHARDS))
        self._overwrite = checks.boolean("overwrite", overwrite)
        self._codec: RowCodec | None = None
        self._index_fields: list[str] = []
        self._settings: dict[str, Any] = {}
        self._started: tuple[staging.Staging, SetWriter] | None = None
        self._ended = ""
        self._rows = 0

    @classmethod
    def open_for_append(cls, file_name: files.FileName) -> Self:
        """Return a writer that adds rows to the set of files that `file_name` belongs to.

        It works on a copy, so the set stays as it is until `commit()`.
        """
        path = files.output_path("file_name", file_name)
        staging.recover(path)
        shards = MindFiles(path).open()
        fields = mindrecord_reader.select_fields(shards, None)
        writer = cls(path, len(shards), overwrite=True)
        layout = shards[0].layout
        names = [os.path.basename(shard.path) for shard in shards]
        index_fields = [name for name in default_index_fields(layout.codec) if name in layout.index_fields]
        copy = writer._start(dataclasses.replace(layout, names=names, index_fields=index_fields))
        with writer._discarding_on_failure():
            for number, shard in enumerate(shards):
                for values in shard.rows(range(len(shard)), fields):
                    copy.add(number, copy.encode(dict(zip(layout.codec.fields, values, strict=True))))
        writer._rows = sum(map(len, shards))
        return writer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.commit()
        else:
            self._discard()

    def add_schema(self, content: dict[str, dict[str, Any]], desc: str | None = None) -> None:
        """State the fields, as in `{"label": {"type": "int32"}, "ids": {"type": "int64", "shape": [-1]}}`.

        The types are int32, int64, float32 and float64, which may have a shape, and string and bytes.
        """
        self._check_unstarted("add_schema")
        if self._codec is not None:
            raise RuntimeError("A MindRecord file has one schema, and add_schema() has been called before.")
        self._settings["description"] = "" if desc is None else checks.instance("desc", desc, str)
        self._codec = RowCodec(content)

    def add_index(self, index_fields: list[str]) -> None:
        """Choose the scalar and string fields that are copied into the index. The default is all."""
        self._check_unstarted("add_index")
        chosen = list(self._index_fields)
        for name in checks.column_names("index_fields", index_fields):
            if problem := index_problem(self._schema_codec(), name, chosen):
                raise ValueError(f"Cannot index '{name}': {problem}.")
            chosen.append(name)
        self._index_fields = chosen

    def set_header_size(self, header_size: int) -> None:
        """Set the bytes kept for the list of pages, from 16 KiB to 128 MiB. The default is 16 MiB."""
        self._check_unstarted("set_header_size")
        self._settings["header_size"] = _size("header_size", header_size, *HEADER_SIZES)

    def set_page_size(self, page_size: int) -> None:
        """Set the bytes of a page, which a row must fit in, from 32 KiB to 256 MiB. The default is 32 MiB."""
        self._check_unstarted("set_page_size")
        self._settings["page_size"] = _size("page_size", page_size, *PAGE_SIZES)

    def write_raw_data(self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False) -> None:
        """Add rows, each a dict with a value for every field. Each file gets a run of them, in order.

        If a row does not fit the schema, ValueError is raised and none of these rows is added.
        `parallel_writer` has no effect: rows are written by the calling thread.
        """
        checks.boolean("parallel_writer", parallel_writer)
        if not isinstance(raw_data, list | tuple):
            raise checks.wrong_type("raw_data", raw_data, "a list of dicts")
        writer, rows = self._writer(), []
        for position, row in enumerate(raw_data):
            if not isinstance(row, Mapping):
                raise checks.wrong_type(f"raw_data[{position}]", row, "a dict")
            try:
                rows.append(writer.encode(row))
            except DataError as error:
                raise ValueError(f"Cannot write raw_data[{position}]. {error}") from None
        shards = sorted((self._rows + position) % len(self._names) for position in range(len(rows)))
        with self._discarding_on_failure():
            for shard, encoded in zip(shards, rows, strict=True):
                writer.add(shard, encoded)
        self._rows += len(rows)

    def commit(self) -> None:
        """Complete the files and give them their names."""
        if self._ended == "committed":
            return
        writer = self._writer()
        assert self._started is not None
        with self._discarding_on_failure():
            writer.finish()
            self._started[0].publish()
        self._ended = "committed"

    def _schema_codec(self) -> RowCodec:
        if self._codec is None:
            raise RuntimeError("Call add_schema() first.")
        return self._codec

    def _check_unstarted(self, method: str) -> None:
        if self._started is not None:
            raise RuntimeError(
                f"{method}() must come before the first row, and cannot be used when appending."
            )

    def _writer(self) -> SetWriter:
        if self._ended:
            raise RuntimeError(f"This writer's files have been {self._ended}. Make a new FileWriter.")
        if self._started is not None:
            return self._started[1]
        codec = self._schema_codec()
        return self._start(
            Layout(codec, self._names, self._index_fields or default_index_fields(codec), **self._settings)
        )

    def _start(self, layout: Layout) -> SetWriter:
        stage = staging.Staging(self._folder, with_indexes(layout.names), self._overwrite)
        self._started = stage, SetWriter(stage, layout)
        return self._started[1]

    def _discard(self) -> None:
        self._ended = self._ended or "discarded after an error"
        if self._started is not None:
            self._started[0].close()

    @contextlib.contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._discard()
            raise


class FileReader:
    """Reads the rows of MindRecord files in order. For training, use `MindDataset`.

    Args:
        file_name: One file, which stands for its whole set, or a list of the files to read.
        num_consumer: Has no effect: rows are read by the calling thread.
        columns: The fields to read. The default is all.
        operator: Has no effect, as in MindSpore.
    """

    def __init__(
        self,
        file_name: files.FileNames,
        num_consumer: int = 4,
        columns: list[str] | None = None,
        operator: object = None,
    ) -> None:
        checks.integer("num_consumer", num_consumer, 1)
        self._shards = MindFiles(file_name).open()
        names = checks.optional_column_names("columns", columns or None)
        self._fields = mindrecord_reader.select_fields(self._shards, names)
        self._rows = self._read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def get_next(self) -> Iterator[dict[str, Any]]:
        """Yield the rows not yet read, as dicts of ints, floats, strs, bytes and arrays."""
        while (row := next(self._rows, None)) is not None:
            yield row

    def schema(self) -> dict[str, dict[str, Any]]:
        """Return the schema, as `FileWriter.add_schema` takes it."""
        return self._shards[0].layout.codec.schema()

    def len(self) -> int:
        """Return the number of rows in the files."""
        return sum(map(len, self._shards))

    def close(self) -> None:
        """Stop reading, and close the file that is open."""
        self._rows.close()

    def _read(self) -> Generator[dict[str, Any], None, None]:
        names = [field.name for field in self._fields]
        for shard in self._shards:
            for values in shard.rows(range(len(shard)), self._fields):
                yield dict(zip(names, values, strict=True))


def _size(name: str, value: object, low: int, high: int) -> int:
    size = checks.integer(name, value, low, high)
    if size % 4:
        raise ValueError(f"{name} must be a multiple of 4, got {size}.")
    return size
