"""Grain's Dataset API over whole batches, repeated without end so that its workers start once."""

import contextlib
import itertools

from benchmarks.model import Contender, grid, in_epochs
from benchmarks.recipe import WholeTasks


def epochs(job, mode, prefetch):
    """`mode` is `"threads"`, `"processes"`, or `"pipes"`: processes that use no shared memory."""
    import grain

    recipe = job.recipe
    data = grain.MapDataset.source(WholeTasks(recipe)).shuffle(seed=0).repeat()
    if mode == "threads":
        data = data.to_iter_dataset(grain.ReadOptions(job.workers, job.workers * prefetch))
    else:
        data = data.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        if mode == "pipes":
            options = grain.experimental.DatasetOptions(min_shm_size=1 << 40)
            data = grain.experimental.WithOptionsIterDataset(data, options)
        data = data.mp_prefetch(grain.MultiprocessingOptions(job.workers, per_worker_buffer_size=prefetch))
    with contextlib.closing(iter(data)) as tasks:
        yield from map(itertools.chain.from_iterable, in_epochs(tasks, recipe.tasks_per_epoch))


SETTINGS = grid(mode=["threads", "processes", "pipes"], prefetch=[2, 16])
CONTENDERS = [Contender("Grain", epochs, settings=SETTINGS, imports=("grain",))]
