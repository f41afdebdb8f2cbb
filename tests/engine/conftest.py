import pytest

import loader as ds
from loader._core import settings


@pytest.fixture(autouse=True)
def placed_as_in_mindspore(default_config, monkeypatch):
    """Stages stay in this process unless a test asks for workers. So it can watch them, and is quick."""
    settings.change(prefers_workers=False)
    monkeypatch.setattr(ds.GeneratorDataset, "_default_workers", 1)
