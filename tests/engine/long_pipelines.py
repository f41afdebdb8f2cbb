"""Pipelines around the size from which orders are computed, each with a step to stop at."""

import numpy as np

import loader as ds
from tests.small import count

LARGEST_TABLE = 2**24
LONG = LARGEST_TABLE + 5


def shard(num_shards=4, shard_id=1):
    return count(LONG, num_shards=num_shards, shard_id=shard_id).batch(4)


def buffered(n):
    return count(n, shuffle=False).shuffle(1000)


def weighted(replacement):
    n = 2**21 + 5
    return count(n, sampler=ds.WeightedRandomSampler(np.arange(n) % 7, replacement=replacement))


# These have the same seeded order under both versions of the state.
UNCHANGED = {
    "largest table": (lambda: count(LARGEST_TABLE).batch(4), 1000),
    "few draws": (lambda: count(10**9, sampler=ds.RandomSampler(True, 100)).batch(4), 3),
    "buffer": (lambda: buffered(LONG).batch(4), LONG // 4 - 252),
    "endless buffer": (lambda: count(50).repeat().shuffle(300).batch(4), 10_000),
    "weighted": (lambda: weighted(True).batch(4), 2**18 - 2),
    "weighted without replacement": (lambda: weighted(False).batch(4), 2**18 - 2),
    "split": (lambda: count(LONG, shuffle=False).split([0.9, 0.1])[1].batch(4), 7),
    "split of a shuffled source": (lambda: count(LONG).split([0.9, 0.1], False)[1].batch(4), 7),
    "split of a buffer": (lambda: buffered(LONG).split([0.001, 0.999])[1].batch(4), 7),
}

CHANGED = {
    "shard": (shard, LONG // 16 - 3),
    "draws": (lambda: count(LONG, sampler=ds.RandomSampler(True)).batch(4), 10**6),
    "repeat": (lambda: count(LONG).repeat(2).batch(4), LONG // 4 + 9),
    "far into a buffer": (lambda: buffered(10**9).batch(4), 2**25 + 5000),
}
