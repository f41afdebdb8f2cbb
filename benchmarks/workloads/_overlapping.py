"""Contenders that keep many reads going at once, each in every way that its library offers.

Their recipe has a source and nothing else. `threads` is the number of reads at once, in all processes
together. All deliver their batches in order.
"""

import contextlib
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders import batchloader
from benchmarks.model import Contender, in_epochs
from benchmarks.recipe import WholeTasks


def with_loader(recipe, job, threads, source=None):
    import loader as ds

    data = ds.GeneratorDataset(
        source or recipe.source, list(recipe.columns), num_parallel_workers=job.workers, concurrency=threads
    )
    yield from batchloader.epochs_of(data.batch(recipe.batch_size))


def with_torch_loader(recipe, job, threads):
    from loader.torch import DataLoader

    data = DataLoader(
        recipe.source,
        batch_sampler=recipe.tasks(),
        num_workers=job.workers,
        collate_fn=recipe.batches,
        concurrency=threads,
    )
    yield from _epochs(recipe, data)


def with_grain(recipe, job, threads, processes, unit):
    """`unit` is what a thread reads at a time: a `"row"` or a `"batch"`."""
    import grain

    each = threads // job.workers if processes else threads
    data = grain.MapDataset.source(recipe.source if unit == "row" else WholeTasks(recipe))
    ahead = 16 * each if unit == "row" else 4 * each
    data = data.shuffle(seed=0).repeat().to_iter_dataset(grain.ReadOptions(each, ahead))
    if unit == "row":
        data = data.batch(recipe.batch_size, batch_fn=recipe.batches)
    if processes:
        data = grain.experimental.WithOptionsIterDataset(
            data, grain.experimental.DatasetOptions(min_shm_size=1 << 40)
        )
        data = data.mp_prefetch(grain.MultiprocessingOptions(job.workers, per_worker_buffer_size=16))
    with contextlib.closing(iter(data)) as tasks:
        yield from _epochs(recipe, tasks)


def _spdl_tasks(recipe, threads, unit, share=0, shares=1):
    from spdl.pipeline import PipelineBuilder

    tasks = itertools.islice(recipe.tasks(), share, None, shares)
    if unit == "batch":
        builder = (
            PipelineBuilder()
            .add_source(tasks)
            .pipe(recipe.load, concurrency=4 * threads, output_order="input")
        )
    else:
        builder = (
            PipelineBuilder()
            .add_source(itertools.chain.from_iterable(tasks))
            .pipe(recipe.source.__getitem__, concurrency=4 * threads, output_order="input")
            .aggregate(recipe.batch_size)
            .pipe(recipe.batches)
        )
    pipeline = builder.add_sink(16).build(num_threads=threads, max_failures=0, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline


def with_spdl(recipe, job, threads, processes, unit):
    """With `processes`, each has a pipeline of its own, and they are read in turn."""
    from spdl.pipeline import iterate_in_subprocess

    if not processes:
        with contextlib.closing(_spdl_tasks(recipe, threads, unit)) as tasks:
            yield from _epochs(recipe, tasks)
    shares = [
        functools.partial(_spdl_tasks, recipe, threads // job.workers, unit, worker, job.workers)
        for worker in range(job.workers)
    ]
    streams = [iter(iterate_in_subprocess(share, buffer_size=16, mp_context="fork")) for share in shares]
    yield from _epochs(recipe, map(next, itertools.cycle(streams)))


class _ReadOnThreads:
    """What PyTorch's users write: a `__getitems__` with a thread pool in each worker."""

    def __init__(self, source, threads):
        self.source, self.threads = source, threads

    def __len__(self):
        return len(self.source)

    @functools.cached_property
    def pool(self):
        return ThreadPoolExecutor(self.threads)

    def __getitems__(self, indices):
        return list(self.pool.map(self.source.__getitem__, indices))


def with_pytorch(recipe, job, threads, workers):
    from torch.utils.data import DataLoader

    data = DataLoader(
        _ReadOnThreads(recipe.source, threads // workers) if threads > workers else recipe.source,
        batch_sampler=recipe.tasks(),
        num_workers=workers,
        collate_fn=recipe.batches,
        prefetch_factor=8,
    )
    yield from _epochs(recipe, data)


def _epochs(recipe, tasks):
    return map(itertools.chain.from_iterable, in_epochs(tasks, recipe.tasks_per_epoch))


def contenders(make_recipe, ours, grain, spdl, pytorch):
    """The contenders on the recipe `make_recipe(folder)`, each with the given settings."""

    def on_recipe(epochs):
        return lambda job, **settings: epochs(make_recipe(job.folder), job, **settings)

    return [
        Contender("batchloader", on_recipe(with_loader), "ours", ours, ("loader",)),
        Contender("loader.torch", on_recipe(with_torch_loader), "ours", ours, ("loader.torch",)),
        Contender("Grain", on_recipe(with_grain), "peer", grain, ("grain",)),
        Contender("SPDL", on_recipe(with_spdl), "peer", spdl, ("spdl.pipeline",)),
        Contender("PyTorch", on_recipe(with_pytorch), "peer", pytorch, ("torch",)),
    ]
