"""Memory, the width of a shuffle and the worst step, on the inputs that strain them.

Run it as `python -m benchmarks.corpora.bounds`. Each case runs in a process of its own, with two workers.
"""

import gc
import gzip
import itertools
import json
import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import loader as ds
from benchmarks import report
from benchmarks.corpora.forking import forked

WORKERS = 2
STEP_SECONDS = 0.02


def family():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def peak_mebibytes(batches, steps, looks=10):
    """The largest PSS of the trainer and its workers together."""
    peak = 0
    for _ in range(looks):
        for _ in range(steps // looks):
            next(batches)
        time.sleep(0.1)  # the workers read ahead
        peak = max(peak, sum(each.memory_full_info().pss for each in family()) >> 20)
    return f"{peak} MiB"


def long_documents(folder):
    """640 MB, as one file that is named 64 times."""
    (folder / "web.jsonl").write_text((json.dumps({"text": "x" * 20_000}) + "\n") * 500)
    return ds.read_jsonl([folder / "web.jsonl"] * 64).shuffle().repeat()


def wide_mix(folder):
    """A mix of 200 shuffled sources of equal weight: memory"""
    data = ds.mix([long_documents(folder)] * 200, [1] * 200).batch(100)
    with data.iterator(num_workers=WORKERS) as batches:
        return peak_mebibytes(batches, 400)


def rare_source(folder):
    """A shuffled source with 0.1% of a mix: read by the first batch of 1,000 rows"""

    def read(shard):
        for _ in range(500):
            with (folder / "rows").open("a") as tally:
                tally.write(".")
            yield {"text": "x" * 20_000}

    rare = ds.from_shards(range(64), read).shuffle().repeat()
    with (
        ds.mix([long_documents(folder), rare], [999, 1]).batch(1000).iterator(num_workers=WORKERS) as batches
    ):
        next(batches)
        return f"{(folder / 'rows').stat().st_size * 20_000 / 2**20:.1f} MiB"


def large_samples(folder):
    """32 shuffled tar shards of 25 MiB samples: memory"""
    with (folder / "clips.tar").open("wb") as file:
        for number in range(4):
            member = tarfile.TarInfo(f"{number}.mp4")
            member.size = 25 << 20
            file.write(member.tobuf())
            file.seek(member.size, 1)
        file.write(bytes(1024))
    data = ds.read_tar([folder / "clips.tar"] * 32).shuffle().map(lambda row: len(row["mp4"]))
    with data.iterator(num_workers=WORKERS) as rows:
        return peak_mebibytes(rows, 40)


def repeated_prompt(folder):
    """Shuffled Parquet that repeats one prompt, 1.9 GB decoded: memory"""
    prompts = pa.DictionaryArray.from_arrays(np.zeros(60_000, np.int32), ["You are helpful. " * 235])
    table = pa.table({"system": prompts, "id": np.arange(60_000)})
    pq.write_table(table, folder / "chat.parquet", store_schema=False)
    data = ds.read_parquet([folder / "chat.parquet"] * 8).shuffle().batch(100)
    with data.iterator(num_workers=WORKERS) as batches:
        return peak_mebibytes(batches, 2000)


def distinct_in(batches, column):
    return f"{statistics.mean(len(set(batch[column].tolist())) for batch in batches):.0f}"


def topics(folder):
    """64 gzip files of 16 MB, one topic each: topics in 256 documents (63 is perfect)"""
    for topic in range(64):
        line = json.dumps({"topic": topic, "text": "x" * 4000}).encode() + b"\n"
        (folder / f"{topic:02}.jsonl.gz").write_bytes(gzip.compress(line * 4000, 1))
    data = ds.read_jsonl(str(folder / "*.gz")).shuffle(seed=0).batch(256, drop_remainder=True)
    with data.iterator(1, num_workers=WORKERS) as batches:
        return distinct_in(batches, "topic")


def write_one_row_group(folder):
    rng, rows = np.random.default_rng(0), 1 << 18
    data = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(4096), rows, [None, pa.py_buffer(rng.bytes(rows << 12))]
    )
    table = pa.table({"cls": np.arange(rows) >> 10, "bin": data})
    pq.write_table(table, folder / "sorted.parquet", row_group_size=rows)


def one_row_group(folder):
    """One sorted row group of 1 GiB: classes of 256 in 1,024 rows, and a pass's time to that in order"""
    forked(write_one_row_group, folder)
    data, seconds = ds.read_parquet(folder / "sorted.parquet"), []
    for each in (data, data.shuffle(seed=0)):
        began = time.perf_counter()
        with each.batch(1024).iterator(1, num_workers=WORKERS) as batches:
            classes = distinct_in(batches, "cls")
        seconds.append(time.perf_counter() - began)
    return f"{classes}; {seconds[1] / seconds[0]:.1f}x"


def worst_step(folder):
    """A 20 ms Python loop on shuffled token ids, packed to 64 x 1,024: the worst of 1,500 steps"""
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(100, 1500, 8000).cumsum()).astype(np.int32)
    ids = pa.ListArray.from_arrays(offsets, rng.integers(50_000, size=offsets[-1], dtype=np.int32))
    pq.write_table(pa.table({"ids": ids}), folder / "ids.parquet", row_group_size=1000)
    data = ds.read_parquet([folder / "ids.parquet"] * 64).shuffle().pack(1024, "ids").batch(64)
    ends = []
    gc.collect()  # the imports have made a full collection due, which any loop would pay for once
    with data.iterator(num_workers=WORKERS) as batches:
        for _ in itertools.islice(batches, 1501):
            until = time.thread_time() + STEP_SECONDS
            while time.thread_time() < until:
                pass
            ends.append(time.perf_counter())
    steps = np.diff(ends) * 1000
    return f"{steps.max():.0f} ms (median {np.median(steps):.0f})"


CASES = [wide_mix, rare_source, large_samples, repeated_prompt, topics, one_row_group, worst_step]


def main(names):
    lines = []
    for case in CASES:
        if case.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder:
                lines.append([case.__doc__, forked(case, Path(folder), seconds=None)])
    print(report.table(["Case", "Measured"], lines))


if __name__ == "__main__":
    main(sys.argv[1:])
