"""The time to resume shuffled, tokenized and packed text, early and late, and whether the resume is exact."""

import itertools
import pickle
import statistics
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.corpora.forking import forked, import_all
from benchmarks.host import Failed
from benchmarks.race import log
from benchmarks.workloads import _tokens, tokens
from benchmarks.workloads._streams import hugging_face_stream, unchanged
from benchmarks.workloads._tokens import BATCH_SIZE, LENGTH, TOKENIZED_TOGETHER

CORPUS = tokens.TEXT
RUNS = 3
STEPS = {"early": 100, "late": 4000}
COMPARED_STEPS = 32
SHUFFLE_ROWS = 1000


class Resumable(NamedTuple):
    """`start(workers, state)` returns an iterator of batches of ids, and a function that gives its state."""

    name: str
    shuffles: str
    start: Callable
    imports: tuple[str, ...]
    has_workers: bool = True


def with_loader(workers, state):
    batches = tokens.pipeline("text", shuffled=True).iterator(num_workers=workers)
    if state is not None:
        batches.load_state_dict(state)
    return (batch["ids"] for batch in batches), batches.state_dict


def under_torchdata(data, batch_size, workers, state):
    from torchdata.stateful_dataloader import StatefulDataLoader

    # The states are taken at multiples of this, so no step is replayed.
    options = {"snapshot_every_n_steps": STEPS["early"], "collate_fn": unchanged}
    loader = StatefulDataLoader(data, batch_size, num_workers=workers, **options)
    if state is not None:
        loader.load_state_dict(state)
    return iter(loader), loader.state_dict


def with_hugging_face(workers, state):
    import pyarrow as pa

    def pack(table):
        ids = tokens.whole_rows(_tokens.flat_ids(table))
        return pa.table({"ids": pa.FixedSizeListArray.from_arrays(ids.ravel(), LENGTH)})

    data = hugging_face_stream("parquet", _tokens.paths_of("text"))
    # With its default of 10, which is more files than a worker has, loading a state raises IndexError.
    data = data.shuffle(seed=0, buffer_size=SHUFFLE_ROWS, max_buffer_input_shards=_tokens.FILES // workers)
    data = data.with_format("arrow").map(pack, batched=True, batch_size=TOKENIZED_TOGETHER)
    batches, state_of = under_torchdata(data.batch(BATCH_SIZE), None, workers, state)
    return (table["ids"].combine_chunks().flatten().flatten().to_numpy() for table in batches), state_of


def with_grain(workers, state):
    """With no worker processes, which would only add their start to the time."""
    import grain
    from grain import experimental

    def tokenize(row):
        return {"ids": _tokens.tokenize([row["text"]])}

    data = experimental.ParquetIterDataset(_tokens.paths_of("text"))
    data = experimental.WindowShuffleIterDataset(data, window_size=SHUFFLE_ROWS, seed=0).map(tokenize)
    data = experimental.ConcatThenSplitIterDataset(data, length_struct={"ids": LENGTH})
    batches: grain.DatasetIterator = iter(data.batch(BATCH_SIZE))
    if state is not None:
        batches.set_state(state)
    return (batch["ids"] for batch in batches), batches.get_state


def with_litdata(workers, state):
    loader = tokens.litdata_loader(workers, BATCH_SIZE, shuffle=True, collate_fn=np.array)
    if state is not None:
        loader.load_state_dict(state)
    return iter(loader), loader.state_dict


def with_pyarrow(workers, state):
    from torch.utils import data

    class Batches(data.IterableDataset):
        """Shuffled row groups with shuffled rows. The state is a row of them, and the tokens left over."""

        def __init__(self):
            self.row, self.rest = 0, np.empty(0, np.int32)

        def state_dict(self):
            return {"row": self.row, "rest": self.rest.tobytes()}

        def load_state_dict(self, state):
            self.row, self.rest = state["row"], np.frombuffer(state["rest"], np.int32)

        def __iter__(self):
            size = BATCH_SIZE * LENGTH
            tables = self._tables()
            while True:
                while len(self.rest) < size:
                    table = next(tables)
                    self.row += len(table)
                    self.rest = np.concatenate([self.rest, _tokens.flat_ids(table)])
                batch, self.rest = self.rest[:size], self.rest[size:]
                yield batch

        def _tables(self):
            groups = _tokens.row_groups(_tokens.paths_of("text"))
            order = np.random.default_rng(0).permutation(len(groups))[data.get_worker_info().id :: workers]
            first, start = divmod(self.row, _tokens.GROUP_ROWS)
            for number in itertools.islice(itertools.cycle(order), first, None):
                table = _tokens.read_row_group(*groups[number])
                table = table.take(np.random.default_rng(number).permutation(len(table)))
                for row in range(start, len(table), TOKENIZED_TOGETHER):
                    yield table.slice(row, TOKENIZED_TOGETHER)
                start = 0

    return under_torchdata(Batches(), None, workers, state)


TORCHDATA = ("torchdata.stateful_dataloader", "pyarrow.parquet")
CONTENDERS = [
    Resumable("batchloader", "64 MiB from up to 128 row groups", with_loader, ("loader", "pyarrow.parquet")),
    Resumable(
        "Hugging Face", "1,000 rows from a worker's files", with_hugging_face, (*TORCHDATA, "datasets")
    ),
    Resumable(
        "Grain", "1,000 rows from 16 files", with_grain, ("grain", "pyarrow.parquet"), has_workers=False
    ),
    Resumable("pyarrow loop", "one row group", with_pyarrow, TORCHDATA),
    Resumable("LitData (converted)", "packed rows of one chunk", with_litdata, ("litdata",)),
]


def checksums(batches):
    return [zlib.crc32(np.array(batch, np.int64)) for batch in itertools.islice(batches, COMPARED_STEPS)]


def uninterrupted(contender, workers):
    """At each of `STEPS`, the pickled state and the checksums of the batches that follow it."""
    batches, state_of = contender.start(workers, None)
    saved, taken = {}, 0
    for when, step in STEPS.items():
        for _ in range(step - taken):
            next(batches)
        saved[when] = pickle.dumps(state_of()), checksums(batches)
        taken = step + COMPARED_STEPS
    return saved


def resumed(contender, workers, state, wanted):
    """The seconds from building the pipeline to its first batch, and whether it goes on as `wanted`."""
    start = time.perf_counter()
    batches, _ = contender.start(workers, pickle.loads(state))
    first = next(batches)
    seconds = time.perf_counter() - start
    return seconds, checksums(itertools.chain([first], batches)) == wanted


def with_another_worker_count(contender, workers, state, wanted):
    if not contender.has_workers:
        return "has no workers"
    try:
        _, exact = forked(resumed, contender, workers + 1, state, wanted)
    except Failed as error:
        log(f"  {contender.name}, with another worker count: {str(error).strip().splitlines()[-1]}")
        return "fails"
    return "the same batches" if exact else "other batches"


def measure(contender, workers):
    """Every contender's time includes loading the compiled tokenizer, if it needs one."""
    import_all((*contender.imports, "fastokens"))
    saved = forked(uninterrupted, contender, workers)
    runs = [[forked(resumed, contender, workers, *saved[when]) for _ in range(RUNS)] for when in STEPS]
    return [
        contender.name,
        contender.shuffles,
        *(f"{statistics.median(seconds for seconds, _ in each):.2f} s" for each in runs),
        "yes" if all(exact for each in runs for _, exact in each) else "no",
        with_another_worker_count(contender, workers, *saved["late"]),
        f"{max(len(state) for state, _ in saved.values()) / 1024:.1f} KiB",
    ]


PLACES = [f"At {step * BATCH_SIZE * LENGTH / 1e6:.1f}M tokens" for step in STEPS.values()]
HEADING = ["Contender", "Shuffles within", *PLACES, "Exact", "With one more worker", "State"]
