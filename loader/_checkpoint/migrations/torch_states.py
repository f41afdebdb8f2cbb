"""Converts the states of `loader.torch.DataLoader`, versions 1 to 3, to the present form."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from loader._checkpoint.sealing import check_sealed, sealed

_FIELDS_OF_1 = {
    "epoch": 0,
    "batches": 0,
    "loader": "",
    "rank": 0,
    "passes": 0,
    "counts": [],
    "witnesses": [],
    "ahead": [],
    "randomness": "",
}
_FIELDS = {1: _FIELDS_OF_1, 2: _FIELDS_OF_1, 3: {**_FIELDS_OF_1, "own_states": ""}}


def upgraded(state: object) -> object:
    """Return an earlier version's state in the present form, and anything else as it is."""
    version = state.get("version") if isinstance(state, Mapping) else None
    if type(version) is not int or version not in _FIELDS:
        return state
    intact = check_sealed(state, sealed(_FIELDS[version], version))
    fields = {name: intact[name] for name in _FIELDS[version]}
    for upgrade in _UPGRADES[version - 1 :]:
        upgrade(fields)
    return sealed(fields, len(_UPGRADES) + 1)


def _from_1(fields: dict[str, Any]) -> None:
    """Its witnesses are no checksums, so its replay goes unchecked."""
    fields["witnesses"] = [0] * len(fields["counts"])


def _from_2(fields: dict[str, Any]) -> None:
    """It has no own states of datasets and samplers, so they are replayed."""
    none = [""] * len(fields["counts"])
    fields["own_states"] = json.dumps([none, none, ""])


def _from_3(fields: dict[str, Any]) -> None:
    """An epoch under way was seeded by its base seed alone, and no worker's map-style dataset was saved."""
    fields["salts"] = json.dumps([0, 0, 0] if fields["counts"] else [])
    fields["own_states"] = json.dumps([*json.loads(fields["own_states"]), []])


_UPGRADES = (_from_1, _from_2, _from_3)
