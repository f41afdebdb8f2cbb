import pytest

from loader._operators.base import node, pending
from loader._operators.pack import streams
from loader._operators.scan import node as scan
from loader._operators.scan import sizing, stream
from loader.sources import shards


@pytest.fixture
def small_buffers(monkeypatch):
    """Parts, buffers and groups so small that a few dozen rows fill many."""
    monkeypatch.setattr(shards, "_PART_ROWS", 3)
    monkeypatch.setattr(sizing, "MOST_PARTS", 4)
    monkeypatch.setattr(sizing, "MOST_ROUNDS", 3)
    monkeypatch.setattr(sizing, "_BYTES_PER_OPEN_BLOCK", sizing.MEMORY_BYTES // 3)
    monkeypatch.setattr(stream, "_STRETCH_BYTES", 200)
    monkeypatch.setattr(streams, "_GROUP_ROWS", 3)
    monkeypatch.setattr(streams, "_STRETCH_TOKENS", 20)
    monkeypatch.setattr(pending, "_FEWEST_TO_PRUNE", 2)
    monkeypatch.setattr(node, "_FEWEST_REOPENING_ROWS", 2)
    monkeypatch.setattr(scan, "_REOPENING_ROWS", 2)
