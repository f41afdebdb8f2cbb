"""How well each loader's usual shuffle mixes a corpus that is sorted by class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.corpora.forking import forked, import_all
from benchmarks.host import Failed
from benchmarks.model import Workload
from benchmarks.workloads import _streams
from benchmarks.workloads._streams import hugging_face_stream

BATCH_SIZE, STRETCH = 64, 1024
SORTED_BYTES, SORTED_FILES, SORTED_GROUP_BYTES, CLASSES = 1 << 30, 32, 8 << 20, 256
LARGE_ROW, SMALL_ROW = 32 << 10, 4 << 10


def sorted_by_class(folder):
    """Numbered rows of random bytes, in files named `{row bytes}-{shard}`. The large are in tar too."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    for row_bytes in (LARGE_ROW, SMALL_ROW):
        for shard, numbers in enumerate(np.split(np.arange(SORTED_BYTES // row_bytes), SORTED_FILES)):
            payloads = [rng.bytes(row_bytes) for _ in numbers]
            table = pa.table({"number": numbers, "cls": class_of(numbers, row_bytes), "bin": payloads})
            path = folder / f"{row_bytes}-{shard:02}.parquet"
            pq.write_table(table, path, row_group_size=SORTED_GROUP_BYTES // row_bytes)
            if row_bytes == LARGE_ROW:
                _streams.write_tar(
                    path.with_suffix(".tar"), {row.pop("number"): row for row in table.to_pylist()}
                )


def class_of(numbers, row_bytes):
    return numbers * row_bytes // (SORTED_BYTES // CLASSES)


CORPUS = Workload("shuffle", "Shuffling a corpus sorted by class", 0, prepare=sorted_by_class)


class Shuffler(NamedTuple):
    """`order(paths, workers)` returns the numbers of the rows, as one pass delivers them."""

    name: str
    format: str
    row_bytes: int
    order: Callable
    imports: tuple[str, ...] = ()


def number_of(row):
    return int(row["number"] if "number" in row else row["__key__"])


def numbers_of(rows):
    return np.array([number_of(row) for row in rows])


def with_loader(paths, workers):
    import loader as ds

    read = ds.read_tar if paths[0].endswith(".tar") else ds.read_parquet
    with read(paths).shuffle(seed=0).iterator(num_workers=workers) as rows:
        return numbers_of(rows)


def batched_by_torch(data, workers):
    from torch.utils.data import DataLoader

    return np.concatenate(list(DataLoader(data, BATCH_SIZE, num_workers=workers, collate_fn=numbers_of)))


def with_hugging_face(paths, workers):
    data = hugging_face_stream("webdataset" if paths[0].endswith(".tar") else "parquet", paths)
    return batched_by_torch(data.shuffle(seed=0), workers)


def with_webdataset(paths, workers):
    import webdataset

    data = webdataset.WebDataset(paths, shardshuffle=100, seed=0).shuffle(1000, seed=0)
    return batched_by_torch(data, workers)


def perfectly(paths, workers):
    return np.random.default_rng(0).permutation(SORTED_BYTES // LARGE_ROW)


CONTENDERS = [
    Shuffler("a perfect shuffle", "", LARGE_ROW, perfectly),
    Shuffler("batchloader", "tar", LARGE_ROW, with_loader, ("loader",)),
    Shuffler("WebDataset", "tar", LARGE_ROW, with_webdataset, ("torch", "webdataset")),
    Shuffler("Hugging Face", "tar", LARGE_ROW, with_hugging_face, ("torch", "datasets")),
    Shuffler("batchloader", "parquet", LARGE_ROW, with_loader, ("loader",)),
    Shuffler("Hugging Face", "parquet", LARGE_ROW, with_hugging_face, ("torch", "datasets")),
    Shuffler("batchloader", "parquet", SMALL_ROW, with_loader, ("loader",)),
    Shuffler("Hugging Face", "parquet", SMALL_ROW, with_hugging_face, ("torch", "datasets")),
]


def distinct(classes, rows):
    """The number of classes in each run of `rows` rows."""
    return [len(np.unique(run)) for run in classes.reshape(-1, rows)]


def measure(contender, workers):
    import_all(contender.imports)
    row_bytes = contender.row_bytes
    order = forked(
        contender.order, _streams.paths(CORPUS.folder, f"{row_bytes}-*.{contender.format}"), workers
    )
    if not np.array_equal(np.sort(order), np.arange(SORTED_BYTES // row_bytes)):
        raise Failed("It did not deliver each row once.")
    classes = class_of(order, row_bytes)
    in_batches = distinct(classes, BATCH_SIZE)
    corpus = f"{contender.format}, rows of {row_bytes >> 10} KiB" if contender.format else ""
    in_stretches = np.mean(distinct(classes, STRETCH))
    return [contender.name, corpus, f"{np.mean(in_batches):.1f}", str(min(in_batches)), f"{in_stretches:.0f}"]


HEADING = ["Contender", "Corpus", f"Classes in {BATCH_SIZE} rows", "At worst", f"In {STRETCH:,} rows"]
