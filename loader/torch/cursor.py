"""A loader's position in its epoch, and the stored form of it that `state_dict` returns."""

from __future__ import annotations

import contextlib
import copy
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from loader._checkpoint.migrations import torch_states
from loader._checkpoint.sealing import check_sealed, sealed
from loader.torch import internals, seeding
from loader.torch.generators import EPOCH, Snapshot
from loader.torch.steps import Step

_VERSION = 4


class Counted(NamedTuple):
    """The fields of a `Cursor` that a step changes."""

    counts: list[int]
    checksums: list[int]
    states: list[str]
    ahead: dict[int, tuple[int, str]]
    worker_states: list[str]
    finished: bool


@dataclass
class Cursor:
    """How far a `DataLoader`'s loop has got in one epoch. Prefetched batches do not count.

    Attributes:
        epoch: How many epochs came before.
        passes: How many of those the same persistent workers served.
        seed: PyTorch's base seed, if the workers have one already.
        salts: What is mixed into that for each global generator, once it is chosen.
        shared_seed: PyTorch's seed for a DataPipe.
        counts: For each stream, how many batches from its start are consumed. Empty between epochs.
        first_batch: The loop starts no earlier than this batch of the epoch.
        checksums: For each stream, the checksum of those batches, which a replay must match, or 0.
        states: For each stream, the sampler's or the dataset's own state after those batches, or "".
        ahead: The batches that were consumed out of order, by number, with their checksums and states.
        first_states: For each stream, the own state with which the epoch begins, or "".
        last_states: For each stream of an iterable dataset that has ended, its own state. Not stored.
        dataset_state: The own state of a map-style dataset, as it was stored.
        worker_states: Those of the workers' copies of a map-style dataset, or "".
        opening: The generators just before `iter(sampler)`, or between epochs as they stand.
        drawing: The generators just before the sampler's first index.
        first_checksum: The checksum of the sampler's first batch, for a replay from there. Not stored.
        previous: What was counted before the latest step. Not stored.
    """

    epoch: int = 0
    passes: int = 0
    seed: int | None = None
    salts: list[int] = field(default_factory=list)
    shared_seed: int | None = None
    counts: list[int] = field(default_factory=list)
    first_batch: int = 0
    checksums: list[int] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    ahead: dict[int, tuple[int, str]] = field(default_factory=dict)
    first_states: list[str] = field(default_factory=list)
    last_states: dict[int, str] = field(default_factory=dict)
    dataset_state: str = ""
    worker_states: list[str] = field(default_factory=list)
    opening: Snapshot = field(default_factory=dict)
    drawing: Snapshot = field(default_factory=dict)
    first_checksum: int = 0
    finished: bool = False
    previous: Counted | None = None

    @property
    def consumed(self) -> int:
        """The batches of this epoch that the trainer has been given."""
        return sum(self.counts) + len(self.ahead)

    @property
    def passed(self) -> int:
        """The same, with those that a loop is still to skip."""
        return max(self.consumed, self.first_batch)

    @property
    def seeds(self) -> seeding.Seeds:
        """The seeds of the dataset's draws, in an epoch that has begun."""
        assert self.seed is not None
        return seeding.salted(self.salts, self.seed)

    @property
    def counted(self) -> Counted:
        """A snapshot, to which the cursor can be set back."""
        return Counted(
            self.counts, self.checksums, self.states, self.ahead, self.worker_states, self.finished
        )

    @counted.setter
    def counted(self, counted: Counted) -> None:
        self.counts, self.checksums, self.states, self.ahead, self.worker_states, self.finished = counted

    def begin(self, streams: int) -> None:
        """Enter the epoch."""
        self.counts, self.checksums, self.states = [0] * streams, [0] * streams, [""] * streams
        if len(self.first_states) != streams:
            self.first_states = [""] * streams

    def consume(self, step: Step) -> None:
        """Count a batch. The containers are replaced and not changed, so a shallow copy is a snapshot."""
        counts, checksums, states = self.counts.copy(), self.checksums.copy(), self.states.copy()
        ahead, stream = {**self.ahead, step.number: (step.checksum, step.state)}, step.stream
        while counts[stream] in ahead:
            checksums[stream], states[stream] = ahead.pop(counts[stream])
            counts[stream] += 1
        self.previous = self.counted
        if step.worker_state:
            worker_states = self.worker_states.copy()
            worker_states[step.number % len(worker_states)] = step.worker_state
            self.worker_states = worker_states
        self.counts, self.checksums, self.states, self.ahead = counts, checksums, states, ahead

    def snapshot(self, one_back: bool = False) -> Cursor:
        """A copy as it stands, or as it stood before the latest step."""
        cursor = copy.copy(self)
        if one_back and self.previous is not None:
            cursor.counted = self.previous
        return cursor


def dump(cursor: Cursor, loader: Any) -> dict[str, Any]:
    """Return the stored form of `cursor`. Its keys are fixed: "witnesses" holds the checksums."""
    # As text, which keeps 64-bit seeds exact and which no framework takes apart.
    randomness = [_initial_seed(loader), cursor.seed, cursor.shared_seed, cursor.opening, cursor.drawing]
    own_states = [cursor.states, cursor.first_states, cursor.dataset_state, cursor.worker_states]
    return sealed(
        {
            "epoch": cursor.epoch,
            "batches": cursor.passed,
            "loader": _describe(loader),
            "rank": internals.world_size_and_rank()[1],
            "passes": cursor.passes,
            "salts": json.dumps(cursor.salts),
            "counts": list(cursor.counts),
            "witnesses": list(cursor.checksums),
            "ahead": sorted(cursor.ahead),
            "randomness": json.dumps(randomness),
            "own_states": json.dumps(own_states),
        },
        _VERSION,
    )


def parse(stored: object, loader: Any) -> Cursor:
    """Return the cursor of a stored state, or raise ValueError with the reason."""
    example = dump(Cursor(), loader)
    fields = check_sealed(torch_states.upgraded(stored), example)
    initial_seed, seed, shared_seed, opening, drawing = json.loads(fields["randomness"])
    counts, checksums = list(fields["counts"]), list(fields["witnesses"])
    salts = json.loads(fields["salts"])
    states, first_states, dataset_state = [""] * len(counts), [""] * len(counts), ""
    worker_states: list[str] = []
    # Another rank's own states point into that rank's rows.
    if fields["rank"] == example["rank"]:
        states, first_states, dataset_state, worker_states = json.loads(fields["own_states"])
    if fields["loader"] != example["loader"]:
        if fields["batches"]:
            raise ValueError(
                f"The state was saved in mid-epoch by another kind of loader, with {fields['loader']}. "
                f"This one has {example['loader']}. Under Accelerate, save and load it after prepare()."
            )
        return Cursor(fields["epoch"], opening=opening)
    if fields["rank"] != example["rank"]:
        # Lightning hands every rank the state of rank 0. Ranks that were seeded apart must stay apart.
        checksums = [0] * len(counts)
        is_seeded_apart = initial_seed != _initial_seed(loader)
        # Salts may differ where seeds do not. But they may also decide the order that a stream must replay.
        if is_seeded_apart or not (loader._is_streamed and counts):
            salts = []
        if is_seeded_apart:
            seed, opening, drawing = None, _epochs_of(opening), _epochs_of(drawing)
    return Cursor(
        epoch=fields["epoch"],
        passes=fields["passes"],
        seed=seed,
        salts=salts,
        shared_seed=shared_seed,
        counts=counts,
        first_batch=fields["batches"],
        checksums=checksums,
        states=states,
        ahead=dict.fromkeys(fields["ahead"], (0, "")),
        first_states=first_states,
        dataset_state=dataset_state,
        worker_states=worker_states,
        opening=opening,
        drawing=drawing,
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
    if loader._is_streamed:
        facts["streams"] = max(1, loader._worker_count)
    else:
        facts["samplers"] = f"{type(loader.sampler).__name__}/{type(loader.batch_sampler).__name__}"
        with contextlib.suppress(TypeError, NotImplementedError):
            facts["rows"] = len(loader.dataset)
    return ", ".join(f"{name}={value}" for name, value in facts.items())
