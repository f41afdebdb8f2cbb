"""Runs the contenders of one workload in turn, and keeps the best setting of each."""

from __future__ import annotations

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.host import Failed, Host, Trainer
from benchmarks.model import Contender, Settings, Unavailable, Workload

# A setting that makes less than this share of its contender's best is given no further turn.
STILL_IN_THE_RACE = 0.85


@dataclass(frozen=True)
class Rules:
    interpreters: Mapping[str, str | None]
    workers: int
    runs: int
    seconds: float
    tuned_peers: bool
    all_settings: bool


@dataclass
class Lane:
    """One contender with one allocator and one setting."""

    contender: Contender
    tuned: bool
    settings: Settings
    trainer: Trainer | None = None
    first_batch: float = 0.0
    runs: list[dict[str, float]] = field(default_factory=list)

    @property
    def entry(self) -> tuple[str, bool]:
        return self.contender.name, self.tuned

    @property
    def speed(self) -> float:
        return self.median("rows_per_second")

    def median(self, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs)

    def retire(self) -> None:
        if self.trainer is not None:
            self.trainer.close()
            self.trainer = None

    def __str__(self) -> str:
        allocator = " (tuned allocator)" if self.tuned else ""
        return f"{self.contender.name}{allocator} {describe(self.settings)}".strip()


class Track:
    """Holds the hosts from one workload to the next, so that each import is made once."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.failures = 0
        self._hosts: dict[tuple[Any, ...], Host] = {}

    def race(self, workload: Workload, contenders: Sequence[Contender]) -> list[dict[str, Any]]:
        """Return the figures of each contender that finished, once for each allocator."""
        try:
            workload.ensure_files()
        except Unavailable as reason:
            log(f"{workload.name} is left out: {reason}")
            return []
        lanes = [lane for contender in contenders for lane in self._lanes(workload, contender)]
        seconds = self.rules.seconds * (2 if workload.waits else 1)
        try:
            self._warm_up(workload, lanes)
            for _ in range(self.rules.runs):
                for lane in _running(lanes):
                    with self._reporting(lane):
                        lane.runs.append(lane.trainer.run(seconds))
                _retire_behind(lanes, STILL_IN_THE_RACE)
            _retire_behind(lanes, 1.0)
            return [_figures(lane) for lane in _running(lanes)]
        finally:
            for lane in lanes:
                lane.retire()

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()

    def _lanes(self, workload: Workload, contender: Contender) -> list[Lane]:
        settings = contender.settings
        if not self.rules.all_settings:
            settings = workload.shortlist.get(contender.name, settings)
        allocators = [contender.role == "bare"]
        if contender.role == "peer" and self.rules.tuned_peers and not workload.waits:
            allocators.append(True)
        return [Lane(contender, tuned, setting) for tuned in allocators for setting in settings]

    def _warm_up(self, workload: Workload, lanes: Sequence[Lane]) -> None:
        # The imports run side by side, and all have ended before anything is timed.
        ready = list(lanes)
        steps: list[Callable[[Lane], object]] = [self._host, lambda lane: self._host(lane).wait()]
        for step in steps:
            waiting, ready = ready, []
            for lane in waiting:
                with self._reporting(lane):
                    step(lane)
                    ready.append(lane)
        for lane in ready:
            with self._reporting(lane):
                lane.trainer = self._host(lane).fork()
                lane.first_batch = lane.trainer.warm_up(
                    workload.name, lane.contender.name, lane.settings, self.rules.workers
                )

    def _host(self, lane: Lane) -> Host:
        contender = lane.contender
        interpreter = self.rules.interpreters[contender.environment]
        if interpreter is None:
            raise Unavailable(f"no --{contender.environment}-python was given")
        key = ((*contender.launcher, interpreter), contender.imports, lane.tuned)
        if key not in self._hosts:
            self._hosts[key] = Host(*key)
        return self._hosts[key]

    @contextlib.contextmanager
    def _reporting(self, lane: Lane) -> Iterator[None]:
        try:
            yield
        except Unavailable as reason:
            log(f"{lane} is left out: {reason}")
            lane.retire()
        except Failed as reason:
            log(f"{lane} FAILED: {reason}")
            self.failures += 1
            lane.retire()


def describe(settings: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _running(lanes: Sequence[Lane]) -> list[Lane]:
    return [lane for lane in lanes if lane.trainer is not None]


def _retire_behind(lanes: Sequence[Lane], share: float) -> None:
    running = _running(lanes)
    for lane in running:
        if lane.speed < share * max(other.speed for other in running if other.entry == lane.entry):
            log(f"  {lane.speed:>10,.0f} rows/s  {lane}: not its best")
            lane.retire()


def _figures(lane: Lane) -> dict[str, Any]:
    contender = lane.contender
    speeds = [run["rows_per_second"] for run in lane.runs]
    log(f"  {lane.speed:>10,.0f} rows/s  {lane}: {min(speeds):,.0f} to {max(speeds):,.0f}")
    return {
        "name": contender.name,
        "role": contender.role,
        "tuned": lane.tuned,
        "settings": describe(lane.settings),
        "rows_per_second": lane.speed,
        "runs": speeds,
        "trainer_cpu": lane.median("trainer_cpu"),
        "pss": lane.trainer.pss(),
        "first_batch": lane.first_batch,
    }
