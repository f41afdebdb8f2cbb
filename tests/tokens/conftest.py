import pytest

from tests.items.conftest import small_buffers  # noqa: F401


@pytest.fixture(autouse=True)
def training_on_one_thread(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
