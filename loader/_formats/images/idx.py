"""Reads IDX files of unsigned bytes, the format of MNIST."""

from __future__ import annotations

import gzip
import math
import struct
import zlib

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.storage.file_version import FileVersion

LARGEST_BYTES = 8 * 2**30

_UNSIGNED_BYTE = 0x08


def read_idx(path: str, rank: int) -> Array:
    """Return the read-only array of `rank` dimensions in a file, which is gzipped if its name says so."""
    version = FileVersion(path)
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rb") as file:
            header = file.read(4 + 4 * rank)
            magic = bytes([0, 0, _UNSIGNED_BYTE, rank])
            if len(header) < 4 + 4 * rank or not header.startswith(magic):
                raise DataError(
                    f"{path} is not an IDX file of {rank}-dimensional bytes: it starts with {header[:4]!r}, "
                    f"not with {magic!r} and the sizes. A gzipped file's name must end in .gz."
                )
            shape = struct.unpack(f">{rank}I", header[4:])
            if math.prod(side or 1 for side in shape) > LARGEST_BYTES:
                raise DataError(
                    f"{path} claims the shape {shape}, past the limit of {LARGEST_BYTES >> 30} GiB."
                )
            size = math.prod(shape)
            # Asking for one byte more finds surplus data, and makes gzip reach its checksum.
            data = file.read(size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    finally:
        version.check()
    if len(data) != size:
        fault = "is cut off" if len(data) < size else "goes on past its end"
        raise DataError(f"{path} {fault}: the shape {shape} takes {size} bytes.")
    return np.frombuffer(data, np.uint8).reshape(shape)
