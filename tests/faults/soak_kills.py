"""Kills random workers and the scheduler at random moments, and checks that the stream never shows it."""

import hashlib
import itertools
import random
import threading
import time
from dataclasses import dataclass

import numpy as np
import psutil

import loader as ds
from tests.processes import Rows, descendants, segments_mapped

SCHEDULER_SHARE = 0.1
WORKERS = 3


@dataclass
class Report:
    kills: int
    restarts: int
    batches: int
    same_digest: bool
    early: tuple[int, int, int]
    late: tuple[int, int, int]
    left_over: int

    def problems(self):
        """Each usage is the least over a quarter of the run, since only a leak lifts the floor."""
        (memory, descriptors, segments), (late_memory, late_descriptors, late_segments) = (
            self.early,
            self.late,
        )
        checks = {
            "the digest differs from an undisturbed run's": self.same_digest,
            "the kills hit nothing": self.restarts >= self.kills // 2,
            "memory grew": late_memory < memory + (16 << 20),
            "descriptors grew": late_descriptors <= descriptors + WORKERS,
            "segments grew": late_segments <= segments + 64,
            "processes were left": not self.left_over,
        }
        return [problem for problem, fine in checks.items() if not fine]


def batches(seed):
    ds.config.set_seed(seed)
    rows = Rows(500, lambda i: (np.random.rand(1000 + i % 7 * 1000), f"{i} {random.random()}"))
    data = ds.GeneratorDataset(rows, ["values", "text"], num_parallel_workers=WORKERS)
    return data.map(np.sqrt).padded_batch(8, pad_info={}).repeat().create_tuple_iterator(output_numpy=True)


def absorb(digest, batch):
    for column in batch:
        digest.update(column.tobytes())


def usage():
    me = psutil.Process()
    memory = me.memory_info()
    return memory.rss - memory.shared, me.num_fds(), segments_mapped()


def kill_one(rng):
    try:
        scheduler = psutil.Process().children()[-1]
        victim = scheduler if rng.random() < SCHEDULER_SHARE else rng.choice(scheduler.children())
        victim.kill()
    except (IndexError, psutil.NoSuchProcess):
        return False  # a restart is under way
    return True


def run(kills, seed):
    rng, usages = random.Random(seed), []
    progressed = threading.Event()

    def disturb():
        while len(usages) < kills:
            # A pool that is killed again and again before it can finish any task rightly gives up.
            if len(usages) % 3 == 0:
                progressed.clear()
                progressed.wait()
            time.sleep(rng.uniform(0, 0.05))
            if kill_one(rng):
                usages.append(usage())

    killer = threading.Thread(target=disturb, daemon=True)
    disturbed, undisturbed, count = hashlib.sha256(), hashlib.sha256(), 0
    with batches(seed) as stream:
        for count, batch in enumerate(stream, 1):
            absorb(disturbed, batch)
            if count % 64 == 0:  # more than can have been prefetched
                progressed.set()
            if count == 1:
                killer.start()
            elif not killer.is_alive():
                break
        restarts = stream.stats().restarts
    with batches(seed) as stream:
        for batch in itertools.islice(stream, count):
            absorb(undisturbed, batch)
    early, late = (
        tuple(np.min(part, axis=0).tolist()) for part in (usages[: kills // 4], usages[-kills // 4 :])
    )
    return Report(
        kills, restarts, count, disturbed.digest() == undisturbed.digest(), early, late, len(descendants())
    )
