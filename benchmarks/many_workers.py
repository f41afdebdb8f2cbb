"""How many batches one trainer and one scheduler can take, from workers that only sleep."""

import argparse
import time

import numpy as np
import psutil

import loader as ds
from benchmarks import report

BATCH_SIZE = 32


class Sleeping:
    """Each batch takes `seconds`, and comes through shared memory."""

    def __init__(self, seconds):
        self.seconds, self.row = seconds, (np.zeros(512, np.float32), np.array(0))

    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return self.row

    def __getitems__(self, indices):
        time.sleep(self.seconds)
        return [self.row] * len(indices)


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def read_for(batches, seconds):
    count, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        next(batches)
        count += 1
    return count


def measure(workers, batch_seconds, seconds):
    rows = ds.GeneratorDataset(Sleeping(batch_seconds), ["x", "y"], num_parallel_workers=workers)
    with rows.batch(BATCH_SIZE).create_tuple_iterator(output_numpy=True) as batches:
        next(batches)
        read_for(batches, 2)
        trainer = psutil.Process()
        (scheduler,) = trainer.children()
        groups = [trainer], [scheduler], scheduler.children()
        before = list(map(cpu_seconds, groups))
        count = read_for(batches, seconds)
        costs = [
            (cpu_seconds(group) - earlier) / count for group, earlier in zip(groups, before, strict=True)
        ]
    rates = workers / batch_seconds, count / seconds, 1 / max(costs[:2])
    return [
        f"{batch_seconds * 1000:g} ms",
        *(f"{n:,.0f}" for n in rates),
        *(f"{c * 1e6:.0f} us" for c in costs),
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many_workers", description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    heading = ["A batch sleeps", "Batches/s at most", "Measured", "With cores to spare"]
    heading += ["CPU for a batch: trainer", "Scheduler", "Worker"]
    lines = [measure(arguments.workers, each, arguments.seconds) for each in (0.05, 0.015, 0.002)]
    print(report.table(heading, lines), report.conditions(arguments.workers), sep="\n\n")


if __name__ == "__main__":
    main()
