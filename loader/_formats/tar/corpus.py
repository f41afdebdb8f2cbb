"""`TarCorpus`: tar shards whose members make up samples by WebDataset's naming rules."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.table import Table
from loader._formats.corpus import PART_BYTES, UNKNOWN, Corpus, Part, Position
from loader._formats.storage.background import in_parallel
from loader._formats.storage.compression import Decompressed, codec_of, damage_of, estimated_size, opened
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.file_version import FileChangedError
from loader._formats.tar.members import Member, MemberReader

LARGEST_SAMPLE = 1 << 30
"""The bytes of a sample's members together."""

KEY = "__key__"

_METADATA = re.compile(r"__[^/]*__($|/)")

Fields = dict[str, str | bytes]


class _Sample(NamedTuple):
    """A sample or its fault, and the offset of the next sample, if one follows."""

    fields: Fields
    nbytes: int
    fault: str | None
    end: int | None


class TarCorpus(Corpus):
    """Samples such as `{"__key__": "a/1", "jpg": b"...", "cls": b"7"}`, with a block for each file."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.files = [file.name for file in files]
        samples = in_parallel(lambda file: file.sample(), files)
        self.checksums = [sample.checksum for sample in samples]
        self.is_remote = any(file.is_remote for file in files)
        pairs = zip(files, samples, strict=True)
        self._blocks = [(file, codec_of(sample.head)) for file, sample in pairs if file.size]
        self.part_counts = np.full(len(self._blocks), UNKNOWN)
        self.sizes = np.array([estimated_size(file, codec, 1) for file, codec in self._blocks], np.int64)

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        file, codec = self._blocks[block]
        first = start if start.offset else Position()
        with opened(file, codec, (0 if codec else first.offset, file.size)) as source:
            run: list[_Sample] = []
            for sample in _samples(source, first.offset):
                run.append(sample)
                offset = sample.end
                del sample  # an open read must not keep a large one
                if offset is not None and offset - first.offset >= part_bytes:
                    end = Position(first.row + len(run), offset)
                    if end.row > start.row:
                        yield _part(file, first.row, end, run)
                    first, run = end, []
            end = Position(first.row + len(run))
            if end.row > start.row or first.row == start.row:
                yield _part(file, first.row, end, run)

    def prefetch(self, block: int, start: Position) -> None:
        file, codec = self._blocks[block]
        file.prefetch([(0 if codec else start.offset, file.size)])

    def describe(self, block: int, row: int) -> str:
        return f"sample {row} of {self._blocks[block][0].name}"


def split_name(name: str) -> tuple[str, str] | None:
    """Return a member's key and its extension, which starts at the first dot of its last component.

    None for what is part of no sample: a name without a dot, a hidden file, or metadata such as `__a__/b.c`.
    """
    folder, slash, base = name.rpartition("/")
    stem, dot, extension = base.partition(".")
    if not (stem and dot) or _METADATA.match(name) or (not slash and name[:2] == name[-2:] == "__"):
        return None
    return folder + slash + stem, extension.lower()


def _part(file: DataFile, first: int, end: Position, run: list[_Sample]) -> Part:
    """Take the samples out of `run`."""
    file.check()
    good = [sample for sample in run if not sample.fault]
    bad = [
        (row, DataError(f"{file.name}, sample {row}: {sample.fault}"))
        for row, sample in enumerate(run, first)
        if sample.fault
    ]
    run.clear()
    values = [sample.fields for sample in good]
    rows = Table.of(values) or list(map(Item, values))
    return Part(first, end, rows, bad, sum(sample.nbytes for sample in good), not end.offset)


def _samples(source: BinaryIO, offset: int) -> Iterator[_Sample]:
    """Yield each run of members with one key. Damage takes the sample that it is in, which may lack some."""
    reader = MemberReader(source, offset)
    fields: Fields = {}
    nbytes, fault, damage = 0, None, None
    try:
        for member in reader:
            if (names := split_name(member.name)) is None:
                continue
            key, extension = names
            if key != fields.get(KEY):
                if fields:
                    yield _Sample(_taken(fields), nbytes, fault, member.offset)
                fields, nbytes, fault = {KEY: key}, len(key), None
            nbytes += member.size
            fault = fault or _fault_of(member, extension in fields, nbytes)
            if not fault:
                fields[extension] = reader.read(member.size)
            elif nbytes > LARGEST_SAMPLE and isinstance(source, Decompressed):
                raise DataError("The rest of a compressed archive is not read.")
    except FileChangedError:
        raise
    except DataError as error:
        damage = str(error)
    if cause := damage_of(source):
        damage = f"The compressed data is cut off or damaged, at this sample or before: {cause}."
    if damage and fields:
        damage += f" The last key read is {fields[KEY]!r}."
    if fields or damage:
        yield _Sample(fields, nbytes, " ".join(filter(None, [fault, damage])) or None, None)


def _taken(fields: Fields) -> Fields:
    """Move the members to a new dict, so that a paused reader does not hold them."""
    taken = dict(fields)
    fields.clear()
    return taken


def _fault_of(member: Member, is_repeated: bool, nbytes: int) -> str | None:
    if not member.is_plain:
        return (
            f"The member {member.name!r} is a link or a sparse file. "
            "Pack the archive with tar's --dereference and --hard-dereference, and without --sparse."
        )
    if is_repeated:
        return f"The member {member.name!r} repeats an extension of its sample."
    if nbytes > LARGEST_SAMPLE:
        return f"The member {member.name!r} takes its sample past the limit of {LARGEST_SAMPLE:,} bytes."
    return None
