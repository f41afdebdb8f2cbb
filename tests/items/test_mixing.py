"""Mixes by name, by tokens and on a schedule, and what `counts()` says of them."""

import itertools

import numpy as np
import pytest

import loader as ds
from loader.testing import check_resume
from tests.items.corpora import run


def documents(name, length, count=50):
    return ds.from_items([{"from": name, "ids": [1] * (length + n % 3)} for n in range(count)])


def parts(shard=(1, 0)):
    return {name: documents(name, n).shard(*shard).repeat() for name, n in (("short", 4), ("long", 40))}


def tokens_of(rows, name):
    return sum(len(each["ids"]) for each in rows if each["from"] == name)


def test_weights_count_tokens_over_any_stretch():
    rows, _ = run(ds.mix(parts(), {"long": 3, "short": 1}, by="ids"), steps=600)
    for start in range(0, 500, 50):
        stretch = rows[start : start + 100]
        assert abs(tokens_of(stretch, "long") - 3 * tokens_of(stretch, "short")) < 60


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_schedule_counts_the_rows_of_the_whole_job(ranks):
    data = ds.mix(parts((ranks, 0)), [1, 0], schedule={20: [1, 1], 60: {"short": 0, "long": 1}})
    names = [each["from"] for each in run(data, steps=100 // ranks)[0]]
    assert names == ["short"] * (20 // ranks) + ["short", "long"] * (20 // ranks) + ["long"] * (40 // ranks)


def test_a_schedule_by_tokens_resumes_at_every_step():
    def build():
        return ds.mix(parts(), [1, 1], by="ids", schedule={100: [1, 9]}).pack(16, "ids").batch(2)

    ds.config.set_debug_mode(True)
    assert check_resume(build, max_steps=12) == 12


@pytest.mark.parametrize("stop", ["first", "last"])
def test_a_finite_mix_by_tokens_ends(stop):
    data = ds.mix([documents("short", 4), documents("long", 40)], [1, 1], by="ids", stop=stop)
    rows, _ = run(data)
    assert tokens_of(rows, "short") == 249 and len(rows) == len(data) == (100 if stop == "last" else 57)


def test_counts_are_those_delivered_and_survive_a_resume():
    def build():
        return ds.mix(parts(), [3, 1]).pack(41, "ids").batch(2).iterator(num_workers=0)

    batches = build()
    delivered = sum(batch["ids"].size for batch in itertools.islice(batches, 15))
    short, long = batches.counts()["short"], batches.counts()["long"]
    assert abs(short.rows - 3 * long.rows) <= 3 and (short.passes, long.passes) == (1, 0)
    assert 0 <= short.tokens + long.tokens - delivered < 42 and long.tokens > 2 * short.tokens
    resumed = build()
    resumed.load_state_dict(batches.state_dict())
    assert resumed.counts() == batches.counts()


def test_counts_without_a_mix_add_up_over_epochs():
    batches = ds.from_items(np.arange(10)).batch(4).iterator(num_workers=0)
    list(batches), next(batches)
    assert batches.counts() == {0: (14, 0, 1)}


def test_arguments_that_do_not_fit():
    with pytest.raises(ValueError, match=r"each of \['short', 'long'\]"):
        ds.mix(parts(), {"short": 1, "lnog": 1})
    with pytest.raises(ValueError, match="schedule"):
        ds.mix(parts(), [1, 1], schedule={0: [1, 2]})
    with pytest.raises(ds.DatasetError, match="Tokenize before the mix"):
        run(ds.mix(parts(), [1, 1], by="tokens"), steps=1)


def test_two_phases_over_one_endless_source_are_refused():
    both = parts()
    with pytest.raises(ValueError, match="schedule"):
        ds.mix(both, [4, 1]).take(90) + ds.mix(both, [1, 4]).take(10)
    assert len(both["long"].take(9) + both["long"].skip(9).take(1)) == 10
