"""The bare loop: forked processes that run the user's code into ready buffers and deliver nothing."""

import itertools
import multiprocessing
import threading
import time

import numpy as np

from benchmarks.model import Contender

POLL_SECONDS = 0.005
EPOCHS_OF_TASKS = 4


def run_bare(make_step, tasks, job, threads=1):
    """The epochs of a bare loop. Workloads with no recipe can build theirs on this.

    Each thread of each process calls `make_step()` once. It then goes round and round `tasks`, from a
    place of its own, and calls `step(task)`, which does the work and returns the number of rows made.
    """
    context = multiprocessing.get_context("fork")
    hands = job.workers * threads
    made = context.RawArray("q", hands)

    def work(hand):
        step = make_step()
        for task in itertools.islice(itertools.cycle(tasks), hand * len(tasks) // hands, None):
            made[hand] += step(task)

    def run_process(worker):
        for thread in range(1, threads):
            threading.Thread(target=work, args=(worker * threads + thread,), daemon=True).start()
        work(worker * threads)

    def epoch(counted, end):
        while counted < end:
            if sum(made) < end:
                time.sleep(POLL_SECONDS)
            if rows := min(sum(made), end) - counted:
                counted += rows
                yield (np.empty((rows, 0)),)
            elif not all(process.is_alive() for process in processes):
                raise RuntimeError("A process of the bare loop died.")

    processes = [context.Process(target=run_process, args=(worker,)) for worker in range(job.workers)]
    try:
        for process in processes:
            process.start()
        for start in itertools.count(0, job.rows):
            yield epoch(start, start + job.rows)
    finally:
        for process in processes:
            process.kill()


def stacking_step(recipe):
    """Write each row straight into its place in one batch, which is used again and again."""
    source, transform = recipe.source, recipe.transform
    in_bulk = recipe.__getitems__
    first, *others = (np.array([value] * recipe.batch_size) for value in recipe[0])

    def step(indices):
        rows = in_bulk(indices) if in_bulk else [source[index] for index in indices]
        for place, row in enumerate(rows):
            first[place] = transform(row[0]) if transform else row[0]
        for column, buffer in enumerate(others, 1):
            buffer[: len(rows)] = [row[column] for row in rows]
        return len(rows)

    return step


def collating_step(recipe):
    return lambda indices: sum(len(batch[0]) for batch in recipe.load(indices))


def of_operations(operations, values, batch_size, job):
    """Run this library's operations, fused as in a pipeline, on values in memory and into one batch."""
    from loader._core.columns import Deferred
    from loader._operators.fusion import fused

    steps = fused(operations)

    def made_from(value):
        for operation in steps:
            value = operation.run(value)
        return value

    def step(place):
        row = made_from(values[place])
        if isinstance(row, Deferred):
            row.write(batch[place % batch_size])
        else:
            batch[place % batch_size] = row
        return 1

    sample = made_from(values[0])
    batch = np.empty((batch_size, *sample.shape), sample.dtype)
    return run_bare(lambda: step, range(len(values)), job)


def of_recipe(recipe, job, threads=1):
    make_step = stacking_step if recipe.only_stacks else collating_step
    tasks = list(itertools.islice(recipe.tasks(), EPOCHS_OF_TASKS * recipe.tasks_per_epoch))
    return run_bare(lambda: make_step(recipe), tasks, job, threads)


CONTENDERS = [Contender("bare loop", lambda job: of_recipe(job.recipe, job), role="bare")]
