"""Records the states of the imported `loader`: `python -m tests.stored_states.record version_N.json.xz`.

Run it with a release, before its format changes. Users' checkpoints rest on what it wrote, so a fixture that
fails is mended in the migrations and never recorded again. `version_2.json.xz` is from commit 680af3d.
"""

import json
import logging
import lzma
import random
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.stored_states.recipes import FOLDER, SOURCES, build, digest, run


def recipe(branches, steps, ranks=(1,), join="mix", mode="RETURN"):
    """`ranks` are the numbers of ranks that the epoch has had."""
    branches = [branch.split(", ") for branch in branches]
    steps = steps.split(", ") if steps else []
    return {"branches": branches, "join": join, "steps": steps, "mode": mode, "ranks": list(ranks)}


CHOSEN = [
    recipe(["items, shuffle, padded shard"], "batch", [2]),
    recipe(["items, shuffle, padded shard"], "batch", [2, 3]),
    recipe(["items, shuffle, padded shard, repeat"], "batch", [3, 2, 4]),
    recipe(["items, shuffle, shard, filter"], "batch", [3, 2, 4]),
    recipe(["items, shard, filter, repeat"], "buffer, buckets", [2, 3]),
    recipe(["items, shuffle, shard, fail"], "batch", [2], mode="SKIP"),
    recipe(["items, shuffle, shard, fail"], "buckets", [2, 3], mode="SKIP"),
    recipe(["items, fail"], "batch", mode="REPLACE"),
    recipe(["items, shuffle, fail"], "buffer, buckets", mode="REPLACE"),
    recipe(["parquet, shuffle, shard, fail"], "split, batch", [2], mode="SKIP"),
    recipe(["parquet, shuffle, padded shard"], "batch", [2, 3]),
    recipe(["parquet, shuffle, shard, endless", "gzip, shuffle, shard, endless"], "split, batch, take", [2]),
    recipe(["parquet, shuffle, shard, endless"], "map_batches, split, batch, take", [2, 3]),
    recipe(["shards, shuffle"], "buckets, buffer"),
    recipe(["shards, shuffle"], "split, buckets, map_batches, buffer"),
    recipe(["parquet, shuffle", "items, filter"], "skip, buffer, batch", join="concat"),
    recipe(["parquet, filter", "items, shuffle"], "buffer, batch", join="zip"),
    recipe(["parquet, map_batches, shard"], "buffer, batch", [2]),
    recipe(["generator, filter"], "buffer, buckets"),
    recipe(["generator, repeat"], "batch"),
    recipe(["generator", "shards, shuffle"], "map_batches, split, batch"),
]


WIDE = [
    recipe([f"wide/{name}, {order}"], "map_batches, batch", ranks)
    for name in ("rows.jsonl", "rows.jsonl.gz", "rows.tar", "rows.parquet", "repeated.parquet")
    for order, ranks in (("shard", [1]), ("shuffle, shard", [2, 3]))
]


def random_recipe(rng):
    branches = []
    for kind in rng.sample(SOURCES, rng.choice([1, 1, 2, 3])):
        order = rng.choice([["shard"], ["shuffle", "shard"], ["shuffle", "shard"], ["shard", "shuffle"]])
        branches.append(
            ", ".join([kind, *order, *rng.sample(["filter", "repeat", "buffer"], rng.randrange(3))])
        )
    steps = rng.sample(["map_batches", "buffer"], rng.randrange(3))
    steps += rng.choice([[], ["split"], ["best_fit"], ["split", "buffer"], ["best_fit", "buffer"]])
    steps += rng.choice([[], ["batch"], ["buckets"]])
    return recipe(branches, ", ".join(steps), rng.sample([1, 2, 3], rng.choice([1, 1, 2, 3])))


def recorded(each, files, rng):
    """The states after some steps on each number of ranks, and what every rank then had left."""
    states = None
    for count in each["ranks"]:
        pipelines = [build(each, files, count, rank) for rank in range(count)]
        left = min(run(pipeline, states)[1] for pipeline in pipelines)
        steps = min(left, rng.choice([1, 4, left // 3, left // 2, left * 3 // 4]))
        states = [run(pipeline, states, steps)[2] for pipeline in pipelines]
    rests = [run(pipeline, state) for pipeline, state in zip(pipelines, states, strict=True)]
    return {
        "recipe": each,
        "states": states,
        "steps": [steps for _, steps, _ in rests],
        "in order": [digest(tokens) for tokens, _, _ in rests],
        "sorted": [digest(sorted(tokens)) for tokens, _, _ in rests],
        "together": digest(sorted(token for tokens, _, _ in rests for token in tokens)),
    }


def main(name):
    logging.disable()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(FOLDER / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        recipes = CHOSEN + [random_recipe(rng) for _ in range(60)] + WIDE
        cases = [recorded(each, Path(folder), rng) for each in recipes]
    (FOLDER / name).write_bytes(lzma.compress(json.dumps(cases).encode()))


if __name__ == "__main__":
    main(sys.argv[1])
