"""Random pipelines over corpora: no token is lost or repeated, wherever they stop and whoever goes on."""

import logging
import os
import random

import pytest

import loader as ds
from tests.items.corpora import KINDS, corpus, plain, row, run, tokens

pytestmark = pytest.mark.usefixtures("small_buffers")

SEEDS = range(int(os.environ.get("BATCHLOADER_TEST_SEEDS", "60")))


def is_kept(each):
    return each["n"] % 5 != 1


def with_noise(each):
    return {**each, "noise": random.random()}


def reversed_rows(rows):
    return {key: column[::-1] for key, column in rows.items()}


class Recipe:
    """A random pipeline that can be built for any rank, with the tokens that all ranks should give."""

    def __init__(self, seed, folder):
        rng = random.Random(seed)
        self.branches, self.tokens = [], []
        for number in range(rng.choice([1, 1, 2, 3])):
            sizes = [rng.choice([1, 2, 5, 9, 14]) for _ in range(rng.choice([1, 2, 5]))]
            source = corpus(rng.choice(KINDS), folder, sizes, first=100 * number)
            order = rng.choice([["shard"], ["shuffle", "shard"], ["shuffle", "shard"], ["shard", "shuffle"]])
            steps = order + rng.sample(["map", "filter", "repeat", "buffer"], rng.randrange(3))
            rows = map(row, range(100 * number, 100 * number + sum(sizes)))
            self.tokens += tokens([*filter(is_kept if "filter" in steps else None, rows)]) * (
                1 + ("repeat" in steps)
            )
            self.branches.append((source, steps, rng.choice([1, 2, 0.3])))
        self.steps = rng.sample(["map_batches", "buffer"], rng.randrange(3))
        self.steps += rng.choice([[], ["split"], ["best_fit"], ["split", "buffer"], ["best_fit", "buffer"]])
        self.steps += rng.choice([[], ["batch"], ["buckets"]])
        self.tokens.sort()

    def build(self, ranks=1, rank=0):
        operators = {
            "shard": lambda data: data.shard(ranks, rank, even=None),
            "shuffle": lambda data: data.shuffle(),
            "map": lambda data: data.map(with_noise),
            "filter": lambda data: data.filter(is_kept),
            "repeat": lambda data: data.repeat(2),
            "buffer": lambda data: data.shuffle(4),
            "map_batches": lambda data: data.map_batches(reversed_rows, 5),
            "split": lambda data: data.pack(8, "ids"),
            "best_fit": lambda data: data.pack(8, "ids", method="best_fit"),
            "batch": lambda data: data.batch(3),
            "buckets": lambda data: data.batch_by_size(24, lambda each: len(each["ids"])),
        }

        def applied(data, steps):
            for step in steps:
                data = operators[step](data)
            return data

        parts = [applied(source(), steps) for source, steps, _ in self.branches]
        weights = [weight for _, _, weight in self.branches]
        return applied(parts[0] if len(parts) == 1 else ds.mix(parts, weights, stop="last"), self.steps)


@pytest.fixture(params=SEEDS)
def recipe(request, tmp_path, caplog):
    caplog.set_level(logging.ERROR, "loader")
    ds.config.set_seed(request.param)
    return Recipe(request.param, tmp_path)


def test_a_resume_gives_the_rest_also_after_another_resume(recipe):
    whole, _ = run(recipe.build())
    assert tokens(whole) == recipe.tokens
    rng, done, state = random.Random(len(whole)), 0, None
    while done < len(whole):
        rows, state = run(recipe.build(), state, min(rng.choice([1, 1, 2, 7, 20]), len(whole) - done))
        assert plain(rows) == plain(whole[done : done + len(rows)]) != []
        done += len(rows)
    assert run(recipe.build(), state)[0] == []


def test_other_ranks_finish_with_each_token_once(recipe):
    rng, delivered, states = random.Random(len(recipe.tokens)), [], None
    for ranks in [*rng.sample([1, 2, 3, 4], 3)]:
        steps = rng.choice([0, 1, 3, 8])
        results = [run(recipe.build(ranks, rank), states, steps + rng.randrange(2)) for rank in range(ranks)]
        delivered += [each for rows, _ in results for each in rows]
        states = [state for _, state in results]
        if all(state["epoch"] for state in states):
            break
    else:
        delivered += [each for rank in range(5) for each in run(recipe.build(5, rank), states)[0]]
    assert tokens(delivered) == recipe.tokens


@pytest.mark.parametrize("seed", range(8))
def test_workers_change_nothing(seed, tmp_path):
    ds.config.set_seed(seed)
    recipe = Recipe(seed, tmp_path)
    whole, _ = run(recipe.build())
    first, state = run(recipe.build(), steps=len(whole) // 2, workers=3)
    assert plain(first + run(recipe.build(), state, workers=1)[0]) == plain(whole)
