"""Race this library against other loaders. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.model import Unavailable, Workload, all_workloads
from benchmarks.race import Track, lanes_in, lanes_of, log


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s")
    add("-c", "--contenders", nargs="+", default=(), metavar="TEXT", help="those with TEXT in name or role")
    add("--against", type=Path, metavar="CHECKOUT", help="also race the library of another, built checkout")
    add("--workers", type=int, default=2, help="workers for each contender (default: 2)")
    add("--seconds", type=float, default=24, help="the longest that a workload's rounds take (default: 24)")
    add("--no-loop", action="store_true", help="leave out the training loop")
    add("--sweep", action="store_true", help="try every setting of every peer, and print the winners")
    add("--missing", action="store_true", help="only the workloads that have no stored result")
    add("--write", action="store_true", help="rewrite the pages' tables after each workload")
    arguments = parser.parse_args()
    arguments.is_whole = not (
        arguments.contenders or arguments.against or arguments.no_loop or arguments.sweep
    )
    if min(arguments.workers, arguments.seconds) <= 0:
        parser.error("--workers and --seconds must be positive")
    if arguments.write and not arguments.is_whole:
        parser.error("--write needs whole races: no -c, --against, --no-loop or --sweep")
    if arguments.against and not (arguments.against / "loader").is_dir():
        parser.error(f"{arguments.against} is no checkout of this library")
    return arguments


def run(track: Track, workload: Workload, arguments: argparse.Namespace) -> report.Result:
    """Race one workload, and store its result if the race was whole and nothing failed."""
    lanes, earlier_failures = lanes_of(workload, arguments.contenders), track.failures
    if arguments.against:
        lanes += lanes_in(arguments.against.resolve(), lanes)
    entries = track.race(workload, lanes, arguments.seconds, train=not arguments.no_loop)
    result = {
        "workload": workload.name,
        "title": workload.title,
        "conditions": report.conditions(arguments.workers),
        "entries": entries,
        "left_out": sorted({lane.contender.name for lane in lanes} - {entry["name"] for entry in entries}),
    }
    if arguments.is_whole and track.failures == earlier_failures:
        report.store(result)
    print(report.details([result]), end="\n\n", flush=True)
    return result


def main() -> int:
    workloads = all_workloads()
    arguments = parse_arguments(list(workloads))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no stopped contender is left behind
    results = []
    with contextlib.closing(Track(arguments.workers)) as track:
        for workload in map(workloads.get, arguments.workloads):
            if arguments.missing and report.stored(workload)["entries"]:
                continue
            log(f"{workload.name}: {workload.title}")
            start = time.perf_counter()
            try:
                workload.ensure_files()
            except Unavailable as reason:
                log(f"{workload.name} is left out: {reason}")
                continue
            if arguments.sweep:
                lanes = lanes_of(workload, ["ours", *(arguments.contenders or ["peer"])])
                print(f"{workload.name}: winners={track.sweep(workload, lanes)}", flush=True)
            else:
                results.append(run(track, workload, arguments))
            if arguments.write:
                report.write_pages()
            log(f"{workload.name} took {time.perf_counter() - start:.0f} s")
    if results:
        print(report.summary(results))
    return 1 if track.failures or not all(result["entries"] for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
