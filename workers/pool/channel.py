"""A socket between two processes that carries pickled messages and file descriptors."""

from __future__ import annotations

import array
import contextlib
import errno
import os
import select
import socket
import struct
from collections import deque
from collections.abc import Callable

from workers import polling
from workers.fork import forks
from workers.pool.messages import decode, encode

_LENGTH = struct.Struct("=Q")
_READ_BYTES = 1 << 16
_BEAT_SECONDS = 0.25
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(4 * 4)
# Plain ints, since combining enum members runs Python code.
_NO_SIGPIPE = int(getattr(socket, "MSG_NOSIGNAL", 0))
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_DONT_WAIT = int(socket.MSG_DONTWAIT)
_DESCRIPTORS_CUT = int(socket.MSG_CTRUNC)


class Channel:
    """One end of a private connection. A message cut short by its sender's death is never delivered."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)  # whatever socket.setdefaulttimeout() says
        self._socket.set_inheritable(False)
        self._scratch = memoryview(bytearray(_READ_BYTES))
        self._unparsed = bytearray()
        self._descriptors: deque[int] = deque()
        self.outbox: deque[tuple[bytes, int | None]] = deque()
        self.messages: deque[object] = deque()
        forks.private(self)

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        """Create both ends."""
        left, right = socket.socketpair()
        return cls(left.detach()), cls(right.detach())

    def fileno(self) -> int:
        """The descriptor to wait on."""
        return self._socket.fileno()

    def send(self, message: object, beat: Callable[[], None], descriptor: int | None = None) -> None:
        """Send a message, and call `beat` at short intervals while it waits for room.

        A dead peer is no error: reading finds that out.
        """
        frame = memoryview(_framed(message))
        while frame:
            try:
                frame, descriptor = frame[self._write(frame, descriptor) :], None
            except BlockingIOError:
                polling.wait_for(self._socket, select.POLLOUT, _BEAT_SECONDS)
            except ConnectionError:
                return
            beat()

    def post(self, message: object, descriptor: int | None = None) -> None:
        """Send a message without waiting. What does not fit is kept for `flush`."""
        self.outbox.append((_framed(message), None if descriptor is None else os.dup(descriptor)))
        self.flush()

    def flush(self) -> bool:
        """Send as much of what was posted as fits. True if nothing is left."""
        outbox = self.outbox
        while outbox:
            frame, descriptor = outbox[0]
            try:
                sent = self._write(frame, descriptor)
            except BlockingIOError:
                return False
            except ConnectionError:
                self._drop_outbox()
                break
            if sent < len(frame):
                outbox[0] = frame[sent:], None
            else:
                outbox.popleft()
            if descriptor is not None:
                os.close(descriptor)
        return True

    def read(self) -> bool:
        """Wait for bytes and add what they complete to `messages`. False once the peer is gone."""
        try:
            count, rights, flags, _ = self._socket.recvmsg_into(
                [self._scratch], _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC
            )
        except ConnectionError:
            return False
        for _, _, descriptors in rights:
            self._descriptors.extend(array.array("i", descriptors))
        if flags & _DESCRIPTORS_CUT:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        unparsed = self._unparsed
        unparsed += self._scratch[:count]
        while len(unparsed) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(unparsed)[0]
            if len(unparsed) < end:
                break
            self.messages.append(decode(unparsed[_LENGTH.size : end]))
            del unparsed[:end]
        return count > 0

    def receive(self) -> object:
        """Wait for the next message. None once the peer is gone."""
        while not self.messages:
            if not self.read():
                return None
        return self.messages.popleft()

    def take_descriptor(self) -> int:
        """Return the descriptor that came with the message being handled. The caller closes it."""
        return self._descriptors.popleft()

    def hang_up(self) -> None:
        """Give the peer its end of file, and keep listening."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Close this process's copy."""
        self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
        self._drop_outbox()

    def _write(self, frame: bytes | memoryview, descriptor: int | None) -> int:
        flags = _NO_SIGPIPE | _DONT_WAIT
        if descriptor is None:
            return self._socket.send(frame, flags)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
        return self._socket.sendmsg([frame], [rights], flags)

    def _drop_outbox(self) -> None:
        while self.outbox:
            if (descriptor := self.outbox.pop()[1]) is not None:
                os.close(descriptor)


def _framed(message: object) -> bytes:
    body = encode(message)
    return _LENGTH.pack(len(body)) + body
