"""`WholeFiles`: the base of the corpora whose blocks are whole files, which may be compressed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Sequence

import numpy as np

from loader._formats.corpus import PART_BYTES, Corpus, Part, Position, faulty_block
from loader._formats.storage.background import in_parallel
from loader._formats.storage.compression import codec_of, estimated_size
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.identify import wrong_format


class WholeFiles(Corpus):
    """A corpus with a block for each file.

    `kind` is the format's own, as `wrong_format` names it, and `noun` its word for a row.
    """

    def __init__(self, files: Sequence[DataFile], kind: str, noun: str) -> None:
        self.files, self._noun = [file.name for file in files], noun
        self.is_remote = any(file.is_remote for file in files)
        samples = in_parallel(lambda file: file.sample(), files)
        self.checksums = [sample.checksum for sample in samples]
        self._blocks = [(file, codec_of(sample.head)) for file, sample in zip(files, samples, strict=True)]
        self._faults = [
            wrong_format(name, each.head, kind) for name, each in zip(self.files, samples, strict=True)
        ]
        self.faults = list(filter(None, self._faults))
        self.block_files = np.arange(len(files))
        self.sizes = np.array([estimated_size(file, codec, 2) for file, codec in self._blocks], np.int64)

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        if fault := self._faults[block]:
            yield from faulty_block(fault, start)
        else:
            yield from self._parts(*self._blocks[block], start, part_bytes)

    def prefetch(self, block: int, start: Position) -> None:
        file, codec = self._blocks[block]
        file.prefetch([(0 if codec else start.offset, file.size)])

    def describe(self, block: int, row: int) -> str:
        return f"{self._noun} {row} of {self.files[block]}"

    @abstractmethod
    def _parts(
        self, file: DataFile, codec: str | None, start: Position, part_bytes: int
    ) -> Generator[Part, None, None]:
        """Read a file that has no known fault."""
