"""Seeded orders are those of the first release, and the states of every version go on with the right rows."""

import pytest

from tests.interop.torch_loader import stored_states
from tests.interop.torch_loader.stored_states import CASES, comparable

ROWS = stored_states.load_rows()
STATES = {version: stored_states.load_states(version) for version in (1, 2, 3, 4)}


@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_kept_order(name):
    case = CASES[name]
    epochs, _ = stored_states.unbroken(case, case.reader)
    assert comparable(case, epochs) == comparable(case, ROWS[name])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("version", "name"), [(n, name) for n, states in STATES.items() for name in states])
def test_a_stored_state_goes_on_with_the_right_rows(version, name, caplog):
    case, state = CASES[name], STATES[version][name]
    assert state["version"] == version
    wanted = stored_states.following(case, ROWS[name])
    assert comparable(case, stored_states.resumed(case, state)) == comparable(case, wanted)
    assert not caplog.records


@pytest.mark.parametrize("version", STATES)
def test_the_states_without_an_order_were_taken_out_of_order(version):
    states = STATES[version]
    assert states["in any order"]["ahead"] and states["streams, in any order"]["counts"] == [0, 2]
