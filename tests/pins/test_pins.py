"""Seeded orders, draws and stored states are those of the first release."""

import json

import numpy as np
import pytest

import loader as ds
from tests.pins import record
from tests.pins.pipelines import CASES, write_files

PINS = json.loads(record.FILE.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("pins"))
    return folder


def assert_steps(found, pinned, tolerance):
    assert [step and len(step) for step in found] == [step and len(step) for step in pinned]
    found, pinned = (np.concatenate([step for step in steps if step]) for steps in (found, pinned))
    np.testing.assert_allclose(found, pinned, rtol=0, atol=tolerance)


def test_every_pin_has_its_case():
    assert PINS.keys() == {*CASES, "direct calls"}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.seeded])
def test_a_seed_gives_the_pinned_rows_and_state(name, folder):
    case, pin = CASES[name], PINS[name]
    steps, states = record.unbroken(case, folder)
    assert_steps(steps, pin["steps"], case.tolerance)
    # A later version of the format may add keys.
    kept = {key: value for key, value in pin["state"].items() if key not in ("version", "checksum")}
    assert {key: states[pin["at"]][key] for key in kept} == kept


@pytest.mark.parametrize("name", CASES)
def test_a_stored_state_goes_on_with_the_pinned_rows(name, folder):
    case, pin = CASES[name], PINS[name]
    # Debug mode draws the same and starts no process. The test above runs these cases in workers.
    ds.config.set_debug_mode(case.seeded and not case.resume)
    following = pin["resumed"] if case.resume else pin["steps"][pin["at"] :]
    assert_steps(record.resumed(case, folder, pin["state"]), following, case.tolerance)


def test_operations_called_directly_draw_the_pinned_numbers():
    assert record.direct_draws() == PINS["direct calls"]
