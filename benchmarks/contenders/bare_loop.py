"""The bare loop: forked processes that run the user's code into ready buffers and deliver nothing."""

import itertools
import multiprocessing
import time

import numpy as np

from benchmarks.model import Contender

POLL_SECONDS = 0.003
EPOCHS_OF_TASKS = 4


def run_bare(make_step, tasks, job):
    """The epochs of a bare loop. Workloads with no recipe can build theirs on this.

    Each process calls `make_step()` once. Whenever it is free it takes the next of `tasks`, going round
    and round, and calls `step(task)`, which does the work and returns the number of rows made.
    """
    context = multiprocessing.get_context("fork")
    lock, taken = context.Lock(), context.RawValue("q")
    made = context.RawArray("q", job.workers)

    def work(worker):
        step = make_step()
        while True:
            with lock:
                number = taken.value
                taken.value = number + 1
            made[worker] += step(tasks[number % len(tasks)])

    def epoch(counted, end):
        while counted < end:
            if rows := min(sum(made), end) - counted:
                counted += rows
                yield (np.empty((rows, 0)),)
            elif all(process.is_alive() for process in processes):
                time.sleep(POLL_SECONDS)
            else:
                raise RuntimeError("A process of the bare loop died.")

    processes = [context.Process(target=work, args=(worker,)) for worker in range(job.workers)]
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
    """Copy what the collator returns into one buffer, which is used again and again."""
    buffer = np.empty(1 << 28, np.uint8)

    def step(indices):
        rows = 0
        for batch in recipe.load(indices):
            rows += len(batch[0])
            offset = 0
            for column in batch:
                np.ndarray(column.shape, column.dtype, buffer, offset)[...] = column
                offset += -(-column.nbytes // 64) * 64
        return rows

    return step


def epochs(job):
    recipe = job.recipe
    make_step = stacking_step if recipe.only_stacks else collating_step
    tasks = list(itertools.islice(recipe.tasks(), EPOCHS_OF_TASKS * recipe.tasks_per_epoch))
    yield from run_bare(lambda: make_step(recipe), tasks, job)


CONTENDERS = [Contender("bare loop", epochs, role="bare")]
