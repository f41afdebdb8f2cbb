import gc

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from loader._core import randomness, settings
from tests.processes import descendants

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules and tests that are loaded by now stay, so no collection need look at them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def default_config():
    """Every test starts from the default configuration."""
    before = settings.current
    yield
    settings.current = before
    randomness.seed_direct_calls(None)


@pytest.fixture(scope="session")
def lasting_processes():
    """Those that outlived a collection, such as a server, and are not worth another."""
    return set()


@pytest.fixture(autouse=True)
def no_earlier_workers(lasting_processes):
    """Every test starts without the workers of those before it.

    `pytest.raises(...) as caught` makes a cycle, which keeps the iterator that raised until a collection.
    """
    if set(descendants()) - lasting_processes:
        gc.collect()
        lasting_processes.update(descendants())
