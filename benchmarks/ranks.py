"""What a job of 1,024 ranks, 200 sources and 10,000 files costs one of its ranks, simulated in one process.

Running every old rank would take a quarter of an hour. So a few are run, and their states stand in for the
others' under other shard numbers. That gives the right sizes and times, and the tests check the rows.
"""

import argparse
import itertools
import json
import os
import random
import tempfile
import time
from pathlib import Path

import psutil

import loader as ds
from benchmarks import report
from loader._checkpoint.sealing import sealed

SOURCES, FILES, RANKS_RUN = 200, 50, 4
TEXT_BYTES, BATCH, STEPS = 1000, 32, 200


def lines(count, seed):
    rng = random.Random(seed)
    return "".join(json.dumps({"text": rng.randbytes(TEXT_BYTES // 2).hex()}) + "\n" for _ in range(count))


def sources_in(folder, write):
    for source, number in itertools.product(range(SOURCES), range(FILES)):
        (folder / str(source)).mkdir(parents=True, exist_ok=True)
        write(folder / str(source) / f"part-{number:05}.jsonl")
    return {str(source): ds.read_jsonl(folder / str(source)) for source in range(SOURCES)}


def batches_of(sources, ranks, rank, size=BATCH):
    parts = {name: source.shuffle(seed=0).shard(ranks, rank).repeat() for name, source in sources.items()}
    return ds.mix(parts, [1 / (1 + n) for n in range(SOURCES)]).batch(size).iterator(num_workers=0)


def state_after(batches, steps):
    for _ in range(steps):
        next(batches)
    return batches.state_dict()


def kilobytes(state):
    return f"{len(json.dumps(state)) / 1000:.0f} KB"


def states(sources, ranks):
    """The size of a state, and the time that a rank takes to load all of them."""
    real = [state_after(batches_of(sources, ranks, rank), 40) for rank in range(RANKS_RUN)]
    yield f"A state on {ranks:,} ranks", kilobytes(real[0])
    old = []
    for rank, state in zip(range(ranks), itertools.cycle(real)):
        fields = {key: value for key, value in state.items() if key not in ("version", "checksum")}
        old.append(sealed({**fields, "shard_ids": [rank]}, state["version"]))
    for count, size in ((ranks // 2, 2 * BATCH), (ranks * 3 // 4, BATCH)):
        batches, began = batches_of(sources, count, 0, size), time.perf_counter()
        batches.load_state_dict(old)
        yield f"Loading them on {count:,} ranks", f"{time.perf_counter() - began:.1f} s"
        yield "A state just after that", kilobytes(batches.state_dict())


def reading(sources, ranks):
    """What a rank reads from its files for the text that it delivers."""
    batches, process = batches_of(sources, ranks, 0), psutil.Process()
    before, done = process.io_counters().read_chars, 0
    for steps in (STEPS, 20 * STEPS):
        done += sum(1 for _ in itertools.islice(batches, steps - done))
        read, used = process.io_counters().read_chars - before, steps * BATCH * TEXT_BYTES
        yield f"Read for the first {used / 1e6:.1f} MB of text", f"{read / 1e6:.0f} MB"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    ranks = parser.parse_args().ranks
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A state depends on the files being different, and the reading on their being large.
        small = sources_in(
            folder / "small", lambda path: path.write_text(lines(24, str(path.relative_to(folder))))
        )
        (folder / "large.jsonl").write_text(lines(48_000, 0))
        large = sources_in(folder / "large", lambda path: os.link(folder / "large.jsonl", path))
        print(report.table(["", "Measured"], [*states(small, ranks), *reading(large, ranks)]))


if __name__ == "__main__":
    main()
