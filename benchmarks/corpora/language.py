"""Parquet files of token ids or of text, packed into batches of 8 x 1,024."""

import contextlib
import functools
import itertools

import numpy as np

from benchmarks.contenders.bare_loop import run_bare
from benchmarks.corpora import files, sequences
from benchmarks.corpora.sequences import BATCH_SIZE, LENGTH, TOKENIZED_TOGETHER, flat_ids, packed
from benchmarks.corpora.workload import (
    IN_THE_TRAINER,
    OVER_HTTP,
    CorpusWorkload,
    checked_contender,
    hugging_face_stream,
    located,
    under_torch,
)
from benchmarks.model import Contender, grid

BATCHES_AHEAD, BLOCKS_AHEAD = 64, 4
LITDATA_BLOCK_ROWS = 1024
STEPS_BETWEEN_STATES = 1000


def paths_of(column):
    return files.paths(sequences.FOLDER, f"{column}-*.parquet")


def rows_at_a_time(column):
    return TOKENIZED_TOGETHER if column == "text" else files.GROUP_ROWS


def tokenize_column(rows):
    return {"ids": sequences.tokenize(rows["text"])}


def pipeline(column, shuffled, paths=None):
    import loader as ds

    data = ds.read_parquet(paths or paths_of(column), [column])
    data = (data.shuffle(seed=0) if shuffled else data).repeat()
    if column == "text":
        data = data.map_batches(tokenize_column, TOKENIZED_TOGETHER)
    return data.pack(LENGTH, "ids").batch(BATCH_SIZE)


def with_loader(column, job, shuffled=False, over_http=False):
    with (
        located(paths_of(column), over_http) as paths,
        pipeline(column, shuffled, paths).iterator(num_workers=job.workers) as batches,
    ):
        for step, batch in enumerate(batches, 1):
            if step % STEPS_BETWEEN_STATES == 0:
                batches.state_dict()
            yield batch["ids"], batch["segment_ids"], batch["positions"]


def for_the_model(batches):
    """Peers move int32, which is half the bytes, and widen it last."""
    return ((batch.astype(np.int64),) for batch in batches)


def from_workers(tables, job, cut_in_trainer):
    """Pack `tables(worker)` under PyTorch's loader, which moves a batch or a table's tokens at a time."""
    import torch

    def batches(worker):
        return packed(map(flat_ids, tables(worker)))

    def blocks(worker):
        for table in tables(worker):
            ids = flat_ids(table)
            block = torch.empty(0, dtype=torch.int32).set_(torch.UntypedStorage._new_shared(ids.nbytes))
            block.numpy()[:] = ids
            yield block

    if cut_in_trainer:
        return for_the_model(packed(each.numpy() for each in under_torch(blocks, job.workers, BLOCKS_AHEAD)))
    return for_the_model(under_torch(batches, job.workers, BATCHES_AHEAD))


def with_pyarrow(column, job, cut_in_trainer=False):
    groups, size = sequences.row_groups(paths_of(column)), rows_at_a_time(column)

    def tables(worker):
        for group in itertools.cycle(groups[worker :: job.workers]):
            table = sequences.read_row_group(*group)
            yield from (table.slice(start, size) for start in range(0, len(table), size))

    yield from from_workers(tables, job, cut_in_trainer)


def with_hugging_face(column, job, cut_in_trainer=False):
    data = hugging_face_stream("parquet", paths_of(column)).with_format("arrow")

    def tables(worker):
        share = data.shard(job.workers, worker)
        while True:
            yield from share.iter(rows_at_a_time(column))

    yield from from_workers(tables, job, cut_in_trainer)


class TokenRuns:
    """A random-access source whose items are the tokens of a row group, or of texts tokenized together."""

    def __init__(self, column):
        self.size = rows_at_a_time(column)
        starts = range(0, files.GROUP_ROWS, self.size)
        self.places = list(itertools.product(sequences.row_groups(paths_of(column)), starts))

    def __len__(self):
        return len(self.places)

    def __getitem__(self, number):
        group, start = self.places[number]
        return flat_ids(_recent_row_group(*group).slice(start, self.size))


_recent_row_group = functools.lru_cache(2)(sequences.read_row_group)


def whole_rows(ids):
    return ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)


def with_grain(column, job, mode, cut_in_trainer=False):
    """`mode` is `"threads"`, or `"pipes"`: processes that use no shared memory."""
    import grain

    data = grain.MapDataset.source(TokenRuns(column)).repeat()
    threads = job.workers if mode == "threads" else 0
    data = data.to_iter_dataset(grain.ReadOptions(threads, threads * BLOCKS_AHEAD))
    if not cut_in_trainer:
        data = grain.experimental.RebatchIterDataset(data.map(whole_rows), BATCH_SIZE)
    if mode == "pipes":
        options = grain.experimental.DatasetOptions(min_shm_size=1 << 40)
        data = grain.experimental.WithOptionsIterDataset(data, options)
        data = data.mp_prefetch(grain.MultiprocessingOptions(job.workers, BATCHES_AHEAD))
    with contextlib.closing(iter(data)) as stream:
        yield from for_the_model(packed(stream) if cut_in_trainer else stream)


def litdata_loader(workers, batch_size, shuffle=False, **options):
    import litdata

    folder = str(sequences.FOLDER / "litdata")
    data = litdata.StreamingDataset(
        folder, item_loader=litdata.TokensLoader(LENGTH), shuffle=shuffle, drop_last=True
    )
    return litdata.StreamingDataLoader(data, batch_size=batch_size, num_workers=workers, **options)


def with_litdata(column, job, cut_in_trainer=False):
    if cut_in_trainer:
        options = {"batch_size": LITDATA_BLOCK_ROWS, "prefetch_factor": BLOCKS_AHEAD}
    else:
        options = {"batch_size": BATCH_SIZE, "prefetch_factor": BATCHES_AHEAD, "collate_fn": np.array}
    data = litdata_loader(job.workers, persistent_workers=True, **options)
    stream = map(np.asarray, itertools.chain.from_iterable(itertools.repeat(data)))
    yield from for_the_model(packed(map(np.ravel, stream)) if cut_in_trainer else stream)


def bare_ids(job):
    """Decode row groups with pyarrow, and nothing else."""

    def step(group):
        return len(flat_ids(sequences.read_row_group(*group))) // LENGTH

    yield from run_bare(lambda: step, sequences.row_groups(paths_of("ids")), job)


def bare_text(job):
    """Call the tokenizer on texts that are already in memory."""
    texts = [sequences.read_row_group(path, 0)["text"].to_pylist() for path in paths_of("text")]
    starts = range(0, files.GROUP_ROWS, TOKENIZED_TOGETHER)
    tasks = [group[start : start + TOKENIZED_TOGETHER] for group in texts for start in starts]

    def step(task):
        return round(sum(map(len, sequences.tokenize(task))) / LENGTH)

    yield from run_bare(lambda: step, tasks, job)


def contender(column, name, stream, imports, cut_in_trainer=False, **options):
    stream = functools.partial(stream, column)
    if cut_in_trainer:
        name, stream = f"{name}, cut{IN_THE_TRAINER}", functools.partial(stream, cut_in_trainer=True)
    return checked_contender(name, stream, BATCH_SIZE, sequences.check_packed, imports, **options)


def ours(column):
    shuffled = functools.partial(with_loader, shuffled=True)
    over_http = functools.partial(with_loader, over_http=True)
    return [
        contender(column, "batchloader", with_loader, OURS, role="ours"),
        contender(column, "batchloader, shuffled", shuffled, OURS, role="reference"),
        contender(column, OVER_HTTP, over_http, OURS, role="reference"),
    ]


def bare(epochs):
    return Contender("bare loop", epochs, role="bare", imports=("benchmarks.corpora.races",))


OURS = ("loader", "pyarrow.parquet")
TORCH_PEERS = [
    ("pyarrow loop", with_pyarrow, ("torch", "pyarrow.parquet")),
    ("Hugging Face", with_hugging_face, ("torch", "datasets")),
]
LITDATA = ("LitData (converted)", with_litdata, ("litdata",))
GRAIN = ("Grain", with_grain, ("grain", "pyarrow.parquet"))

TOKEN_IDS = CorpusWorkload(
    "token-ids",
    "Parquet of token ids, packed to 8 x 1,024",
    rows=16_384,
    prepare=files.language,
    contenders=[
        *ours("ids"),
        *(contender("ids", *peer, cut) for peer in [*TORCH_PEERS, LITDATA] for cut in (False, True)),
        contender("ids", *GRAIN, settings=grid(mode="pipes")),
        contender("ids", *GRAIN, cut_in_trainer=True, settings=grid(mode="threads")),
        bare(bare_ids),
    ],
    run_length=0.7,
)
TEXT = CorpusWorkload(
    "parquet-text",
    "Parquet of text, GPT-2's tokenizer, packed to 8 x 1,024",
    rows=512,
    prepare=files.language,
    contenders=[
        *ours("text"),
        *(contender("text", *peer) for peer in TORCH_PEERS),
        contender("text", *GRAIN, cut_in_trainer=True, settings=grid(mode="threads")),
        bare(bare_text),
    ],
    run_length=2,
)
