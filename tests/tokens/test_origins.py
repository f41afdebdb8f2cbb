import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader as ds
from loader._formats.text import line_runs


def ids(file, row):
    """Every token says which row of which file it is from."""
    return [1000 * (file + 1) + row] * (1 + row % 5)


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setattr(line_runs, "BLOCK_BYTES", 100)
    paths = [str(tmp_path / name) for name in ("a.parquet", "k=1/b.jsonl", "c.npy", "d.npy")]
    pq.write_table(pa.table({"ids": [ids(0, row) for row in range(20)]}), paths[0], row_group_size=6)
    (tmp_path / "k=1").mkdir()
    with open(paths[1], "w") as file:
        file.writelines(json.dumps({"ids": ids(1, row)}) + "\n\n" for row in range(20))
    for number in (2, 3):
        np.save(paths[number], np.array([[ids(number, row)[0]] * 3 for row in range(20)]))
    readers = [ds.read_parquet(paths[0]), ds.read_jsonl(tmp_path), *map(ds.read_tokens, paths[2:])]
    return [*readers, ds.from_items([{"ids": ids(4, row)} for row in range(20)])], [*paths, None]


def packed(data, method="split"):
    return data.pack(7, "ids", method=method).batch(2)


PIPELINES = {
    "parquet": lambda a, *_: packed(a.shuffle(seed=0)),
    "lines": lambda _, b, *__: b.shuffle(seed=0).project("ids").padded_batch(3),
    "single rows": lambda a, *_: a.filter(lambda row: row["ids"][0] % 2),
    "indexed": lambda a, b, c, d, e: c.shuffle(seed=0).batch(3),
    "concat": lambda a, b, c, d, e: (c + d + e).shuffle(seed=0).padded_batch(3),
    "packed concat": lambda a, b, c, d, e: packed((c + d).shuffle(seed=0), "best_fit"),
    "mixed corpora": lambda a, b, *_: packed(ds.mix([a, b.project("ids")], [1, 2])).for_causal_lm(),
    "mix of all": lambda *parts: packed(ds.mix([part.shuffle(seed=0) for part in parts], [1] * 5)),
    "map_batches": lambda a, *_: packed(a.map_batches(dict, 4)),
    "zip": lambda a, b, c, *_: a.zip(c.rename("ids", "other")).filter(bool).padded_batch(2),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", PIPELINES)
def test_origins_are_the_rows_in_the_last_batch(name, workers, sources):
    readers, paths = sources
    with PIPELINES[name](*readers).iterator(2, num_workers=workers) as batches:
        assert batches.origins() == []
        for batch in itertools.chain(batches, batches):
            columns = [np.ravel(batch[key]) for key in ("ids", "input_ids", "other") if key in batch]
            tokens = dict.fromkeys(token for token in np.concatenate(columns).tolist() if token)
            wanted = [(paths[token // 1000 - 1], token % 1000) for token in tokens]
            assert (
                sorted(batches.origins()) == sorted(wanted) if name == "zip" else batches.origins() == wanted
            )


@pytest.mark.parametrize("name", ["parquet", "concat"])
def test_origins_after_a_resume(name, sources):
    data = PIPELINES[name](*sources[0])
    with data.iterator(num_workers=0) as batches:
        next(batches)
        state = batches.state_dict()
        next(batches), next(batches)
        wanted = batches.origins()
        batches.load_state_dict(state)
        assert batches.origins() == []
        next(batches), next(batches)
        assert batches.origins() == wanted


def test_origins_of_other_sources(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.txt", "b.txt")]
    for path in paths:
        with open(path, "w") as file:
            file.write("x\ny\n")
    for data, wanted in [
        (ds.TextFileDataset(paths, shuffle=False), [(paths[0], 0), (paths[0], 1), (paths[1], 0)]),
        (ds.from_shards(paths, lambda _: range(2)), [(paths[0], 0), (paths[0], 1), (paths[1], 0)]),
        (ds.from_items(lambda: iter("abcd")), [(None, 0), (None, 1), (None, 2)]),
    ]:
        with data.batch(3).iterator(num_workers=0) as batches:
            next(batches)
            assert batches.origins() == wanted
