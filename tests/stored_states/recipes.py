"""Pipelines that are described by plain data, in which every token says which row it is from."""

import itertools
import json
import zlib
from pathlib import Path

import numpy as np

import loader as ds

FOLDER = Path(__file__).parent
SEED = 7
SOURCES = ("parquet", "jsonl", "gzip", "tar", "shards", "long shards", "items")


def row(n):
    return {"n": n, "ids": [100 * n + k + 1 for k in range(n * 7 % 13)]}


def _rows_between(edges):
    return map(row, range(*edges))


def _generate():
    return _rows_between((0, 300))


def _parsed(sample):
    return json.loads(sample["json"])


def _is_kept(each):
    return each["n"] % 5 != 1


def _failing(each):
    if each["n"] % 17 < 2:
        raise ValueError(each["n"])
    return each


def _reversed(rows):
    return {key: column[::-1] for key, column in rows.items()}


def _of_pair(pair):
    return {"n": pair["n"], "ids": pair["ids"] + pair["other"]}


def source(kind, files):
    """The corpora of many blocks have more than one shuffle window, and the wide ones several parts."""
    match kind:
        case "parquet":
            return ds.read_parquet(files / "rows.parquet")
        case "jsonl":
            return ds.read_jsonl(files / "*.jsonl")
        case "gzip":
            return ds.read_jsonl(files / "*.jsonl.gz")
        case "tar":
            return ds.read_tar(files / "*.tar").map(_parsed)
        case "shards":
            return ds.from_shards(list(itertools.pairwise(range(1000, 1602, 2))), _rows_between)
        case "long shards":
            return ds.from_shards([(2000, 2600), (2600, 2900)], _rows_between)
        case "wide/rows.jsonl" | "wide/rows.jsonl.gz":
            return ds.read_jsonl(files / kind)
        case "wide/rows.parquet" | "wide/repeated.parquet":
            return ds.read_parquet(files / kind)
        case "wide/rows.tar":
            return ds.read_tar(files / kind).map(_parsed)
        case "items":
            return ds.from_items(list(_rows_between((3000, 3401))))
    return ds.from_items(_generate)


def build(recipe, files, ranks, rank):
    ds.config.set_seed(SEED)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[recipe["mode"]])
    operators = {
        "shard": lambda data: data.shard(ranks, rank, even=None),
        "padded shard": lambda data: data.shard(ranks, rank),
        "shuffle": lambda data: data.shuffle(),
        "filter": lambda data: data.filter(_is_kept),
        "fail": lambda data: data.map(_failing),
        "repeat": lambda data: data.repeat(2),
        "endless": lambda data: data.repeat(),
        "take": lambda data: data.take(150),
        "skip": lambda data: data.skip(3),
        "buffer": lambda data: data.shuffle(9),
        "map_batches": lambda data: data.map_batches(_reversed, 5),
        "split": lambda data: data.pack(8, "ids"),
        "best_fit": lambda data: data.pack(8, "ids", method="best_fit"),
        "batch": lambda data: data.batch(3),
        "buckets": lambda data: data.batch_by_size(24, lambda each: len(each["ids"])),
    }

    def applied(data, steps):
        for step in steps:
            data = operators[step](data)
        return data

    first, *others = parts = [applied(source(kind, files), steps) for kind, *steps in recipe["branches"]]
    if recipe["join"] == "concat":
        first = first.concat(others)
    elif recipe["join"] == "zip":
        first = first.zip(others[0].project("ids").rename("ids", "other")).map(_of_pair)
    elif others:
        first = ds.mix(parts, [3, 1, 2][: len(parts)], stop="last")
    return applied(first, recipe["steps"])


def run(dataset, state=None, steps=None):
    """The tokens of some steps in their order, the number of steps, and the state after them."""
    with dataset.iterator(num_workers=0) as iterator:
        if state is not None:
            iterator.load_state_dict(state)
        rows = [each["ids"] for each in itertools.islice(iterator, steps)]
        return list(_leaves(rows)), len(rows), json.loads(json.dumps(iterator.state_dict()))


def digest(tokens):
    return [len(tokens), zlib.crc32(np.array(tokens, "<i8").tobytes())]


def _leaves(value):
    if isinstance(value, list | np.ndarray):
        for member in value:
            yield from _leaves(member)
    elif value:
        yield int(value)
