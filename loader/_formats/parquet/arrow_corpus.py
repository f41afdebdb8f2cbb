"""`ArrowCorpus`: Arrow IPC files and streams, such as Feather files and what `save_to_disk` writes."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Generator, Sequence

from loader._core.errors import DataError
from loader._core.extras import require
from loader._formats.corpus import Part, Position
from loader._formats.parquet.arrow_fields import pa
from loader._formats.parquet.batches import BatchCutter, Sized, part_of, sized
from loader._formats.parquet.schemas import chosen_names
from loader._formats.storage.compression import damage_of, opened
from loader._formats.storage.data_file import UNKNOWN_SIZE, DataFile
from loader._formats.storage.file_version import StorageError
from loader._formats.whole_files import WholeFiles

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowCorpus(WholeFiles):
    """The rows of Arrow files, as dicts of `columns`, or of all columns."""

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None) -> None:
        require("pyarrow", "arrow")
        super().__init__(files, "arrow", "row")
        self._columns = columns

    def _parts(
        self, file: DataFile, codec: str | None, start: Position, part_bytes: int
    ) -> Generator[Part, None, None]:
        with contextlib.closing(self._batches(file, codec)) as batches:
            cutter = BatchCutter(batches, start.row)
            if not cutter.has_rows() and not cutter.damage:
                yield Part(start.row, start, [], [], 0, True)
            while cutter.has_rows():
                first = cutter.row
                part = part_of(
                    cutter.cut(part_bytes // 8 + 1, part_bytes), first, f"{file.name}, row ", 0, {}
                )
                file.check()
                yield part._replace(is_last=not cutter.has_rows() and not cutter.damage)
        file.check()
        if cutter.damage and cutter.row == cutter.readable:
            fault = DataError(f"{file.name}, row {cutter.row}: It cannot be read as Arrow: {cutter.damage}")
            yield Part(cutter.row, Position(cutter.row + 1), [], [(cutter.row, fault)], 0, True)

    def _batches(self, file: DataFile, codec: str | None) -> Generator[Sized, None, None]:
        try:
            yield from self._decoded(file, codec)
        except MemoryError as error:  # not a bad row, since the file may be sound
            message = f"{file.name}: A record batch does not fit in memory, or its stated size is damaged."
            raise StorageError(errno.ENOMEM, message) from error

    def _decoded(self, file: DataFile, codec: str | None) -> Generator[Sized, None, None]:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        with opened(file, codec, (0, file.size)) as source:
            if is_stream := not source.peek(6).startswith(b"ARROW1"):
                batches = reader = pa.ipc.open_stream(source, options=options)
            else:
                reader = pa.ipc.open_file(source, options=options)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            names = chosen_names(reader.schema, self._columns)
            for batch in batches:
                batch.validate(full=True)  # unlike Parquet's, these offsets are taken as they are stored
                yield sized(batch.select(names))
            if damage := damage_of(source):
                raise DataError(damage)
            is_followed = is_stream and source.read(1)
        # pyarrow takes a cut between two batches, or zeros, for the end.
        has_end = codec or file.size == UNKNOWN_SIZE or file.read([8], [file.size - 8]) == [_END_OF_STREAM]
        if is_stream and (is_followed or not has_end):
            raise DataError("the file does not end with its stream's end mark, so it is cut off or damaged.")
