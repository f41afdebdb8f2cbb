"""Contenders over corpora: endless streams of batches, which are checked."""

import contextlib
import functools
import io
import itertools
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.model import Contender, in_epochs

CHECKED_BATCHES = 8
# The end of the name of a contender that leaves a step to the trainer's own thread.
IN_THE_TRAINER = " in the trainer"
OVER_HTTP = "batchloader, over HTTP"


def checked_contender(name, stream, batch_size, check, imports=(), **options):
    """A contender made from `stream(job, **settings)`, which yields batches without end.

    `check(job, batches)` gets some early batches, during the warm-up, and raises if they are wrong.
    """

    def epochs(job, **settings):
        with contextlib.closing(stream(job, **settings)) as batches:
            yield from in_epochs(_checked(batches, functools.partial(check, job)), job.rows // batch_size)

    return Contender(name, epochs, imports=imports, **options)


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


def paths(folder, pattern):
    return sorted(map(str, folder.glob(pattern)))


def write_tar(path, samples):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, sample in samples.items():
            for extension, value in sample.items():
                content = value if isinstance(value, bytes) else str(value).encode()
                member = tarfile.TarInfo(f"{number:06}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_litdata(folder, rows, **options):
    from litdata.streaming import Cache

    (folder / "litdata").mkdir()
    writer = Cache(str(folder / "litdata"), chunk_bytes="64MB", **options)
    for number, row in enumerate(rows):
        writer[number] = row
    writer.done()
    writer.merge()
