"""A state in a pipeline that has changed: the change is named, or each source goes on where it was."""

import collections
import functools
import json
import random

import pytest

import loader as ds
from tests.items.corpora import KINDS, corpus, plain, row, run, tokens, write

pytestmark = pytest.mark.usefixtures("small_buffers")


def go_on(dataset, state, steps=None):
    """Like `run`, with `strict=False`. It also returns the changes."""
    with dataset.iterator(num_workers=0) as iterator:
        changes = iterator.load_state_dict(state, strict=False)
        rows = [each for _, each in zip(range(steps or 10**6), iterator, strict=False)]
        return rows, json.loads(json.dumps(iterator.state_dict())), changes


def is_kept(each):
    return each["n"] % 5 != 1


def build(sources, weights, *, filters=False, middle=None, length=None, size=3, shard=(1, 0)):
    parts = {name: sources[name]().shuffle(seed=1).shard(*shard, even=None) for name in weights}
    parts = {name: part.filter(is_kept) if filters else part for name, part in parts.items()}
    data = ds.mix(parts, weights, stop="last")
    if middle == "map_batches":
        data = data.map_batches(lambda rows: {key: column[::-1] for key, column in rows.items()}, 5)
    elif middle == "buffer":
        data = data.shuffle(6)
    if middle == "buckets":
        return data.batch_by_size(24, lambda each: len(each["ids"]))
    return (data.pack(length, "ids") if length else data).batch(size)


CHANGES = {
    "weights": {"weights": {"a": 1, "b": 5}},
    "order": {"weights": {"b": 1, "a": 3}},
    "added": {"weights": {"c": 2, "a": 3, "b": 1}},
    "removed": {"weights": {"b": 1}},
    "filter": {"filters": True},
    "size": {"size": 2},
    "length": {"length": 5},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("seed", range(8))
def test_no_row_is_lost_and_only_those_in_hand_come_again(seed, change, tmp_path):
    rng = random.Random(seed)
    sources = {
        name: corpus(rng.choice(KINDS), tmp_path, [14, 9, 17], 100 * n) for n, name in enumerate("abc")
    }
    middle = [None, "map_batches", "buffer", "buckets"][seed % 4]
    before = {"weights": {"a": 3, "b": 1}, "middle": middle, "length": rng.choice([None, 8])}
    after, ranks = before | CHANGES[change], rng.choice([1, 2])
    new_ranks = rng.choice([ranks, ranks, 1, 3])
    old = [
        run(build(sources, **before, shard=(ranks, rank)), steps=rng.randrange(1, 6)) for rank in range(ranks)
    ]
    found = [each for rows, _ in old for each in rows]
    for rank in range(new_ranks):
        data = build(sources, **after, shard=(new_ranks, rank))
        rows, between, _ = go_on(data, [state for _, state in old], 1)
        found += rows + (run(data, between)[0] if rows else [])
    seen = collections.Counter(tokens(found))
    assert seen.keys() >= set(tokens(run(build(sources, **after))[0]))
    again = {(token - 1) // 100 for token, count in seen.items() if count > 1}
    if change in ("weights", "added", "size"):
        assert not again
    elif middle is None or change == "length":
        assert len(again) <= ranks  # the rows that `pack` had cut


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "gzip"])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("shuffled", [False, True])
def test_files_are_added_and_removed(kind, ranks, shuffled, tmp_path):
    corpus(kind, tmp_path, [10] * 8)
    paths = sorted(tmp_path.iterdir())
    paths[3].rename(hidden := tmp_path / "_later")

    def data(rank):
        rows = (ds.read_parquet if kind == "parquet" else ds.read_jsonl)(tmp_path / "0-*")
        return (rows.shuffle(seed=0) if shuffled else rows).shard(ranks, rank, even=None)

    old = [run(data(rank), steps=12) for rank in range(ranks)]
    hidden.rename(paths[3])
    paths[5].unlink()
    with pytest.raises(
        ValueError, match=f"Added: .*{paths[3].name}. Removed: the file after .*{paths[4].name}"
    ):
        run(data(0), old[0][1])
    early = [each["n"] for rows, _ in old for each in rows]
    late = [each["n"] for rank in range(ranks) for each in go_on(data(rank), old[rank][1])[0]]
    assert sorted(late) == sorted(set(range(80)) - set(range(50, 60)) - set(early))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("cure", ["skip", "repair"])
def test_a_run_goes_on_past_the_line_that_stopped_it(shuffled, cure, tmp_path):
    corpus("jsonl", tmp_path, [10] * 12)
    path = sorted(tmp_path.iterdir())[7]
    path.write_text(path.read_text().replace('{"n": 75', '{"n" 75'))

    def data():
        rows = ds.read_jsonl(tmp_path)
        return (rows.shuffle(seed=3) if shuffled else rows).map(dict).batch(2)

    batches, seen = data().iterator(num_workers=0), []
    with pytest.raises(ds.DatasetError, match="line 6"):
        for batch in batches:
            seen += batch["n"].tolist()
    if cure == "skip":
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
        rest = run(data(), batches.state_dict())[0]
    else:
        state = batches.state_dict()
        write(path, map(row, range(70, 80)))
        rest, _, changes = go_on(data(), state)
        assert changes == [f"Changed: {path}."]
    seen += [n for batch in rest for n in batch["n"].tolist()]
    assert sorted(seen) == [n for n in range(120) if n != 75 or cure == "repair"]


@pytest.mark.parametrize("kind", ["items", "parquet"])
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize(("before", "after"), [("RETURN", "SKIP"), ("SKIP", "RETURN"), ("RETURN", "REPLACE")])
def test_another_error_mode_changes_no_row(kind, packs, before, after, tmp_path):
    source = corpus(kind, tmp_path, [14, 9])

    def data(mode):
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
        rows = source().shuffle(seed=1).map(dict).repeat()
        return (rows.pack(8, "ids") if packs else rows).batch(4).take(12)

    whole, _ = run(data(before))
    for steps in (1, 7):
        assert plain(run(data(after), run(data(before), steps=steps)[1])[0]) == plain(whole[steps:])


@pytest.mark.parametrize("kind", ["items", "jsonl"])
@pytest.mark.parametrize("steps", [4, 10, None])
def test_a_longer_last_take_goes_on_also_after_the_end(kind, steps, tmp_path):
    source = corpus(kind, tmp_path, [14, 9])

    def data(count):
        return source().shuffle(seed=1).repeat().batch(4).take(count)

    first, state = run(data(10), steps=steps)
    assert plain(first + run(data(25), state)[0]) == plain(run(data(25))[0])


@pytest.mark.parametrize("options", [{"size": 3}, {"filters": True}, {"size": 7, "filters": True}])
def test_an_indexed_pipeline_goes_on_at_its_next_row(options):
    def data(size=4, filters=False):
        rows = ds.from_items(list(map(row, range(50)))).shuffle(seed=1)
        return (rows.filter(is_kept) if filters else rows).batch(size)

    order = [n for batch in run(data())[0] for n in batch["n"].tolist()]
    rest, _, _ = go_on(data(**options), run(data(), steps=5)[1])
    expected = [n for n in order[20:] if n % 5 != 1 or "filters" not in options]
    assert [n for batch in rest for n in batch["n"].tolist()] == expected


def test_a_single_source_becomes_a_part_of_a_mix(tmp_path):
    old, new = corpus("jsonl", tmp_path, [20, 20]), corpus("parquet", tmp_path, [10], first=100)
    first, state = run(old().shuffle(seed=0).batch(3), steps=4)
    rest, _, _ = go_on(ds.mix([new(), old().shuffle(seed=0)], [1, 1], stop="last").batch(3), state)
    assert sorted(n for batch in first + rest for n in batch["n"].tolist()) == [*range(40), *range(100, 110)]


class Tokenizer:
    def __init__(self, words):
        self.words = words

    def get_vocab(self):
        return {word: number for number, word in enumerate(self.words)}


def encode(n, length):
    return {"ids": [n + 1] * length}


def pipeline(rows=40, length=3, words="ab", size=2, count=9, packed=8):
    tokenizer = Tokenizer(words)
    data = ds.from_items(range(rows)).map(lambda n: n * len(tokenizer.words))
    return data.map(functools.partial(encode, length=length)).pack(packed, "ids").batch(size).take(count)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rows": 41}, r"source\(from_items\) had the length \[40\], and has \[41\]"),
        ({"length": 4}, r"map\(encode\) had the arguments \['length=3'\], and has \['length=4'\]"),
        ({"words": "ba"}, r"had the arguments \['a tokenizer of 2 tokens"),
        ({"size": 3}, r"batch\(2\) became batch\(3\)"),
        ({"count": 5}, r"take\(9\) became take\(5\)"),
        ({"packed": 4}, r"pack\(8, .* became pack\(4, "),
    ],
)
def test_a_change_is_named(change, named):
    _, state = run(pipeline(), steps=2)
    with pytest.raises(ValueError, match=f"{named}.*strict=False"):
        run(pipeline(**change), state)


def test_another_length_of_an_indexed_source_cannot_go_on_in_mid_epoch():
    with pytest.raises(ValueError, match="even with strict=False"):
        go_on(pipeline(rows=41), run(pipeline(), steps=2)[1])
