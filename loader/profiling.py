"""`dataset.profile()`: which stage is slow, on which rows, and what to change."""

from __future__ import annotations

import heapq
import json
import math
import os
import time
from collections import defaultdict
from dataclasses import dataclass

from loader._core import checks, settings
from loader._core.errors import pipeline_error
from loader._execution.probes import dry_run
from loader._execution.run import EpochSlice, Run
from loader._execution.tasks.timing import TaskTimes
from loader._operators.base.node import Node, Stage
from loader._operators.cache import Cached
from loader._operators.map import Map
from loader._operators.source.node import Read
from loader._plan.caching import first_random_operation
from loader._plan.planner import TRAINER, Place, Plan
from workers.locks import new_lock

__all__ = ["Profile", "SlowRow", "StageTime"]

_SLOWEST_ROWS = 5
_MOST_TRACE_EVENTS = 200_000
# A stage that has a core for less than this share of its time is waiting, not computing.
_COMPUTING = 0.25
# The concurrency that is advised: for a stage that had none, and at most.
_FEWEST_CALLS, _MOST_FIRST_CALLS, _MOST_CALLS = 8, 256, 4096


@dataclass(frozen=True)
class StageTime:
    """A stage, where it runs, and its own time.

    Attributes:
        seconds: Its time, added up over all its workers, threads and concurrent calls.
        share: That as a share of all stages' time.
        waiting: The share of its time in which it did not compute, from 0 to 1.
    """

    stage: str
    place: str
    seconds: float
    share: float
    waiting: float = 0.0


@dataclass(frozen=True)
class SlowRow:
    """A source row, and the longest that one stage took over it."""

    index: int
    stage: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    """What `profile()` found. Its `str` is the printed report."""

    steps: int
    seconds: float
    stages: list[StageTime]
    slowest_rows: list[SlowRow]
    bottleneck: str
    advice: list[str]

    def __str__(self) -> str:
        width = max(len(stage.stage) for stage in self.stages)
        lines = [f"{self.steps} steps in {self.seconds:.2f} s ({self.steps / self.seconds:,.1f} steps/s)", ""]
        lines += [
            f"  {s.share:6.1%}  {s.seconds:7.3f} s  {s.waiting:4.0%} waiting  {s.stage:{width}}  {s.place}"
            for s in self.stages
        ]
        if self.slowest_rows:
            lines += ["", "Slowest rows:"]
            lines += [f"  row {r.index}: {r.seconds * 1000:.2f} ms in {r.stage}" for r in self.slowest_rows]
        return "\n".join(
            [*lines, "", f"Bottleneck: {self.bottleneck}", *(f"  - {tip}" for tip in self.advice)]
        )


def profile(
    root: Node, chosen: settings.Settings, seconds: float, trace: str | os.PathLike[str] | None
) -> Profile:
    """Run up to `seconds` of one epoch as fast as it will go, print the report and return it."""
    checks.number("seconds", seconds, 0.001)
    plan = Plan(root, chosen)
    tally = _Tally(plan, keeps_events=trace is not None)
    steps = 0
    run = Run(plan, on_times=tally.add)
    began = time.monotonic()
    with dry_run(run) as current:
        for _ in run.rows(EpochSlice(current)):
            steps += 1
            if time.monotonic() - began > seconds:
                break
        elapsed = time.monotonic() - began
    if not steps:
        raise pipeline_error("There is nothing to profile: the dataset has no rows.")
    if trace is not None:
        with open(trace, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": tally.events}, file)
    report = tally.report(steps, elapsed)
    print(report)
    return report


class _Tally:
    def __init__(self, plan: Plan, keeps_events: bool) -> None:
        self._plan = plan
        self._labels = [node.label for node in plan.nodes]
        self._seconds: dict[int, float] = defaultdict(float)
        self._cpu_seconds: dict[int, float] = defaultdict(float)
        self._slowest: list[tuple[float, int, int]] = []
        self._keeps_events = keeps_events
        self.events: list[dict[str, object]] = []
        self._lock = new_lock()

    def add(self, times: TaskTimes) -> None:
        spans = [*((times.thread, span) for span in times.spans), *times.calls]
        with self._lock:
            for _, (stage, _, _, _, own) in spans:
                self._seconds[stage] += own
            for stage, seconds in times.cpu_seconds.items():
                self._cpu_seconds[stage] += seconds
            by_row = [(own, row, stage) for _, (stage, row, _, _, own) in spans if row is not None]
            self._slowest = heapq.nlargest(4 * _SLOWEST_ROWS, self._slowest + by_row)
            if self._keeps_events and len(self.events) < _MOST_TRACE_EVENTS:
                self.events += (
                    {
                        "name": self._labels[stage],
                        "ph": "X",
                        "pid": times.pid,
                        "tid": thread,
                        "ts": start * 1e6,
                        "dur": (end - start) * 1e6,
                        "args": {} if row is None else {"row": row},
                    }
                    for thread, (stage, row, start, end, _) in spans
                )

    def report(self, steps: int, elapsed: float) -> Profile:
        total = sum(self._seconds.values())
        stages = [
            StageTime(
                self._labels[stage], self._describe(stage), seconds, seconds / total, self._waiting(stage)
            )
            for stage, seconds in sorted(self._seconds.items())
        ]
        rows: dict[int, SlowRow] = {}
        for seconds, row, stage in self._slowest:
            rows.setdefault(row, SlowRow(row, self._labels[stage], seconds))
        # Places work side by side, so the one with the most time for each worker or thread sets the pace.
        loads: dict[Place, float] = defaultdict(float)
        for stage in self._seconds:
            loads[self._place(stage)] += self._work(stage) / self._hands(self._place(stage))
        place = max(loads, key=loads.__getitem__)
        worst = max((stage for stage in self._seconds if self._place(stage) == place), key=self._work)
        # So do a concurrent stage's calls. But if the cores are busy, the calls wait for them.
        waits = {
            stage: self._seconds[stage] / n for stage in self._seconds if (n := self._concurrency(stage))
        }
        if waits and max(waits.values()) > 2 * loads[place]:
            worst = max(waits, key=waits.__getitem__)
            advice = self._advise_on_calls(worst, waits[worst] / elapsed)
        else:
            advice = self._advise(worst, place, loads[place] / elapsed)
        return Profile(
            steps, elapsed, stages, list(rows.values())[:_SLOWEST_ROWS], self._labels[worst], advice
        )

    def _advise(self, stage: int, place: Place, busy: float) -> list[str]:
        node, cores, hands = self._plan.nodes[stage], settings.usable_cores(), self._hands(place)
        # Threads take turns at the interpreter, so together they can show no more than one core.
        turns = 1 if place.in_workers else hands
        computing = bool(self._concurrency(stage)) or turns * (1 - self._waiting(stage)) >= _COMPUTING
        if isinstance(node, Read) and not node.indexed:
            advice = [
                "A stream runs once, in the trainer process. Yield only file names or indices from it and do "
                "the work in a map with num_parallel_workers, or give the source __getitem__ and __len__."
            ]
        elif not computing and isinstance(node, Read | Map) and node.user_code:
            calls = self._calls_to_fill_the_cores(stage, _MOST_FIRST_CALLS)
            advice = [f"It mostly waits. Let its calls overlap: concurrency={calls}."]
        elif isinstance(node, Stage) and node.concurrency and node.request.processes is False:
            advice = ["Threads share one interpreter. Use processes instead: python_multiprocessing=True."]
        elif place == TRAINER:
            wanted = max(2, cores) if computing else 4 * cores
            advice = [f"It runs on one thread. Give it more workers: num_parallel_workers={wanted}."]
        elif not computing:
            advice = [f"It mostly waits. Give it more workers than cores: num_parallel_workers={2 * hands}."]
        elif not place.in_workers:
            advice = ["Threads share one interpreter. Use processes instead: python_multiprocessing=True."]
        elif hands < cores:
            advice = [f"There are {cores} cores. Give it more workers: num_parallel_workers={cores}."]
        else:
            advice = [f"All {cores} cores are in use, so only less work or more cores will help."]
        uncached = not any(isinstance(member, Cached) for member in self._plan.nodes)
        if isinstance(node, Read | Map) and uncached and not first_random_operation(node):
            advice.append("If it gives the same result in every epoch, put .cache() after it.")
        if busy < _COMPUTING and not self._plan.root.is_batched:
            advice.insert(0, "Most of the time goes to handing over single rows. Add .batch().")
        return advice

    def _advise_on_calls(self, stage: int, busy: float) -> list[str]:
        concurrency = self._concurrency(stage)
        if busy < _COMPUTING:
            return [
                f"It waits, but only {busy * concurrency:.0f} of its {concurrency} calls are under way. "
                "If a few rows are far slower than the rest, raise config.set_prefetch_size. Large rows are "
                "held back by the memory bound, which more workers raise."
            ]
        calls = max(2 * concurrency, self._calls_to_fill_the_cores(stage, min(8 * concurrency, _MOST_CALLS)))
        return [f"It mostly waits, with cores to spare. If the storage can take more: concurrency={calls}."]

    def _calls_to_fill_the_cores(self, stage: int, most: int) -> int:
        """A power of two."""
        calls = settings.usable_cores() * self._seconds[stage] / (sum(self._cpu_seconds.values()) or 1e-9)
        return min(most, 1 << math.ceil(math.log2(max(calls, _FEWEST_CALLS))))

    def _concurrency(self, stage: int) -> int:
        node = self._plan.nodes[stage]
        return (node.concurrency or 0) if isinstance(node, Stage) else 0

    def _waiting(self, stage: int) -> float:
        return max(0.0, 1 - self._cpu_seconds[stage] / (self._seconds[stage] or 1e-9))

    def _work(self, stage: int) -> float:
        """The seconds for which a stage kept its place from anything else."""
        return self._cpu_seconds[stage] if self._concurrency(stage) else self._seconds[stage]

    def _place(self, stage: int) -> Place:
        return self._plan.places.get(self._plan.nodes[stage], TRAINER)

    def _hands(self, place: Place) -> int:
        return self._plan.pool_size if place.in_workers else place.threads

    def _describe(self, stage: int) -> str:
        place, calls = self._place(stage), self._concurrency(stage)
        kind = "worker process(es)" if place.in_workers else "trainer thread(s)"
        return f"{self._hands(place)} {kind}" + (f", {calls} calls at once" if calls else "")
