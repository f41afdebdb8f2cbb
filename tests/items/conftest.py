import pytest

from loader._engine import progress
from loader._engine.streams import packing, scanning
from loader.sources import shards


@pytest.fixture
def small_windows(monkeypatch):
    """Parts, windows and groups so small that a few dozen rows fill many."""
    monkeypatch.setattr(shards, "_PART_ROWS", 3)
    monkeypatch.setattr(scanning, "LANES", 3)
    monkeypatch.setattr(scanning, "WINDOW_PARTS", 4)
    monkeypatch.setattr(scanning, "_RUN_BYTES", 200)
    monkeypatch.setattr(packing, "_GROUP_ROWS", 3)
    monkeypatch.setattr(packing, "_RUN_TOKENS", 20)
    monkeypatch.setattr(progress, "_STEPS_BETWEEN_FORGETTING", 2)
