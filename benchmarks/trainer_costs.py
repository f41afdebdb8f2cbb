"""What the trainer process pays: its CPU time for each batch, and the time to resume at each position."""

from __future__ import annotations

import argparse
import gc
import itertools
import json
import time

import numpy as np

import loader as ds

BATCH = 64
VECTORS = [np.arange(length, dtype=np.int32) for length in range(1, 65)]


class Rows:
    def __init__(self, count, ragged=False):
        self.count, self.ragged = count, ragged

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return VECTORS[index % 64 if self.ragged else 15], index


def source(count, ragged=False):
    return ds.GeneratorDataset(Rows(count, ragged), ["ids", "n"], num_parallel_workers=2)


def kept(data):
    return data.filter(lambda n: int(n) % 10, "n")


def generated(count):
    return ds.GeneratorDataset(lambda: map(Rows(count).__getitem__, range(count)), ["ids", "n"])


PIPELINES = {
    "indexed": lambda count: source(count).batch(BATCH),
    "filter": lambda count: kept(source(count)).batch(BATCH),
    "SKIP": lambda count: source(count).batch(BATCH),
    "filter, buckets": lambda count: kept(source(count, True)).bucket_batch_by_length(
        ["ids"], [16, 32], [BATCH] * 3
    ),
    "filter, shuffle(10,000)": lambda count: kept(source(count)).shuffle(10_000).batch(BATCH),
    "generator": lambda count: generated(count).batch(BATCH),
}


def iterator(name, count):
    ds.config.set_seed(0)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode["SKIP" if name == "SKIP" else "RETURN"])
    return PIPELINES[name](count).create_tuple_iterator(num_epochs=1, output_numpy=True)


def cpu_per_batch(name, batches=4000, runs=3):
    """The least microseconds of all the trainer's threads, over several runs."""
    with iterator(name, 2 * BATCH * batches * (runs + 1)) as rows:
        costs = []
        for _ in range(runs + 1):
            began = time.process_time()
            steps = sum(1 for _ in itertools.islice(rows, batches))
            costs.append((time.process_time() - began) / steps * 1e6)
    return min(costs[1:])


def resumes(name, count, shares=(0.01, 0.99)):
    """The milliseconds to the first batch, and the state's bytes, at each share of an epoch."""
    steps, done, states = count * (9 if "filter" in name else 10) // 10 // BATCH, 0, []
    with iterator(name, count) as rows:
        for share in shares:
            done += sum(1 for _ in itertools.islice(rows, int(share * steps) - done))
            states.append(json.dumps(rows.state_dict()))
    for state in states:
        del rows
        gc.collect()  # or the last iterator would lend this one its permutation
        began = time.perf_counter()
        with iterator(name, count) as rows:
            rows.load_state_dict(json.loads(state))
            next(rows)
            yield (time.perf_counter() - began) * 1000, len(state)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trainer_costs", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the epoch to resume in; 0 for none")
    count = parser.parse_args().rows
    print("| Pipeline | CPU for a batch | To indexed | Resume at 1% | At 99% | State |")
    print("|---" * 6 + "|")
    indexed = None
    for name in PIPELINES:
        cpu = cpu_per_batch(name, 1000 if name == "generator" else 4000)
        indexed = indexed or cpu
        cells = ["", "", ""]
        if count and name != "generator":
            (early, _), (late, size) = resumes(name, count)
            cells = [f"{early:.0f} ms", f"{late:.0f} ms", f"{size / 1024:.1f} KiB"]
        print(f"| {name} | {cpu:.0f} us | {cpu / indexed:.2f}x | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
