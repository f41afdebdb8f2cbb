"""A workload of the harness whose contenders are endless streams of batches, which are checked."""

from __future__ import annotations

import contextlib
import functools
import itertools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpora.files import DATA
from benchmarks.model import Contender, Workload, in_epochs

CHECKED_BATCHES = 8
# The end of the name of a contender that leaves a step to the trainer's own thread.
IN_THE_TRAINER = " in the trainer"
OVER_HTTP = "batchloader, over HTTP"


@dataclass(frozen=True)
class CorpusWorkload(Workload):
    """A workload over a corpus. Its `rows` are no epoch, only the unit in which runs are measured.

    Attributes:
        run_length: The length of its runs, as a multiple of `--seconds`.
    """

    run_length: float = 1

    @property
    def folder(self) -> Path:
        return DATA / self.prepare.__name__


def checked_contender(name, stream, batch_size, check, imports=(), **options):
    """A contender made from `stream(job, **settings)`, which yields batches without end.

    `check(job, batches)` gets some early batches, during the warm-up, and raises if they are wrong.
    """

    def epochs(job, **settings):
        with contextlib.closing(stream(job, **settings)) as batches:
            yield from in_epochs(_checked(batches, functools.partial(check, job)), job.rows // batch_size)

    return Contender(name, epochs, imports=("benchmarks.corpora.races", *imports), **options)


def _checked(batches, check):
    def early():
        yield next(batches)  # Its time is reported, so the check comes after it.
        check(itertools.islice(batches, CHECKED_BATCHES))

    return itertools.chain(early(), batches)


@contextlib.contextmanager
def located(paths, over_http):
    """The paths of some files of one folder, or their URLs on a slow and failing server."""
    if not over_http:
        yield paths
        return
    command = [sys.executable, "-m", "benchmarks.storage_server", str(Path(paths[0]).parent)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        try:
            yield [f"{url}/{Path(path).name}" for path in paths]
        finally:
            server.kill()


def under_torch(stream, workers, prefetch):
    """Run `stream(worker)` in each worker of PyTorch's DataLoader. Arrays stay arrays, and go by pipe."""
    from torch.utils import data

    class Stream(data.IterableDataset):
        def __iter__(self):
            return stream(data.get_worker_info().id)

    return data.DataLoader(
        Stream(), None, num_workers=workers, prefetch_factor=prefetch, collate_fn=unchanged
    )


def unchanged(value):
    return value


def hugging_face_stream(kind, paths):
    import datasets

    return datasets.load_dataset(kind, data_files=paths, split="train", streaming=True)
