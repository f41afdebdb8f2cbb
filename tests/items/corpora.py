"""Small corpora in which every token says which row it is from, and ways to run pipelines over them."""

import gzip
import io
import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader as ds

KINDS = ("parquet", "jsonl", "gzip", "tar", "shards", "items")


def row(n):
    return {"n": n, "ids": [100 * n + k + 1 for k in range(n * 7 % 13)]}


def _parsed(sample):
    return json.loads(sample["json"])


def corpus(kind, folder, sizes, first=0):
    """Write a file for each size, and return a function that opens them."""
    edges = list(itertools.accumulate(sizes, initial=first))
    groups = [[row(n) for n in range(start, stop)] for start, stop in itertools.pairwise(edges)]
    if kind == "shards":
        return lambda: ds.from_shards(range(len(groups)), groups.__getitem__)
    if kind == "items":
        return lambda: ds.from_items([each for group in groups for each in group])
    folder.mkdir(exist_ok=True)
    suffix = {"gzip": "jsonl.gz"}.get(kind, kind)
    paths = [folder / f"{first}-{number:03}.{suffix}" for number in range(len(groups))]
    for path, rows in zip(paths, groups, strict=True):
        write(path, rows)
    if kind == "tar":
        return lambda: ds.read_tar(paths).map(_parsed)
    return lambda: (ds.read_parquet if kind == "parquet" else ds.read_jsonl)(paths)


def write(path, rows):
    lines = [json.dumps(each).encode() + b"\n" for each in rows]
    if path.suffix == ".parquet":
        schema = pa.schema({"n": pa.int64(), "ids": pa.list_(pa.int32())})
        pq.write_table(pa.Table.from_pylist(rows, schema), path, row_group_size=4)
    elif path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for each, line in zip(rows, lines, strict=True):
                member = tarfile.TarInfo(f"{each['n']}.json")
                member.size = len(line)
                archive.addfile(member, io.BytesIO(line))
    else:
        path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(b"".join(lines)))


def plain(value):
    """A batch in a form that `==` compares, types and all."""
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.tolist()
    return [plain(member) for member in value] if isinstance(value, list) else value


def run(dataset, state=None, steps=None, workers=0):
    """Some steps, and the state after them, which has been through JSON."""
    dataset.set_epoch(0)
    with dataset.iterator(num_workers=workers) as iterator:
        if state is not None:
            iterator.load_state_dict(state)
        rows = list(itertools.islice(iterator, steps))
        return rows, json.loads(json.dumps(iterator.state_dict()))


def tokens(rows):
    """All tokens of some rows or batches, sorted, without the padding."""

    def leaves(value):
        if isinstance(value, list | np.ndarray):
            for member in value:
                yield from leaves(member)
        elif value:
            yield int(value)

    return sorted(leaves([each["ids"] for each in rows]))
