"""The markers of a JPEG (annex B of ITU-T T.81), and what they say about data that is missing.

libjpeg reports only the first of its warnings, and Pillow none. So after a harmless one, such as for
padding, a loss has to be found in another way.
"""

from __future__ import annotations

import hashlib
import re
import struct
from typing import NamedTuple

from loader._core.errors import DataError
from loader._formats.images.image_limits import damage

SEQUENTIAL, PROGRESSIVE = (0xC0, 0xC1), 0xC2
START_OF_SCAN, RESTART_INTERVAL, FIRST_RESTART = 0xDA, 0xDD, 0xD0
END_OF_IMAGE = b"\xff\xd9"

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_ARITHMETIC, _LOSSLESS = 0xCA, 0xC3
_ARITHMETIC = (0xC9, _PROGRESSIVE_ARITHMETIC)
_DECODABLE = (*SEQUENTIAL, PROGRESSIVE, _LOSSLESS, *_ARITHMETIC)
_RESTARTS = range(FIRST_RESTART, FIRST_RESTART + 8)
# All application segments but JFIF's and Adobe's, which name the colour space, and comments.
_METADATA = frozenset({*range(0xE1, 0xF0), 0xFE}) - {0xEE}
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_STUFFED_BYTES = re.compile(rb"(\xff\x00)*")
_NOISE = hashlib.sha256().digest().replace(b"\xff", b"")
_SHORTEST_PADDING = 8


class Frame(NamedTuple):
    """A frame header. `sampling` has each component's horizontal and vertical factors, by its id."""

    marker: int
    precision: int
    height: int
    width: int
    sampling: dict[int, tuple[int, int]]

    @classmethod
    def parse(cls, marker: int, body: bytes | memoryview) -> Frame:
        """Read the bytes after the segment's length. Raises struct.error if they are too few."""
        precision, height, width, count = struct.unpack_from(">BHHB", body)
        fields = struct.unpack_from(f"{3 * count}B", body, 6)
        sampling = {fields[i]: divmod(fields[i + 1], 16) for i in range(0, len(fields), 3)}
        return cls(marker, precision, height, width, sampling)

    def intervals(self, interval: int, components: list[int], rows: int) -> int:
        """Return how many restart intervals a scan of these components takes for the top `rows` rows."""
        most_across, most_down = (max(1, *factors) for factors in zip(*self.sampling.values(), strict=True))
        across, down = self.sampling[components[0]] if len(components) == 1 else (1, 1)
        side = 1 if self.marker == _LOSSLESS else 8
        units = -(-self.width * across // (side * most_across)) * -(-rows * down // (side * most_down))
        return -(-units // interval)


class Stripped(NamedTuple):
    """A JPEG without metadata, stray bytes between segments or a padded end.

    It is in pieces, each but the last of which ends where a run of compressed data does.
    """

    pieces: list[bytes]
    frame: Frame

    def plain(self) -> bytes:
        """Return the file."""
        return b"".join(self.pieces)

    def with_noise(self) -> bytes | None:
        """Return the file with noise after each run, which changes the pixels only if a run is too short.

        None for arithmetic coding, whose runs may end early.
        """
        return None if self.frame.marker in _ARITHMETIC else _NOISE.join(self.pieces)


def strip_jpeg(data: bytes) -> Stripped:
    """Leave out what is not needed for the pixels. Raises DataError if whole runs of them are missing."""
    try:
        return _Stripper(data).run()
    except (struct.error, LookupError, ValueError):
        raise damage("a header of the JPEG is incomplete or invalid") from None


class _Stripper:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 2
        self._pieces: list[bytes] = []
        self._piece = bytearray(data[:2])
        self._frame: Frame | None = None
        self._interval = 0
        self._finished: set[tuple[int, int]] = set()
        """The coefficients whose last bit has come, each with its component."""

    def run(self) -> Stripped:
        while (found := _MARKER.search(self._data, self._position)) and found[0] != END_OF_IMAGE:
            marker, self._position = found[0][1], found.end()
            if marker in _RESTARTS or marker == 0x01:  # these have no length
                continue
            (length,) = struct.unpack_from(">H", self._data, self._position)
            (body,) = struct.unpack_from(f"{max(length - 2, 0)}s", self._data, self._position + 2)
            self._position += 2 + len(body)
            if marker not in _METADATA:
                self._piece += self._data[found.start() : self._position]
            if marker in _FRAMES:
                self._frame = _decodable(Frame.parse(marker, body))
            elif marker == RESTART_INTERVAL:
                (self._interval,) = struct.unpack(">H", body)
            elif marker == START_OF_SCAN:
                self._copy_scan(body)
        frame = self._frame
        if frame is None or not self._pieces:
            raise damage("the JPEG ends before its pixels start")
        if not found and (frame.marker in _ARITHMETIC or len(self._finished) < 64 * len(frame.sampling)):
            raise damage("the JPEG ends early")
        return Stripped([*self._pieces, bytes(self._piece) + END_OF_IMAGE], frame)

    def _copy_scan(self, header: bytes) -> None:
        if (frame := self._frame) is None:
            raise damage("the JPEG has no frame header")
        components, (first, last, bits) = list(header[1:-3:2]), header[-3:]
        if frame.marker not in (PROGRESSIVE, _PROGRESSIVE_ARITHMETIC):
            first, last, bits = 0, 63, 0
        if bits & 0x0F == 0:
            self._finished.update((name, k) for name in components for k in range(first, last + 1))
        runs = frame.intervals(self._interval, components, frame.height) if self._interval else 1
        for number in range(runs - 1):
            marker = bytes([0xFF, _RESTARTS[number % 8]])
            if self._copy_run() != marker:
                raise damage("a restart interval of the JPEG is missing")
            self._piece += marker
            self._position += 2
        self._copy_run()

    def _copy_run(self) -> bytes | None:
        """Copy compressed data up to the next marker, and return that."""
        found = _MARKER.search(self._data, self._position)
        end = found.start() if found else len(self._data)
        run = self._data[self._position : end]
        self._pieces.append(bytes(self._piece) + (run.rstrip(b"\xff") if found else _unpadded(run)))
        self._piece, self._position = bytearray(), end
        return found[0] if found else None


def _decodable(frame: Frame) -> Frame:
    if frame.precision != 8:
        raise DataError(f"The JPEG has {frame.precision}-bit samples, and only 8-bit ones can be decoded.")
    if frame.marker not in _DECODABLE:
        raise DataError("Hierarchical JPEG, and lossless JPEG with arithmetic coding, are not supported.")
    return frame


def _unpadded(run: bytes) -> bytes:
    """Cut padding from the end of a file. Left there, it would be decoded in place of lost data."""
    last = run[-1:]
    size = len(run.rstrip(b"\0\xff" + (last if run.endswith(last * _SHORTEST_PADDING) else b"")))
    stuffed = _STUFFED_BYTES.match(run, size)
    return run[: stuffed.end() if stuffed else size]
