"""Lets the contenders of one workload take short turns, until their ratios are known."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.consumer import STEP_SECONDS
from benchmarks.host import Failed, Host, Stretch, Trainer
from benchmarks.model import Contender, Settings, Unavailable, Workload
from benchmarks.ratios import BLOCKS, ratio, speed

STRETCH_SECONDS = 0.15
# A wait ends while its process is stopped. So where rows wait, the start of a turn is not counted.
LEAD_IN_SECONDS = 0.1
WANTED_ERROR = 0.05
FEWEST_ROUNDS = 2 * BLOCKS
# The training loop asks for at most this share of what the loader can make.
TRAINING_LOAD = 1 / 3
DROP_IN, DROP_IN_RIVAL = "loader.torch", "PyTorch"


@dataclass(eq=False)
class Lane:
    """One contender with one setting. `tuned` among its settings stands for the tuned allocator."""

    contender: Contender
    settings: Settings
    trainer: Trainer | None = None
    stretches: list[Stretch] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def timings(self) -> list[tuple[int, float]]:
        return [(stretch.rows, stretch.seconds) for stretch in self.stretches]

    def retire(self) -> None:
        if self.trainer is not None:
            self.trainer.close()
            self.trainer = None

    def __str__(self) -> str:
        return f"{self.contender.name} {describe(self.settings)}".strip()


def lanes_of(workload: Workload, texts: Sequence[str] = ()) -> list[Lane]:
    """A race's lanes, this library's first. With `texts`, the contenders that have one in name or role."""
    lanes = []
    for contender in workload.all_contenders().values():
        if texts:
            runs = any(text.lower() in f"{contender.name} {contender.role}".lower() for text in texts)
        else:
            runs = contender.role != "peer" or not workload.winners or contender.name in workload.winners
        if runs:
            lanes.append(Lane(contender, workload.winners.get(contender.name, contender.settings[0])))
    return sorted(lanes, key=lambda lane: lane.contender.role != "ours")


def lanes_in(checkout: Path, lanes: Sequence[Lane]) -> list[Lane]:
    """This library's lanes again, with the library of another checkout."""
    other = {"role": "reference", "checkout": checkout}
    ours = [lane for lane in lanes if lane.contender.role == "ours"]
    return [Lane(dataclasses.replace(lane.contender, **other), lane.settings) for lane in ours]


class Track:
    """Holds the hosts from one workload to the next, so that each import is made once."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.failures = 0
        self._hosts: dict[tuple[Any, ...], Host] = {}

    def race(
        self, workload: Workload, lanes: list[Lane], seconds: float, train: bool
    ) -> list[dict[str, Any]]:
        """Return the figures of each lane that finished. No round begins after `seconds` of them."""
        with self._started(workload, lanes):
            end, rounds = time.perf_counter() + seconds, 0
            racing = _running(lanes)
            while racing and (rounds < BLOCKS or time.perf_counter() < end):
                self._round(workload, racing)
                rounds += 1
                if rounds >= FEWEST_ROUNDS and rounds % BLOCKS == 0:
                    racing = _undecided(_running(racing))
            for lane in _running(lanes):
                lane.figures["pss"] = lane.trainer.pss()
            if train:
                self._train(_running(lanes))
            return [_figures(lane) for lane in _running(lanes)]

    def sweep(self, workload: Workload, lanes: list[Lane]) -> dict[str, Settings]:
        """Run each setting of each peer beside the first lane. Return each peer's best, the fastest first."""
        pace, found = lanes[0], []
        peers = [lane.contender for lane in lanes if lane.contender.role == "peer"]
        allocators = [{}] if workload.waits else [{}, {"tuned": True}]
        trials = [Lane(peer, {**each, **a}) for peer in peers for each in peer.settings for a in allocators]
        with self._started(workload, [pace]):
            for lane in trials:
                pace.stretches.clear()
                with self._started(workload, [lane]):
                    while lane.trainer and pace.trainer and len(lane.stretches) < BLOCKS:
                        self._round(workload, [pace, lane])
                    if lane.trainer and pace.trainer:
                        found.append((ratio(lane.timings, pace.timings), lane))
                        log(f"  {found[-1][0]} of {pace.contender.name}: {lane}")
        winners: dict[str, Settings] = {}
        for _, lane in sorted(found, key=lambda pair: pair[0], reverse=True):
            winners.setdefault(lane.contender.name, lane.settings)
        return winners

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()

    @contextlib.contextmanager
    def _started(self, workload: Workload, lanes: Sequence[Lane]) -> Iterator[None]:
        # The imports run side by side, and all have ended before anything is timed.
        for host in [self._host(lane) for lane in lanes]:
            host.wait()
        try:
            for lane in lanes:
                settings = {name: value for name, value in lane.settings.items() if name != "tuned"}
                with self._reporting(lane):
                    lane.trainer = self._host(lane).fork()
                    job = workload.name, lane.contender.name, settings, self.workers
                    lane.figures["first_batch"] = lane.trainer.warm_up(*job)
            yield
        finally:
            for lane in lanes:
                lane.retire()

    def _round(self, workload: Workload, lanes: Sequence[Lane]) -> None:
        for lane in _running(lanes):
            with self._reporting(lane):
                lead_in = LEAD_IN_SECONDS if workload.waits else 0
                lane.stretches.append(lane.trainer.run(lead_in, STRETCH_SECONDS, workload.burst))

    def _train(self, lanes: Sequence[Lane]) -> None:
        """Run the training loop over this library and the fastest peer, all at one pace."""
        chosen = [lane for lane in lanes if lane.contender.role == "ours" or lane.contender.checkout]
        chosen += _fastest_peers(lanes)[:1]
        paces = [speed([(each.batches, each.seconds) for each in lane.stretches]) for lane in chosen]
        for lane in chosen:
            with self._reporting(lane):
                steps = math.ceil(1 / (TRAINING_LOAD * max(min(paces), 1) * STEP_SECONDS))
                lane.figures["steps"] = lane.trainer.train(steps)

    def _host(self, lane: Lane) -> Host:
        contender = lane.contender
        tuned = lane.settings.get("tuned", contender.role == "bare")
        key = (contender.launcher, contender.environment, contender.imports, tuned, contender.checkout)
        if key not in self._hosts:
            self._hosts[key] = Host(contender, tuned)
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


def _fastest_peers(lanes: Sequence[Lane]) -> list[Lane]:
    peers = [lane for lane in lanes if lane.contender.role == "peer"]
    return sorted(peers, key=lambda peer: ratio(lanes[0].timings, peer.timings))


def _undecided(lanes: Sequence[Lane]) -> list[Lane]:
    """The lanes that need more rounds. A peer that is surely slower than the fastest needs none."""
    if not lanes:
        return []
    ours, peers = lanes[0], _fastest_peers(lanes)
    pairs = [(ours, lane) for lane in lanes if lane.contender.role == "bare"]
    for peer in peers:
        lead = ratio(peers[0].timings, peer.timings)
        if lead.value * (1 - lead.error) <= 1:
            pairs.append((ours, peer))
    for first in (lane for lane in lanes if lane.contender.role == "ours"):
        name = first.contender.name
        rivals = [name, DROP_IN_RIVAL] if name == DROP_IN else [name]  # Its namesake is of another checkout.
        pairs += [(first, lane) for lane in lanes if lane.contender.name in rivals]
    unknown = [pair for pair in pairs if ratio(pair[0].timings, pair[1].timings).error > WANTED_ERROR]
    return [lane for lane in lanes if any(lane in (ours, *pair) for pair in unknown)]


def _figures(lane: Lane) -> dict[str, Any]:
    contender = lane.contender
    return {
        "name": f"{contender.name} in {contender.checkout}" if contender.checkout else contender.name,
        "role": contender.role,
        "settings": describe(lane.settings),
        "stretches": lane.timings,
        "trainer_cpu": speed([(stretch.cpu_seconds, stretch.seconds) for stretch in lane.stretches]),
        **lane.figures,
    }
