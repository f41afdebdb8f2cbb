"""Race this library against other loaders. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time

from benchmarks import claims, report
from benchmarks.model import BUILD, Contender, Workload, all_workloads
from benchmarks.race import Rules, Track, log


def parse_arguments(workloads: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "-w",
        "--workloads",
        nargs="+",
        choices=workloads,
        default=workloads,
        metavar="NAME",
        help="%(choices)s",
    )
    add("-c", "--contenders", nargs="+", metavar="TEXT", help="only those with TEXT in their name or role")
    add("--mindspore-python", type=os.path.abspath, help="the interpreter that has MindSpore")
    add("--torchvision-python", type=os.path.abspath, help="the interpreter that has torchvision")
    add("--workers", type=int, default=2, help="workers for each contender (default: 2)")
    add("--runs", type=int, help="timed runs of each contender (default: 3)")
    add("--seconds", type=float, help="the length of a run, rounded to whole epochs (default: 0.7)")
    add("--quick", action="store_true", help="one run of 0.3 s, and no peers with the tuned allocator")
    add("--all-settings", action="store_true", help="try every setting, not only those that can win")
    arguments = parser.parse_args()
    if arguments.runs is None:
        arguments.runs = 1 if arguments.quick else 3
    if arguments.seconds is None:
        arguments.seconds = 0.3 if arguments.quick else 0.7
    if min(arguments.workers, arguments.runs, arguments.seconds) <= 0:
        parser.error("--workers, --runs and --seconds must be positive")
    return arguments


def choose(workload: Workload, texts: list[str] | None) -> list[Contender]:
    return [
        contender
        for contender in workload.all_contenders().values()
        if not texts or any(text.lower() in f"{contender.name} {contender.role}".lower() for text in texts)
    ]


def main() -> int:
    workloads = all_workloads()
    arguments = parse_arguments(list(workloads))
    rules = Rules(
        interpreters={
            "peers": sys.executable,
            "mindspore": arguments.mindspore_python,
            "torchvision": arguments.torchvision_python,
        },
        workers=arguments.workers,
        runs=arguments.runs,
        seconds=arguments.seconds,
        tuned_peers=not arguments.quick,
        all_settings=arguments.all_settings,
    )
    worth_storing = not arguments.quick and not arguments.contenders and rules.runs >= 3
    results, began = [], time.perf_counter()
    with contextlib.closing(Track(rules)) as track:
        for workload in map(workloads.get, arguments.workloads):
            log(f"{workload.name}: {workload.title}")
            start, earlier_failures = time.perf_counter(), track.failures
            contenders = choose(workload, arguments.contenders)
            entries = track.race(workload, contenders)
            log(f"  took {time.perf_counter() - start:.0f} s")
            if entries:
                left_out = {each.name for each in contenders} - {entry["name"] for entry in entries}
                results.append(report.result_of(workload, rules, entries, sorted(left_out)))
                if worth_storing and track.failures == earlier_failures:
                    report.store(results[-1])
    if not results:
        log("No contender ran.")
        return 1
    print(report.summary(results), report.details(results), sep="\n\n")
    if worth_storing:
        if set(arguments.workloads) == set(workloads):
            print("", claims.measure(rules.workers), sep="\n")
        report.draw_chart(results, BUILD / "chart.svg")
        log(
            f"The chart and the results are in {BUILD}. It took {(time.perf_counter() - began) / 60:.0f} min."
        )
    return 1 if track.failures else 0


if __name__ == "__main__":
    sys.exit(main())
