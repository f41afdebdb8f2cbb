"""`JsonCorpus`: files that are each one JSON document with an array of records."""

from __future__ import annotations

import json
from collections.abc import Generator, Sequence
from typing import Any

from loader._core.errors import DataError
from loader._core.weights import weigh
from loader._formats.corpus import Part, Position, column_of, faulty_block
from loader._formats.storage.compression import damage_of, opened, pieces_of
from loader._formats.storage.data_file import DataFile
from loader._formats.text import json_values
from loader._formats.whole_files import WholeFiles

LARGEST_DOCUMENT = 1 << 30
"""In bytes. A document is parsed whole."""

_BYTES_PER_ROW = 16


class JsonCorpus(WholeFiles):
    """The objects of the array that each file is, or that it has under `key`."""

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None, key: str | None) -> None:
        super().__init__(files, "json", "record")
        self._columns, self._key = columns, key
        self.open_bytes = int(self.sizes.max())  # a file is parsed whole

    def _parts(
        self, file: DataFile, codec: str | None, start: Position, part_bytes: int
    ) -> Generator[Part, None, None]:
        try:
            records = self._records(_document(file, codec))
        except (ValueError, RecursionError) as error:
            yield from faulty_block(DataError(f"{file.name}: {json_values.explain(error)}"), start)
            return
        end, is_last = start.row, False
        while not is_last:
            first, nbytes, rows = end, 0, []
            bad: list[tuple[int, BaseException]] = []
            while end < len(records) and nbytes < part_bytes:
                try:
                    rows.append(json_values.row_of(records[end], self._columns))
                    nbytes += weigh(rows[-1]) + _BYTES_PER_ROW
                except ValueError as error:
                    bad.append((end, DataError(f"{file.name}, record {end}: {error}")))
                records[end] = None
                end += 1
            is_last = end >= len(records)
            yield Part(first, Position(end), column_of(rows), bad, nbytes, is_last)

    def _records(self, document: Any) -> list[Any]:
        keys = json_values.keys_of_records(document)
        if self._key is not None:
            if type(document) is not dict or self._key not in document:
                raise ValueError(f"It has no key {self._key!r}. Its keys with records are {keys}.")
            document = document[self._key]
        if type(document) is list:
            return document
        if json_values.is_by_column(document):
            indices = next(iter(document.values()))
            return [{name: column[index] for name, column in document.items()} for index in indices]
        advice = f"Pass key= one of {keys}." if keys else "If each file is one row, use from_shards."
        raise ValueError(f"It is not an array of records. {advice}")


def _document(file: DataFile, codec: str | None) -> Any:
    with opened(file, codec, (0, file.size)) as source:
        data = b"".join(pieces_of(source, LARGEST_DOCUMENT + 1))
        file.check()
        if damage := damage_of(source):
            raise ValueError(f"The compressed data is cut off or damaged: {damage}.")
    if len(data) > LARGEST_DOCUMENT:
        raise ValueError(f"It is larger than the limit of {LARGEST_DOCUMENT:,} bytes. Save it as JSON Lines.")
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding).encode()
    try:
        return json_values.loads(data)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise ValueError("It holds several documents. For one on each line, use read_jsonl.") from None
        raise
