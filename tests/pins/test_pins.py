"""Seeded orders, draws and stored states are those of the first release."""

import json

import pytest

import loader as ds
from tests.pins import record
from tests.pins.pipelines import CASES, write_files

PINS = json.loads(record.FILE.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("pins"))
    return folder


def same_rows(name, steps):
    """What must not change. A split keeps its members, and some pipelines only their first epoch."""
    if name in ("order: endless", "unseeded: zip"):
        return steps[: steps.index(None)]
    return sorted(steps, key=repr) if name.startswith("order: split") else steps


def test_every_pin_has_its_case():
    assert PINS.keys() == CASES.keys()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.seeded])
def test_a_seed_gives_the_pinned_rows_and_state(name, folder):
    case, pin = CASES[name], PINS[name]
    steps, states = record.unbroken(case, folder)
    assert same_rows(name, steps) == same_rows(name, pin["steps"])
    kept = (
        "num_shards",
        "seed",
        "seeded",
        "epoch",
        "epochs_done",
        "position",
        "sampler_passes",
    )
    assert [states[pin["at"]][key] for key in kept] == [pin["state"][key] for key in kept]


@pytest.mark.parametrize("name", CASES)
def test_a_stored_state_goes_on_with_the_pinned_rows(name, folder):
    case, pin = CASES[name], PINS[name]
    # Debug mode draws the same and starts no process. The test above runs these cases in workers.
    ds.config.set_debug_mode(case.seeded and not case.resume)
    following = pin["resumed"] if case.resume else pin["steps"][pin["at"] :]
    found = record.resumed(case, folder, pin["state"])
    if case.resume:  # other ranks draw anew, and the draws are a value's last four digits
        found, following = (
            [step and [n // 10_000 for n in step] for step in steps] for steps in (found, following)
        )
    end = following.index(None)
    assert found[:end] == following[:end] and same_rows(name, found) == same_rows(name, following)
