"""Nameless files take whatever is written to them, whole."""

import os

from workers.shm import files


def test_many_pieces_are_written_whole_although_each_call_is_cut_short(monkeypatch):
    write = os.pwrite
    monkeypatch.setattr(os, "pwritev", lambda file, pieces, offset: write(file, b"".join(pieces)[:7], offset))
    monkeypatch.setattr(os, "pwrite", lambda file, data, offset: write(file, data[:1000], offset))
    pieces = [str(n).encode() for n in range(3000)]
    with open(files.nameless("test"), "rb") as file:
        files.write_at(file.fileno(), 5, *pieces)
        assert file.read() == bytes(5) + b"".join(pieces)
