"""Measure this library alone: epoch boundaries, memory over time, a slow consumer and ten times the rows."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report
from benchmarks.consumer import read
from benchmarks.contenders import batchloader
from benchmarks.host import family, total_pss
from benchmarks.model import Job, all_workloads
from benchmarks.workloads import tiny_rows

MIB = 2**20
FEW_ROWS = 100_000
LONG_RUN_SECONDS = 20


def open_epochs(name, workers):
    workload = all_workloads()[name]
    workload.ensure_files()
    return contextlib.closing(batchloader.epochs(Job(workload, workers)))


def pss():
    return total_pss(family(os.getpid()))


def waits_for_batches(workers):
    """The waits of a trainer that is a little slower than the loader, as (place in the epoch, seconds)."""
    step_seconds = 1.5 * 0.016 / workers  # A batch is 16 ms of work.
    with open_epochs("pure-python", workers) as epochs:
        asked = time.perf_counter()
        for epoch in itertools.islice(epochs, 8):
            for place, _ in enumerate(epoch):
                yield place, time.perf_counter() - asked
                time.sleep(step_seconds)
                asked = time.perf_counter()


def between_epochs(workers):
    _, *waits = waits_for_batches(workers)
    first = statistics.median(wait for place, wait in waits if place == 0)
    other = statistics.median(wait for place, wait in waits if place > 0)
    return [
        "No stall between epochs",
        "`pure-python`, where a batch takes 16 ms to make, under a slightly slower trainer",
        f"median wait {first * 1000:.2f} ms for an epoch's first batch, {other * 1000:.2f} ms for the others",
    ]


def memory_samples(name, workers, seconds, step_seconds):
    """Read for `seconds`. Return the PSS in MiB after each fifth of the time, and the rows read."""
    samples, rows, start = [], 0, time.perf_counter()
    with open_epochs(name, workers) as epochs:
        for batch in itertools.chain.from_iterable(epochs):
            rows += read(batch)
            if step_seconds:
                time.sleep(step_seconds)
            if time.perf_counter() - start > seconds * (len(samples) + 1) / 5:
                samples.append(f"{pss() / MIB:,.0f}")
            if len(samples) == 5:
                return f"PSS after each fifth: {', '.join(samples)} MiB", rows


def long_run(workers, seconds):
    samples, rows = memory_samples("ocr-collator", workers, seconds, 0)
    return ["Memory is flat", f"`ocr-collator` for {seconds:g} s, {rows:,} rows", samples]


def slow_consumer(workers, seconds):
    samples, _ = memory_samples("large-batches", workers, seconds, 0.2)
    return ["Memory is bounded", f"`large-batches` (37 MiB each) for {seconds:g} s, 200 ms a step", samples]


def one_epoch(workers, rows):
    """The seconds to build a pipeline and read an epoch, and the PSS halfway through."""
    import loader  # noqa: F401 - The import is not timed.

    recipe = tiny_rows.recipe(None, rows)
    seen, memory, start = 0, None, time.perf_counter()
    with contextlib.closing(batchloader.epochs_of(batchloader.pipeline(recipe, workers))) as epochs:
        for batch in next(epochs):
            seen += read(batch)
            if memory is None and seen >= rows // 2:
                memory = pss()
        seconds = time.perf_counter() - start
    if seen != rows:
        raise RuntimeError(f"An epoch had {seen} rows, not {rows}.")
    return seconds, memory


def ten_times_the_rows(workers):
    few_seconds, few_memory = in_fresh_process(one_epoch, workers, FEW_ROWS)
    seconds, memory = in_fresh_process(one_epoch, workers, 10 * FEW_ROWS)
    per_row = (memory - few_memory) / (9 * FEW_ROWS)
    return [
        "Ten times the rows",
        f"an epoch of `tiny-rows` with {FEW_ROWS:,} and {10 * FEW_ROWS:,} rows",
        f"{seconds / few_seconds:.1f}x the time; {per_row:.0f} bytes more PSS for each added row",
    ]


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(workers, seconds=LONG_RUN_SECONDS):
    """Run every trial, and return their table."""
    rows = [
        in_fresh_process(between_epochs, workers),
        in_fresh_process(long_run, workers, seconds),
        in_fresh_process(slow_consumer, workers, seconds / 4),
        ten_times_the_rows(workers),
    ]
    return report.table(["Claim", "Trial", "Measured"], rows)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.claims", description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=LONG_RUN_SECONDS, help="the length of the long run")
    arguments = parser.parse_args()
    print(measure(arguments.workers, arguments.seconds))


if __name__ == "__main__":
    main()
