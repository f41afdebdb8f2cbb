"""Decodes less of a JPEG: only the part that a crop needs, or at a reduced scale.

Entropy decoding takes most of the time and can only run from the top, so the rows below a crop save the
most. libjpeg-turbo stops there when the frame header says that the image does. The rest of the work on the
rows above and the columns beside it can be left out only by the compiled `decode_region`.
"""

from __future__ import annotations

import struct
import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._formats.images.image import PADDED_END, decode_image, is_jpeg, simplejpeg
from loader._formats.images.image_limits import MAX_PIXELS
from loader._formats.images.jpeg_markers import (
    END_OF_IMAGE,
    FIRST_RESTART,
    PROGRESSIVE,
    RESTART_INTERVAL,
    SEQUENTIAL,
    START_OF_SCAN,
    Frame,
)
from loader._native import import_compiled

if TYPE_CHECKING:
    from loader._native import jpeg as compiled
else:
    compiled = import_compiled("loader._native.jpeg")

# From the start of a frame header's marker.
_FRAME_BODY, _FRAME_HEIGHT = 4, 5
# Colour is interpolated from the next row of a plane of half the height.
_CONTEXT_ROWS = 2
_MOST_BYTES_KEPT = 1 << 27


class Jpeg(NamedTuple):
    """A plain grey or colour JPEG whose header has been read."""

    data: memoryview
    height: int
    width: int
    frame_start: int
    scan_start: int
    restart_interval: int
    can_stop_early: bool

    def reduction(self, factor: float) -> int:
        """Return the largest of the scale's fast divisors that is at most `factor`."""
        return next((n for n in (8, 4, 2) if n <= min(factor, self.height / 8, self.width / 8)), 1)

    def decode(
        self,
        rows: range | None = None,
        columns: range | None = None,
        reduction: int = 1,
        sampled: Array | None = None,
    ) -> Array:
        """Return the image, of which only these rows and columns need be right. None means all.

        `sampled` narrows the rows further, to an ascending few of them. The image is divided in size by
        `reduction`, rounded up, and lasts until this thread's next call.
        """
        height, width = -(-self.height // reduction), -(-self.width // reduction)
        image = _scratch.array(height, width)
        rows, columns = rows or range(height), columns or range(width)
        may_crop = compiled is not None and self.can_stop_early
        if may_crop and compiled.decode_region(self.data, rows, columns, sampled, image, reduction):
            return image
        return self._decode_down_to(rows.stop, reduction, image)

    def _decode_down_to(self, rows: int, reduction: int, image: Array) -> Array:
        height, width, _ = image.shape
        decoded_rows = height
        if self.can_stop_early:
            # With a whole block of rows, the size leaves no doubt about which scale is meant.
            decoded_rows = min(max(rows + _CONTEXT_ROWS, 8), height)
        data = self._top(min(decoded_rows * reduction, self.height)) if self.can_stop_early else self.data
        if data is not None:
            try:
                simplejpeg.decode_jpeg(data, min_height=decoded_rows, min_width=width, buffer=image)
                return image
            except ValueError as error:
                # The rows that were left out are reported as extraneous, after all others have been written.
                if self.can_stop_early and PADDED_END in str(error):
                    return image
        return decode_image(self.data)[::reduction, ::reduction]

    def _top(self, rows: int) -> bytearray | memoryview | None:
        """Return a JPEG of only the top rows, or None if restart markers are missing."""
        end = self._end_of_intervals(rows) if self.restart_interval else len(self.data) - len(END_OF_IMAGE)
        if end is None:
            return None
        if rows == self.height:
            return self.data
        data = bytearray(self.data[: end + len(END_OF_IMAGE)])
        data[end:] = END_OF_IMAGE
        struct.pack_into(">H", data, self.frame_start + _FRAME_HEIGHT, rows)
        return data

    def _end_of_intervals(self, rows: int) -> int | None:
        """Find the marker after some rows. Cutting there tells their warnings from that for the rest."""
        frame = Frame.parse(self.data[self.frame_start + 1], self.data[self.frame_start + _FRAME_BODY :])
        needed, total = (
            frame.intervals(self.restart_interval, list(frame.sampling), n) for n in (rows, self.height)
        )
        scan = np.frombuffer(self.data, np.uint8)[self.scan_start : -1]
        prefixes = np.flatnonzero(scan[:-1] == 0xFF)
        ends = np.append(prefixes[scan[prefixes + 1] & 0xF8 == FIRST_RESTART], len(scan) - 1)
        return self.scan_start + int(ends[needed - 1]) if len(ends) >= total else None


def read_jpeg(data: memoryview) -> Jpeg | None:
    """Read a header. None for other formats and for anything unusual, which `decode_image` then judges."""
    if not is_jpeg(data):
        return None
    position, frame, restart_interval = 2, None, 0
    try:
        while True:
            prefix, marker, length, scan_components = struct.unpack_from(">BBHB", data, position)
            if prefix != 0xFF or not 0xC0 <= marker < 0xFF or length < 2:
                return None
            if marker == START_OF_SCAN:
                break
            if marker in SEQUENTIAL or marker == PROGRESSIVE:
                frame = (marker, position, *struct.unpack_from(">BHHB", data, position + _FRAME_BODY))
            elif marker == RESTART_INTERVAL:
                (restart_interval,) = struct.unpack_from(">H", data, position + 4)
            position += 2 + length
    except struct.error:
        return None
    if frame is None:
        return None
    kind, frame_start, precision, height, width, components = frame
    if precision != 8 or components not in (1, 3) or not 0 < height * width <= MAX_PIXELS:
        return None
    if position + 2 + length + len(END_OF_IMAGE) > len(data):
        return None
    # A file without its end marker may be cut off, which only decoding all of it can show.
    can_stop_early = kind in SEQUENTIAL and scan_components == components and bytes(data[-2:]) == END_OF_IMAGE
    return Jpeg(data, height, width, frame_start, position + 2 + length, restart_interval, can_stop_early)


class _Scratch(threading.local):
    """Memory to decode into. For a large image, touching new pages would take as long as decoding."""

    memory: Array = np.empty(0, np.uint8)

    def array(self, height: int, width: int) -> Array:
        size = height * width * 3
        memory = self.memory if size <= self.memory.size else np.empty(size, np.uint8)
        if size <= _MOST_BYTES_KEPT:
            self.memory = memory
        return memory[:size].reshape(height, width, 3)


_scratch = _Scratch()
