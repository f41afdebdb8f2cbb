import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from loader._core import randomness, settings

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_config():
    """Every test starts from the default configuration."""
    before = settings.current
    yield
    settings.current = before
    randomness.seed_direct_calls(None)
