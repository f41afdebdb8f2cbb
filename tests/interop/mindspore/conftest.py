import mindspore.dataset
import pytest

from loader._core.settings import UNSEEDED


@pytest.fixture(autouse=True)
def mindspore_unseeded():
    """MindSpore's seed would serve the pipelines of every later test."""
    yield
    mindspore.dataset.config.set_seed(UNSEEDED)
