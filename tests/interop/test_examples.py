import pytest

from tests.interop.examples import accuracy_of


@pytest.mark.parametrize("name", ["train_pytorch.py", "train_jax.py"])
def test_the_example_learns_the_digits(name, tmp_path):
    assert accuracy_of(name, tmp_path) > 0.94
