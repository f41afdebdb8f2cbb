"""SPDL, with a whole batch as the unit of work and a source that never ends."""

import contextlib
import functools
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.model import Contender, grid, in_epochs

_recipe_in_worker = None


def _receive(recipe):
    global _recipe_in_worker
    _recipe_in_worker = recipe


def _load_in_worker(indices):
    return _recipe_in_worker.load(indices)


def _pipeline(job, prefetch, load, executor=None):
    from spdl.pipeline import PipelineBuilder

    # Batches may overtake each other, as is SPDL's default, unless that would blur an epoch's row count.
    order = "input" if job.recipe.boundaries else "completion"
    pipeline = (
        PipelineBuilder()
        .add_source(job.recipe.tasks())
        .pipe(load, concurrency=job.workers * prefetch, executor=executor, output_order=order)
        .add_sink(job.workers * prefetch)
        .build(num_threads=job.workers, max_failures=0, use_thread_output_queue=True)
    )
    with pipeline.auto_stop():
        yield from pipeline


def on_threads(job, prefetch):
    return _pipeline(job, prefetch, job.recipe.load)


def in_processes(job, prefetch):
    with ProcessPoolExecutor(
        job.workers, multiprocessing.get_context("fork"), _receive, [job.recipe]
    ) as pool:
        pool.submit(int).result()  # Forks the workers before the pipeline has threads.
        yield from _pipeline(job, prefetch, _load_in_worker, pool)


def _share_of_tasks(recipe, worker, workers):
    return map(recipe.load, itertools.islice(recipe.tasks(), worker, None, workers))


def through_arenas(job, prefetch):
    """No pipeline: a subprocess for each worker, read in turn, through SPDL's experimental segment pool."""
    from spdl.pipeline import SharedMemorySegmentPool, iterate_in_subprocess

    sample = job.recipe.load(range(job.recipe.task_size))
    segment_size = 2 * sum(column.nbytes for batch in sample for column in batch) + (1 << 20)
    streams = [
        iterate_in_subprocess(
            functools.partial(_share_of_tasks, job.recipe, worker, job.workers),
            buffer_size=prefetch,
            mp_context="fork",
            arena=SharedMemorySegmentPool(segment_size, prefetch + 2),
        )
        for worker in range(job.workers)
    ]
    for stream in itertools.cycle([iter(stream) for stream in streams]):
        yield next(stream)


def _epochs(job, tasks):
    with contextlib.closing(tasks):
        yield from map(itertools.chain.from_iterable, in_epochs(tasks, job.recipe.tasks_per_epoch))


def pipeline_epochs(job, mode, prefetch):
    return _epochs(job, (on_threads if mode == "threads" else in_processes)(job, prefetch))


def arena_epochs(job, prefetch):
    return _epochs(job, through_arenas(job, prefetch))


IMPORTS = ("spdl.pipeline",)
SETTINGS = grid(mode=["threads", "processes"], prefetch=[1, 2, 8])
CONTENDERS = [
    Contender("SPDL", pipeline_epochs, settings=SETTINGS, imports=IMPORTS),
    Contender("SPDL arenas", arena_epochs, settings=grid(prefetch=[2, 8]), imports=IMPORTS),
]
