"""An HTTP server on loopback that serves a folder as an object store would: late, and not always."""

import argparse
import contextlib
import http.server
import random
import re
import socket
import struct
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

FAULTS = (429, 500, 503, "reset", "short")


class Request(NamedTuple):
    target: str
    headers: dict
    start: int
    sent: int
    port: int


class StorageServer(http.server.ThreadingHTTPServer):
    """Use it in a `with` block. `fault(target)` gives a status, "reset", "short", "stall" or None."""

    request_queue_size = 512

    def __init__(self, folder, delay=0.0, failures=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = Path(folder), delay
        self.sends_ranges = self.sends_length = self.sends_etag = True
        self.error_headers = {}
        self.requests = []
        draw = random.Random(0)
        self.fault = lambda target: draw.choice(FAULTS) if draw.random() < failures else None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        time.sleep(server.delay)
        path, fault = server.folder / unquote(urlsplit(self.path).path).lstrip("/"), server.fault(self.path)
        if isinstance(fault, int) or not path.exists():
            self._note(0, 0)
            self._answer(
                fault if isinstance(fault, int) else 404, {"Content-Length": 0, **server.error_headers}
            )
        elif fault == "reset":
            self._note(0, 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True
        elif path.is_dir():
            page = "".join(f'<a href="{each.name}">file</a>' for each in path.iterdir()).encode()
            self._answer(200, {"Content-Length": len(page), "Content-Type": "text/html"})
            self.wfile.write(page)
        else:
            self._send_file(path, fault)

    def _send_file(self, path, fault):
        server, facts = self.server, path.stat()
        status, start, end = 200, 0, facts.st_size
        headers = {"ETag": f'"{facts.st_mtime_ns:x}"'} if server.sends_etag else {}
        if server.sends_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            status, start, end = 206, int(asked[1]), min(int(asked[2] or end) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{facts.st_size}"
            if start >= end:
                status, end, headers["Content-Range"] = 416, start, f"bytes */{facts.st_size}"
        headers |= (
            {"Content-Length": end - start} if server.sends_length else {"Transfer-Encoding": "chunked"}
        )
        count = (end - start) // 2 if fault else end - start
        self._note(start, count)
        self._answer(status, headers)
        if count:
            self._frame(b"%x\r\n" % count)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, count)
            self._frame(b"\r\n")
        if fault:
            time.sleep(5 if fault == "stall" else server.delay)
            self.close_connection = True
        else:
            self._frame(b"0\r\n\r\n")

    def _frame(self, data):
        if not self.server.sends_length:
            self.wfile.write(data)

    def _answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _note(self, start, sent):
        self.server.requests.append(
            Request(self.path, dict(self.headers), start, sent, self.client_address[1])
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--delay", type=float, default=0.03, help="seconds before each answer")
    parser.add_argument("--failures", type=float, default=0.02, help="the share of requests that fail")
    arguments = parser.parse_args()
    with StorageServer(arguments.folder, arguments.delay, arguments.failures) as server:
        print(server.url, flush=True)
        with contextlib.suppress(EOFError):
            input()  # so it ends with its parent


if __name__ == "__main__":
    main()
