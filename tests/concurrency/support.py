"""Ways to see what concurrent calls do, across processes and without relying on speed."""

import asyncio
import multiprocessing
import os
import time

import loader as ds

PATIENCE_SECONDS = 30


class Gauge:
    """A context that counts the calls inside it, in all forks. Each stays until `wanted` have met."""

    def __init__(self, wanted=0):
        self._lock = multiprocessing.Lock()
        self._counts = multiprocessing.RawArray("q", 3)
        self._wanted, self._deadline = wanted, time.monotonic() + PATIENCE_SECONDS

    @property
    def peak(self):
        assert time.monotonic() < self._deadline, f"Only {self._counts[1]} calls met in time."
        return self._counts[1]

    @property
    def calls(self):
        return self._counts[2]

    def __enter__(self):
        with self._lock:
            self._counts[0] += 1
            self._counts[1] = max(self._counts[:2])
            self._counts[2] += 1

    def __exit__(self, *exception):
        with self._lock:
            self._counts[0] -= 1

    def _is_early(self):
        return self._counts[1] < self._wanted and time.monotonic() < self._deadline

    def meet(self, value):
        with self:
            time.sleep(0.002)
            while self._is_early():
                time.sleep(0.05)
        return value

    async def meet_async(self, value):
        with self:
            await asyncio.sleep(0.002)
            while self._is_early():
                await asyncio.sleep(0.05)
        return value


def numbers(count, **options):
    return ds.GeneratorDataset(range(count), ["x"], **{"shuffle": False, **options})


def flat(iterator):
    """The values of column `x`, batched or not."""
    return [value for row in iterator for value in row["x"].reshape(-1).tolist()]


def tries_so_far(folder, row):
    """Count a try of `row`, in any process, and return how many came before it."""
    descriptor = os.open(folder / f"tries-{int(row)}", os.O_CREAT | os.O_APPEND | os.O_WRONLY)
    try:
        os.write(descriptor, b".")
        return os.fstat(descriptor).st_size - 1
    finally:
        os.close(descriptor)
