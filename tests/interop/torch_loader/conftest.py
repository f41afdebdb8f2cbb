import warnings

import pytest


@pytest.fixture(autouse=True)
def any_number_of_workers():
    warnings.filterwarnings("ignore", "This DataLoader will create")
