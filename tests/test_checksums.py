"""States hold these numbers, so they may never change."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

from loader._core.checksums import chained, checksum_of


@dataclasses.dataclass
class Pair:
    left: object
    right: object


MAKERS = [
    int,
    float,
    np.int16,
    lambda n: 10**30 + n,
    lambda n: f"row {n}\ud800",
    lambda n: bytes([n]) * 100_000,
    lambda n: np.full((300, 300), n, np.float32).T,
    lambda n: np.array([f"row {n}"]),
    lambda n: {"b": [None, (n,)], "a": 1},
    lambda n: Pair(object(), n),
    lambda n: Image.new("RGB", (40, 30), (n, 0, 0)),
]


@pytest.mark.parametrize("make", MAKERS)
def test_equal_values_agree_and_others_differ(make):
    assert checksum_of(make(1)) == checksum_of(make(1)) != checksum_of(make(2))


def test_the_recipe_is_fixed():
    assert chained(checksum_of([make(1) for make in MAKERS]), 7) == 1537084720


def test_the_order_of_a_dicts_keys_and_cycles_do_not_matter():
    cycle = [1]
    cycle.append(cycle)
    assert checksum_of({"a": cycle, "b": 2}) == checksum_of({"b": 2, "a": cycle})
