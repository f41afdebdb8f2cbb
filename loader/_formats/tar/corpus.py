"""`TarCorpus`: tar shards whose members make up samples by WebDataset's naming rules."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from loader._core.errors import DataError
from loader._formats.corpus import Part, Position, column_of
from loader._formats.storage.compression import Decoded, damage_of, opened
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.file_version import FileChangedError
from loader._formats.tar.members import Member, MemberReader
from loader._formats.whole_files import WholeFiles

LARGEST_SAMPLE = 1 << 30
"""The bytes of a sample's members together."""

KEY = "__key__"

_MOST_KEYS_KEPT = 1024
_MOST_MEMBERS_CHECKED = 30_000
_ENOUGH_WHOLE_SAMPLES = 32
_METADATA = re.compile(r"__[^/]*__($|/)")

Fields = dict[str, str | bytes]


class _Sample(NamedTuple):
    """A sample or its fault, and the offset of the next sample, if one follows."""

    fields: Fields
    nbytes: int
    fault: str | None
    end: int | None


class TarCorpus(WholeFiles):
    """Samples such as `{"__key__": "a/1", "jpg": b"...", "cls": b"7"}`, with a block for each file."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        super().__init__(files, "tar", "sample")
        if not (self.is_remote or self._blocks[0][1]):
            _check_order(files[0])

    def _parts(
        self, file: DataFile, codec: str | None, start: Position, part_bytes: int
    ) -> Generator[Part, None, None]:
        first = start if start.offset else Position()
        with opened(file, codec, (0 if codec else first.offset, file.size)) as source:
            run: list[_Sample] = []
            for sample in _samples(source, first.offset, _OrderCheck(file.name)):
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
    rows = column_of(values)
    return Part(first, end, rows, bad, sum(sample.nbytes for sample in good), not end.offset)


class _UnsortedError(DataError):
    """The error for an unsorted archive. Any sample may lack members, so no error mode may skip it."""


class _OrderCheck:
    """Notices a key that comes back with another extension, among the first samples of one member."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._alone: dict[str, str] = {}

    def note(self, key: str, extensions: list[str]) -> None:
        if (earlier := self._alone.get(key)) is not None and earlier not in extensions:
            raise _UnsortedError(
                f"{self._name}: The members '{key}.{earlier}' and '{key}.{extensions[0]}' are not "
                "neighbours, so its samples would come in pieces. Pack it again with `tar --sort=name`."
            )
        if len(extensions) == 1 and len(self._alone) < _MOST_KEYS_KEPT:
            self._alone[key] = extensions[0]


def _check_order(file: DataFile) -> None:
    """Look through a plain archive's headers, since reading would give some pieces before it noticed."""
    order, whole_in_a_row = _OrderCheck(file.name), 0

    def member_names(source: BinaryIO) -> Iterator[str]:
        with contextlib.suppress(DataError):  # reading reports damage
            yield from (member.name for member in MemberReader(source, 0))

    with file.open([]) as source:
        names = filter(None, map(split_name, itertools.islice(member_names(source), _MOST_MEMBERS_CHECKED)))
        for key, group in itertools.groupby(names, lambda name: name[0]):
            order.note(key, extensions := [extension for _, extension in group])
            whole_in_a_row = whole_in_a_row + 1 if len(extensions) > 1 else 0
            if whole_in_a_row == _ENOUGH_WHOLE_SAMPLES:
                return


def _samples(source: BinaryIO, offset: int, order: _OrderCheck) -> Iterator[_Sample]:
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
                if fields and not fault:
                    order.note(str(fields[KEY]), list(fields)[1:])
                if fields:
                    yield _Sample(_taken(fields), nbytes, fault, member.offset)
                fields, nbytes, fault = {KEY: key}, len(key), None
            nbytes += member.size
            fault = fault or _fault_of(member, extension in fields, nbytes)
            if not fault:
                fields[extension] = reader.read(member.size)
            elif nbytes > LARGEST_SAMPLE and isinstance(source, Decoded):
                raise DataError("The rest of a compressed archive is not read.")
    except (FileChangedError, _UnsortedError):
        raise
    except DataError as error:
        damage = str(error)
    if cause := damage_of(source):
        damage = f"The compressed data is cut off or damaged, at this sample or before: {cause}."
    if damage and fields:
        damage += f" The last key read is {fields[KEY]!r}."
    if fields and not (fault or damage):
        order.note(str(fields[KEY]), list(fields)[1:])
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
