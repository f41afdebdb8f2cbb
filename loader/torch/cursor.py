"""A loader's position in its epoch, and the stored form of it that `state_dict` returns."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

import torch

from loader._engine import state
from loader.torch import internals
from loader.torch.generators import EPOCH, Snapshot
from loader.torch.steps import Step

_VERSION = 2


@dataclass
class Cursor:
    """How far one epoch has been consumed. Prefetched batches do not count.

    Attributes:
        epoch: How many epochs came before.
        passes: How many of those the same persistent workers served.
        seed: PyTorch's base seed, if the workers have one already.
        shared_seed: PyTorch's seed for a DataPipe.
        counts: For each stream, how many batches from its start are consumed. Empty between epochs.
        checksums: For each stream, the checksum of those batches, which a replay must match, or 0.
        ahead: The batches that were consumed out of order, by number, with their checksums.
        opening: The generators just before `iter(sampler)`, or between epochs as they stand.
        drawing: The generators just before the sampler's first index.
        first_checksum: The checksum of the sampler's first batch, for a replay from there. Not stored.
    """

    epoch: int = 0
    passes: int = 0
    seed: int | None = None
    shared_seed: int | None = None
    counts: list[int] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    ahead: dict[int, int] = field(default_factory=dict)
    opening: Snapshot = field(default_factory=dict)
    drawing: Snapshot = field(default_factory=dict)
    first_checksum: int = 0
    finished: bool = False

    @property
    def consumed(self) -> int:
        """The batches of this epoch that the trainer has been given."""
        return sum(self.counts) + len(self.ahead)

    def consume(self, step: Step) -> None:
        """Count a batch. The containers are replaced and not changed, so a shallow copy is a snapshot."""
        counts, checksums, stream = self.counts.copy(), self.checksums.copy(), step.stream
        ahead = {**self.ahead, step.number: step.checksum}
        while counts[stream] in ahead:
            checksums[stream] = ahead.pop(counts[stream])
            counts[stream] += 1
        self.counts, self.checksums, self.ahead = counts, checksums, ahead


def dump(cursor: Cursor, loader: Any) -> dict[str, Any]:
    """Return the stored form of `cursor`. Its keys are fixed: "witnesses" holds the checksums."""
    # As text, which keeps 64-bit seeds exact and which no framework takes apart.
    randomness = [_initial_seed(loader), cursor.seed, cursor.shared_seed, cursor.opening, cursor.drawing]
    return state.sealed(
        {
            "epoch": cursor.epoch,
            "batches": cursor.consumed,
            "loader": _describe(loader),
            "rank": internals.world_size_and_rank()[1],
            "passes": cursor.passes,
            "counts": list(cursor.counts),
            "witnesses": list(cursor.checksums),
            "ahead": sorted(cursor.ahead),
            "randomness": json.dumps(randomness),
        },
        _VERSION,
    )


def parse(stored: object, loader: Any) -> Cursor:
    """Return the cursor of a stored state, or raise ValueError with the reason."""
    example = dump(Cursor(), loader)
    fields = state.check_sealed(stored, example)
    initial_seed, seed, shared_seed, opening, drawing = json.loads(fields["randomness"])
    counts = list(fields["counts"])
    # Version 1 kept other numbers there, so its replay goes unchecked.
    checksums = list(fields["witnesses"]) if fields["version"] > 1 else [0] * len(counts)
    if fields["loader"] != example["loader"]:
        if fields["batches"]:
            raise ValueError(
                f"The state was saved in mid-epoch by another kind of loader, with {fields['loader']}. "
                f"This one has {example['loader']}."
            )
        return Cursor(fields["epoch"], opening=opening)
    if fields["rank"] != example["rank"]:
        # Lightning hands every rank the state of rank 0. Ranks that were seeded apart must stay apart.
        checksums = [0] * len(counts)
        if initial_seed != _initial_seed(loader):
            seed, opening, drawing = None, _epochs_of(opening), _epochs_of(drawing)
    ahead = dict.fromkeys(fields["ahead"], 0)
    return Cursor(
        fields["epoch"], fields["passes"], seed, shared_seed, counts, checksums, ahead, opening, drawing
    )


def _initial_seed(loader: Any) -> int:
    return int((loader.generator or torch.default_generator).initial_seed())


def _epochs_of(snapshot: Snapshot) -> Snapshot:
    return {name: value for name, value in snapshot.items() if name.endswith(EPOCH)}


def _describe(loader: Any) -> str:
    """The settings that decide an epoch's batches, as text. States hold it, so the wording is fixed."""
    facts = {
        "batch_size": getattr(loader.batch_sampler, "batch_size", None),
        "drop_last": loader.drop_last,
        "world_size": internals.world_size_and_rank()[0],
    }
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        facts["streams"] = max(1, loader._worker_count)
    else:
        facts["samplers"] = f"{type(loader.sampler).__name__}/{type(loader.batch_sampler).__name__}"
        with contextlib.suppress(TypeError, NotImplementedError):
            facts["rows"] = len(loader.dataset)
    return ", ".join(f"{name}={value}" for name, value in facts.items())
