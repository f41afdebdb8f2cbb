"""Seeded orders, draws and stored states are those of the first release."""

import pytest

from tests.interop.torch_loader import pins
from tests.interop.torch_loader.pins import CASES, comparable

BATCHES, STATES = pins.load()


@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_pinned_batches(name):
    case = CASES[name]
    epochs, state = pins.unbroken(case)
    assert comparable(case, epochs) == comparable(case, BATCHES[name])
    for key in ("epoch", "batches", "loader"):
        assert state[key] == STATES[name][key]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_stored_state_goes_on_with_the_pinned_batches(name, caplog):
    case = CASES[name]
    wanted = pins.following(case, BATCHES[name])
    assert comparable(case, pins.resumed(case, STATES[name])) == comparable(case, wanted)
    assert not caplog.records


def test_the_states_without_an_order_were_taken_out_of_order():
    assert STATES["in any order"]["ahead"] and STATES["streams, in any order"]["counts"] == [0, 2]


def test_a_datasets_workers_draw_the_pinned_numbers_from_torch():
    assert pins.dataset_draws() == BATCHES["dataset"]
