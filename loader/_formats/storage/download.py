"""`Download`: reads one version of an object from front to back, across failed requests."""

from __future__ import annotations

from loader._core.urls import shown
from loader._formats.storage.clients import Body, Client, Version
from loader._formats.storage.data_file import UNKNOWN_SIZE
from loader._formats.storage.file_version import changed_error
from loader._formats.storage.options import Storage

_SKIP_BYTES = 1 << 21


class Download:
    """The bytes of an object from `position` up to `end`. It makes no request before the first read."""

    def __init__(
        self, url: str, storage: Storage, version: Version, head: bytes, position: int, end: int
    ) -> None:
        self._head = head
        self._url, self._storage, self._version = url, storage, version
        self.position, self._end = position, end
        self._body: Body | None = None

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or all that are left."""
        pieces, stop = [], min(self.position + size, self._end)
        while self.position < stop:
            piece = self._storage.request(self._url, lambda client: self._some(client, stop - self.position))
            if not piece:
                self._end = self.position
                break
            pieces.append(piece)
            self.position += len(piece)
        return b"".join(pieces)

    def close(self) -> None:
        """End the request that is open."""
        body, self._body = self._body, None
        if body is not None:
            body.close()

    def _some(self, client: Client, size: int) -> bytes:
        try:
            if (body := self._body) is None:
                body = self._body = client.get(self._url, self.position, self._end, self._version.tag)
                self._verify(body)
            # A server without ranges starts again from the first byte.
            while body.position < self.position and self._piece(
                body, min(self.position - body.position, _SKIP_BYTES)
            ):
                pass
            if body.position != self.position:
                raise ConnectionError(f"the answer does not hold byte {self.position}")
            if not (piece := self._piece(body, size)) and self._version.size != UNKNOWN_SIZE:
                raise ConnectionError("the answer ends early")
            return piece
        except BaseException:
            self.close()
            raise

    def _piece(self, body: Body, size: int) -> bytes:
        expected, piece = self._head[body.position :], body.read(size)
        if piece[: len(expected)] != expected[: len(piece)]:
            raise ConnectionError("the answer starts with other bytes than the object did")
        return piece

    def _verify(self, body: Body) -> None:
        """A proxy's page may have the status 200, so an answer must show the object's tag or its size."""
        known, now = self._version, body.version
        has_proof = (
            (known.tag and now.tag == known.tag) or now.size == known.size or known.size <= len(self._head)
        )
        if not (has_proof or body.is_range or (known.tag and now.tag)):
            raise ConnectionError("the answer has neither the object's size nor its ETag. Has it changed?")
        if now.size != known.size and UNKNOWN_SIZE not in (now.size, known.size):
            raise changed_error(shown(self._url), f"it had {known.size} bytes, and now has {now.size}")
        if now.tag and known.tag and now.tag != known.tag:
            raise changed_error(shown(self._url), "it has been replaced")
