"""Writes small corpora, and checks what every `Corpus` promises."""

import bz2
import contextlib
import gzip
import io
import lzma
import pickle
import tarfile
from unittest import mock

import pyarrow as pa

from loader._core.columnar import values_of
from loader._core.errors import DataError
from loader._formats.corpus import PART_BYTES, Position
from loader._formats.storage.locations import find_files, versions_of
from loader._formats.text import line_runs

COMPRESSORS = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}


_part_bytes = [PART_BYTES]


@contextlib.contextmanager
def parts_of(size):
    """Makes small blocks, and has `parts_in` ask for small parts."""
    _part_bytes.append(size)
    with mock.patch.object(line_runs, "BLOCK_BYTES", 3 * size):
        yield
    _part_bytes.pop()


def parts_in(corpus, block, start=None):
    return corpus.read(block, start or Position(), _part_bytes[-1])


def find_corpus_files(files, storage=None):
    return versions_of(find_files("files", files, storage))


def written(path, data):
    # Some file systems flush a file that is truncated and written again, which is slow.
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Each member is a name or a `TarInfo`, with its data."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name) if isinstance(name, str) else name
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return stream.getvalue()


def entries(part):
    """Each row of a part in order, with the message of its error in the place of a bad one."""
    rows = [item.value for item in values_of(part.rows)]
    for row, error in part.bad:
        assert isinstance(error, DataError)
        rows.insert(row - part.first, str(error))
    assert len(rows) == part.end.row - part.first
    return rows


def flat(parts):
    return [row for part in parts for row in entries(part)]


def read_all(corpus):
    blocks = range(len(corpus.sizes))
    return [row for block in blocks for part in parts_in(corpus, block) for row in entries(part)]


def read_checked(corpus):
    """Like `read_all`. Also reads a copy from the rows at the parts' edges, and compares."""

    def summary(parts):
        return repr([(part.first, part.end, part.nbytes, part.is_last, entries(part)) for part in parts])

    copy, rows = pickle.loads(pickle.dumps(corpus)), []
    for block in range(len(corpus.sizes)):
        parts = list(parts_in(corpus, block))
        assert all(part.end.row > part.first for part in parts[:-1])
        assert [part.first for part in parts] == [0, *(part.end.row for part in parts[:-1])]
        assert [part.is_last for part in parts] == [False] * (len(parts) - 1) + [True]
        assert corpus.row_counts is None or corpus.row_counts[block] == parts[-1].end.row
        for number, part in list(enumerate(parts))[:: 1 + len(parts) // 4]:
            start = parts[number - 1].end if number else Position()
            assert summary(parts_in(copy, block, start)) == summary(parts[number:])
            row = max(part.first, part.end.row - 1)
            late = list(parts_in(copy, block, Position(row)))
            assert late[0].first <= row and (row < late[0].end.row or late[0].is_last)
            assert repr(flat(late)[row - late[0].first :]) == repr(flat(parts[number:])[row - part.first :])
        rows += flat(parts)
    return rows
