"""Text or token ids, packed into batches of 8 x 1,024."""

import contextlib
import functools
import itertools

import numpy as np

from benchmarks.contenders.bare_loop import run_bare
from benchmarks.model import Contender, Workload, grid
from benchmarks.workloads import _tokens
from benchmarks.workloads._streams import (
    IN_THE_TRAINER,
    OVER_HTTP,
    checked_contender,
    hugging_face_stream,
    located,
    under_torch,
)
from benchmarks.workloads._tokens import (
    BATCH_SIZE,
    FOLDER,
    GROUP_ROWS,
    LENGTH,
    TOKENIZED_TOGETHER,
    flat_ids,
    packed,
    paths_of,
)

BATCHES_AHEAD, BLOCKS_AHEAD = 64, 4
LITDATA_BLOCK_ROWS = 1024
STEPS_BETWEEN_STATES = 1000
SHUFFLE_ROWS = 1000
# Each file is named so many times, so that the corpus is larger than a shuffle's buffer, as real ones are.
COPIES = 16
# While that buffer fills, more is read than delivered. These steps are left out of the race.
FILLING_STEPS = 5000


def rows_at_a_time(column):
    return TOKENIZED_TOGETHER if column == "text" else GROUP_ROWS


def files_of(source):
    return paths_of("text", "jsonl.zst") if source == "lines" else paths_of(source)


def pipeline(source, shuffled, paths=None):
    import loader as ds

    read = ds.read_jsonl if source == "lines" else ds.read_parquet
    data = read((paths or files_of(source)) * COPIES)
    data = (data.shuffle(seed=0) if shuffled else data).repeat()
    return (data if source == "ids" else data.tokenize(FOLDER)).pack(LENGTH, "ids").batch(BATCH_SIZE)


def with_loader(source, job, shuffled=False, over_http=False):
    with (
        located(files_of(source), over_http) as paths,
        pipeline(source, shuffled, paths).iterator(num_workers=job.workers) as batches,
    ):
        for step, batch in enumerate(batches, 1):
            if step % STEPS_BETWEEN_STATES == 0:
                batches.state_dict()
            if not (shuffled and 1 < step <= FILLING_STEPS):
                yield batch["ids"], batch["segment_ids"], batch["positions"]


def for_the_model(batches):
    """Peers move int32, which is half the bytes, and widen it last."""
    return ((batch.astype(np.int64),) for batch in batches)


def from_workers(runs, job, cut_in_trainer):
    """Pack the tokens of `runs(worker)` under PyTorch's loader, which moves a batch or a run at a time."""
    import torch

    def batches(worker):
        return packed(runs(worker))

    def blocks(worker):
        for ids in runs(worker):
            block = torch.empty(0, dtype=torch.int32).set_(torch.UntypedStorage._new_shared(ids.nbytes))
            block.numpy()[:] = ids
            yield block

    if cut_in_trainer:
        return for_the_model(packed(each.numpy() for each in under_torch(blocks, job.workers, BLOCKS_AHEAD)))
    return for_the_model(under_torch(batches, job.workers, BATCHES_AHEAD))


def with_pyarrow(column, job, cut_in_trainer=False):
    groups, size = _tokens.row_groups(paths_of(column)), rows_at_a_time(column)

    def tables(worker):
        for group in itertools.cycle(groups[worker :: job.workers]):
            table = _tokens.read_row_group(*group)
            yield from (table.slice(start, size) for start in range(0, len(table), size))

    yield from from_workers(lambda worker: map(flat_ids, tables(worker)), job, cut_in_trainer)


def with_lines(source, job, cut_in_trainer=False):
    def runs(worker):
        for path in itertools.cycle(files_of(source)[worker :: job.workers]):
            yield from _tokens.ids_of_lines(path)

    yield from from_workers(runs, job, cut_in_trainer)


def with_hugging_face(column, job, cut_in_trainer=False):
    data = hugging_face_stream("parquet", paths_of(column)).with_format("arrow")

    def tables(worker):
        share = data.shard(job.workers, worker)
        while True:
            yield from share.iter(rows_at_a_time(column))

    yield from from_workers(lambda worker: map(flat_ids, tables(worker)), job, cut_in_trainer)


class TokenRuns:
    """A random-access source whose items are the tokens of a row group, or of texts tokenized together."""

    def __init__(self, column):
        self.size = rows_at_a_time(column)
        starts = range(0, GROUP_ROWS, self.size)
        self.places = list(itertools.product(_tokens.row_groups(paths_of(column)), starts))

    def __len__(self):
        return len(self.places)

    def __getitem__(self, number):
        group, start = self.places[number]
        return flat_ids(_recent_row_group(*group).slice(start, self.size))


_recent_row_group = functools.lru_cache(2)(_tokens.read_row_group)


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

    folder = str(FOLDER / "litdata")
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


def with_hugging_faces_recipe(column, job):
    """As in its guides to streaming and to language modelling: shuffle, tokenize, join and cut."""
    from torch.utils.data import DataLoader
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(FOLDER)

    def tokenized_and_cut(rows):
        lists = tokenizer(rows["text"], return_attention_mask=False, verbose=False)["input_ids"]
        ids = np.array([token for each in lists for token in (*each, tokenizer.eos_token_id)])
        return {"ids": whole_rows(ids)}

    data = hugging_face_stream("parquet", paths_of(column)).shuffle(seed=0, buffer_size=SHUFFLE_ROWS)
    data = data.map(tokenized_and_cut, batched=True, batch_size=64, remove_columns="text").repeat(None)
    for batch in DataLoader(data, BATCH_SIZE, num_workers=job.workers, prefetch_factor=BLOCKS_AHEAD):
        yield (batch["ids"],)


def with_zephon(column, job, runner):
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    dataset = Dataset.from_path("text", str(FOLDER / "zephon"))
    work = StaticMixtureWorkSource(
        [dataset], {"text": 1.0}, shuffle_within_shard=True, stop_after_passes=1000
    )
    options = {"add_attention_mask": False, "special_tokens": "eos", "parallelism": job.workers}
    data = Pipeline(work).tokenize(tokenizer_id=str(FOLDER), field=column, **options)
    data = data.pack_flat(LENGTH, algorithm="wrap").batch(BATCH_SIZE).options(runner=runner)
    with contextlib.closing(iter(data)) as batches:
        for batch in batches:
            columns = batch.to_training(dtype=np.int64)
            yield columns["input_ids"], columns["positions"]


def bare(source):
    """Decode the files and tokenize, and nothing else."""

    def step(task):
        if source == "lines":
            return sum(map(len, _tokens.ids_of_lines(task))) // LENGTH
        table, size = _tokens.read_row_group(*task), rows_at_a_time(source)
        return sum(len(flat_ids(table.slice(start, size))) for start in range(0, len(table), size)) // LENGTH

    def epochs(job):
        tasks = files_of(source) if source == "lines" else _tokens.row_groups(paths_of(source))
        yield from run_bare(lambda: step, tasks, job)

    return Contender("bare loop", epochs, role="bare", imports=OURS)


def contender(source, name, stream, imports, cut_in_trainer=False, **options):
    stream = functools.partial(stream, source)
    if cut_in_trainer:
        name, stream = f"{name}, cut{IN_THE_TRAINER}", functools.partial(stream, cut_in_trainer=True)
    return checked_contender(name, stream, BATCH_SIZE, _tokens.check_packed, imports, **options)


def ours(source, name="batchloader", role="ours", **options):
    return contender(source, name, functools.partial(with_loader, **options), OURS, role=role)


def workload(name, title, position, contenders, winners, rows=8192):
    title += ", packed to 8 x 1,024"
    return Workload(name, title, rows, None, _tokens.write_corpus, contenders, winners, position=position)


OURS = ("loader", "pyarrow.parquet")
LOOP = ("PyTorch loop", with_pyarrow, ("torch", "pyarrow.parquet"))
HUGGING_FACE = ("Hugging Face", with_hugging_face, ("torch", "datasets"))
LITDATA = ("LitData (converted)", with_litdata, ("litdata",))
GRAIN = ("Grain", with_grain, ("grain", "pyarrow.parquet"))
CUTS = (False, True)
LOOPS = {"PyTorch loop": {"tuned": True}, f"PyTorch loop, cut{IN_THE_TRAINER}": {"tuned": True}}

TEXT = workload(
    "tokens-text",
    "Parquet of text, with the same compiled tokenizer in every contender",
    60,
    [
        ours("text", shuffled=True),
        *(contender("text", *peer, cut) for peer in (LOOP, HUGGING_FACE) for cut in CUTS),
        contender("text", *GRAIN, cut_in_trainer=True, settings=grid(mode="threads")),
        bare("text"),
    ],
    LOOPS,
)
WORKLOADS = [
    TEXT,
    workload(
        "tokens-as-documented",
        "Parquet of text, shuffled and tokenized as each library's docs do it",
        61,
        [
            ours("text", shuffled=True),
            contender("text", "Hugging Face", with_hugging_faces_recipe, (*HUGGING_FACE[2], "transformers")),
            contender(
                "text", "Zephon", with_zephon, ("zephon",), settings=grid(runner=["threads", "process"])
            ),
        ],
        {"Hugging Face": {}, "Zephon": {"runner": "threads"}},
        rows=256,
    ),
    workload(
        "tokens-jsonl-zst",
        "Compressed JSON Lines of text, with the same compiled tokenizer in every contender",
        62,
        [
            ours("lines"),
            *(contender("lines", LOOP[0], with_lines, LOOP[2], cut) for cut in CUTS),
            bare("lines"),
        ],
        LOOPS,
    ),
    workload(
        "tokens-ids",
        "Parquet of token ids",
        63,
        [
            ours("ids"),
            ours("ids", "batchloader, shuffled", "reference", shuffled=True),
            ours("ids", OVER_HTTP, "reference", over_http=True),
            *(contender("ids", *peer, cut) for peer in (LOOP, HUGGING_FACE, LITDATA) for cut in CUTS),
            contender("ids", *GRAIN, settings=grid(mode="pipes")),
            contender("ids", *GRAIN, cut_in_trainer=True, settings=grid(mode="threads")),
            bare("ids"),
        ],
        {
            "PyTorch loop": {"tuned": True},
            "Grain": {"mode": "pipes", "tuned": True},
            f"Grain, cut{IN_THE_TRAINER}": {"mode": "threads", "tuned": True},
        },
        rows=16_384,
    ),
]
