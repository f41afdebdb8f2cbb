"""Race `to_device` against PyTorch's DataLoader with `pin_memory=True`, on batches of 37 MiB."""

from __future__ import annotations

import argparse
import collections
import statistics
import time

from benchmarks import report
from benchmarks.claims import in_fresh_process
from benchmarks.workloads.large_batches import ROWS, ReadyImages

BATCH_SIZE = 64
MATRIX_SIDE = 4096


def ours(device, workers):
    import loader as ds

    rows = ds.GeneratorDataset(ReadyImages(), ["image", "label"], num_parallel_workers=workers)
    with rows.batch(BATCH_SIZE).to_device(device) as batches:
        while True:
            yield from batches


def pytorch(device, workers, prefetch_factor):
    from torch.utils.data import DataLoader

    batches = DataLoader(
        ReadyImages(),
        BATCH_SIZE,
        shuffle=True,
        num_workers=workers,
        pin_memory=True,
        prefetch_factor=prefetch_factor,
        persistent_workers=True,
    )
    while True:
        for batch in batches:
            yield [column.to(device, non_blocking=True) for column in batch]


def pytorch_on_side_stream(device, workers, prefetch_factor):
    """PyTorch's loader with the prefetcher that people write for it, so that copies overlap the step."""
    import torch

    batches, stream = pytorch(device, workers, prefetch_factor), torch.cuda.Stream(device)
    ahead = collections.deque()
    while True:
        while len(ahead) < 3:
            with torch.cuda.stream(stream):
                ahead.append((next(batches), stream.record_event()))
        batch, copied = ahead.popleft()
        torch.cuda.current_stream(device).wait_event(copied)
        for column in batch:
            column.record_stream(torch.cuda.current_stream(device))
        yield batch


CONTENDERS = {
    "batchloader `to_device`": (ours, [{}]),
    "PyTorch `pin_memory=True`": (pytorch, [{"prefetch_factor": 2}, {"prefetch_factor": 8}]),
    "The same, with a side stream": (
        pytorch_on_side_stream,
        [{"prefetch_factor": 2}, {"prefetch_factor": 8}],
    ),
}


def rows_per_second(contender, settings, device, workers, products, epochs):
    """The median of three runs after a warm-up. A step reads the batch and multiplies some matrices."""
    import torch

    batches = contender(device, workers, **settings)
    matrix = torch.rand(MATRIX_SIDE, MATRIX_SIDE, device=device)
    speeds = []
    for _ in range(4):
        start, rows = time.perf_counter(), 0
        while rows < epochs * ROWS:
            images, _ = next(batches)
            rows += len(images)
            total = images.sum()
            for _ in range(products):
                total = total + (matrix @ matrix)[0, 0]
        total.item()  # waits for the device
        speeds.append(rows / (time.perf_counter() - start))
    batches.close()
    return statistics.median(speeds[1:])


def find_gpu():
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device_queue", description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=8, help="epochs in each run (default: 8)")
    arguments = parser.parse_args()
    gpu = in_fresh_process(find_gpu)
    if gpu is None:
        print("Skipped: torch finds no CUDA device.")
        return
    lines = []
    for products in (0, 4):
        job = "cuda", arguments.workers, products, arguments.epochs
        speeds = [
            max(in_fresh_process(rows_per_second, contender, settings, *job) for settings in choices)
            for contender, choices in CONTENDERS.values()
        ]
        for name, speed in zip(CONTENDERS, speeds, strict=True):
            lines.append([str(products), name, f"{speed:,.0f}", f"{speeds[0] / speed:.2f}x"])
    print(f"{gpu}, {arguments.workers} workers\n")
    print(report.table(["Matrix products per step", "Contender", "Rows/s", "Our ratio"], lines))


if __name__ == "__main__":
    main()
