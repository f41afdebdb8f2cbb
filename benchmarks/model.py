"""What a workload and a contender are, and how they are found."""

from __future__ import annotations

import importlib
import itertools
import pkgutil
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from benchmarks.recipe import Recipe

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "benchmarks"

Batch = Sequence[Any]
"""The columns of a batch: whatever `np.asarray` takes without a copy. The first has one item a row."""

Settings = Mapping[str, Any]


class Unavailable(Exception):
    """A contender or a workload cannot run here. It is left out, with this message as the reason."""


@dataclass(frozen=True)
class Contender:
    """One way to load a workload.

    Attributes:
        epochs: A generator function, called as `epochs(job, **settings)`. It builds the loader and then
            yields, without end, one iterable of batches for each epoch. It is closed after the race.
        role: A `"peer"` counts towards the fastest peer. The `"bare"` loop is the ceiling, and has the tuned
            allocator. A `"reference"` is only shown. A workload's first of `"ours"` is in the summary.
        settings: The variants that a sweep tries, as keyword arguments. A race runs the first, unless the
            workload names a winner.
        imports: Modules to import before the clock starts. Contenders with the same list share the cost.
        environment: Which interpreter runs it: the harness's own, or that of this name beside it.
        launcher: Words to put before that interpreter's command, such as `("env", "NAME=value")`.
        checkout: Another checkout, from which it imports this library.
    """

    name: str
    epochs: Callable[..., Iterator[Iterable[Batch]]]
    role: Literal["ours", "peer", "bare", "reference"] = "peer"
    settings: Sequence[Settings] = ({},)
    imports: tuple[str, ...] = ()
    environment: Literal["peers", "mindspore", "torchvision"] = "peers"
    launcher: tuple[str, ...] = ()
    checkout: Path | None = None


@dataclass(frozen=True)
class Workload:
    """A job that all of its contenders do alike.

    Attributes:
        rows: The rows that an epoch delivers, or a function of the job that counts them. An epoch should
            take the slowest contender about a second at most.
        recipe: Makes the recipe, from the data folder. The standard contenders run workloads that have one.
        prepare: Fills an empty folder with data files. It runs once; delete the folder to run it again.
            It raises `Unavailable` if this machine lacks what they are made from.
        contenders: Its own contenders. One with the name of a standard contender takes its place.
        winners: The peers that race, each with the setting that `--sweep` found best. `"tuned": True` in a
            setting stands for the tuned allocator. If there are none, every peer races.
        waits: Whether its rows wait. The start of each turn is then not counted.
        burst: If some contender delivers its batches in bursts, the rows after which they repeat. Each turn
            ends at a multiple of it.
        position: Its place in the table.
    """

    name: str
    title: str
    rows: int | Callable[[Job], int]
    recipe: Callable[[Path], Recipe] | None = None
    prepare: Callable[[Path], None] | None = None
    contenders: Sequence[Contender] = ()
    winners: Mapping[str, Settings] = field(default_factory=dict)
    waits: bool = False
    burst: int = 1
    position: int = 100

    @property
    def folder(self) -> Path:
        """Where its data files are. Workloads with the same `prepare` share them."""
        maker = self.prepare
        name = self.name if maker is None else f"{maker.__module__.rpartition('.')[2]}.{maker.__name__}"
        return BUILD / "data" / name

    def ensure_files(self) -> None:
        finished = self.folder.with_name(self.folder.name + ".finished")
        if self.prepare is None or (finished.exists() and self.folder.exists()):
            return
        finished.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.prepare(self.folder)
        finished.touch()

    def all_contenders(self) -> dict[str, Contender]:
        standard = _discover("contenders") if self.recipe else []
        return {contender.name: contender for contender in [*standard, *self.contenders]}


class Job:
    """What a contender is given: the worker count, the data folder, the recipe and the rows of an epoch."""

    def __init__(self, workload: Workload, workers: int) -> None:
        self.workers = workers
        self.folder = workload.folder
        self.recipe = workload.recipe(self.folder) if workload.recipe else None
        self.rows = workload.rows(self) if callable(workload.rows) else workload.rows


def all_workloads() -> dict[str, Workload]:
    found = sorted(_discover("workloads"), key=lambda workload: workload.position)
    return {workload.name: workload for workload in found}


def grid(**choices: Any) -> list[Settings]:
    """Every combination of the choices, as settings. Each is a list of values, or a single value."""
    lists = [values if isinstance(values, list | tuple) else [values] for values in choices.values()]
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*lists)]


def in_epochs(stream: Iterable[Any], length: int) -> Iterator[Iterable[Any]]:
    """Cut an endless stream into epochs of `length` items, for loaders that are fastest when never ended."""
    items = iter(stream)
    while True:
        yield itertools.islice(items, length)


def _discover(package: str) -> list[Any]:
    found = []
    for module in pkgutil.iter_modules([str(ROOT / "benchmarks" / package)]):
        if not module.name.startswith("_"):
            found += getattr(importlib.import_module(f"benchmarks.{package}.{module.name}"), package.upper())
    return found
