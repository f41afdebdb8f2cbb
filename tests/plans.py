"""Random pipelines, and their outcomes in a form that can be compared."""

import itertools
import random

import numpy as np

from tests import serial
from tests.serial import Op

SEED = 7
"""The `config` seed under which the plans are known to be valid."""

_MOST_ROWS = 70
_SAMPLED = ("indexed", "slices", "sample")


def named(name, function):
    function.__name__ = name
    return function


def total(*values):
    return int(sum(np.sum(value) for value in values)) % 1009


def change_in_place(value):
    value += 3
    return value


class Grower:
    """Grows a plan an operator at a time. Those that the interpreter cannot run are drawn again.

    With `caches`, plans may hold caches, so their collators ignore the `BatchInfo`. Do not add `draws`.
    """

    def __init__(self, seed, kinds=None, shuffles=True, bad_rows=False, sources=None, caches=False):
        self.rng, self.shuffles, self.bad_rows = random.Random(seed), shuffles, bad_rows
        self.kinds = [kind for kind in kinds or OPERATORS if shuffles or kind != "shuffle"]
        self.caches = caches
        self.kinds += ["cache"] * 2 * caches
        self.sources = sources or ["indexed"] * 3 + ["slices", "generator", "generator_object", "iterable"]
        self.fresh = (f"c{number}" for number in itertools.count())

    def plan(self, steps=None):
        op = self.source()
        for _ in range(self.rng.randint(1, 6) if steps is None else steps):
            op = self.grown(op, self.kinds)
        return op

    def cached_plan(self):
        op = self.cache(self.plan())
        for _ in range(self.rng.randint(0, 2)):
            op = self.grown(op, self.kinds)
        return op

    def grown(self, op, kinds):
        for _ in range(20):
            try:
                candidate = getattr(self, self.rng.choice(kinds))(op)
                sizes = [len(self.rows(candidate, epoch)) for epoch in range(3)]
            except serial.Invalid:
                continue
            if max(sizes) <= _MOST_ROWS and (min(sizes) or self.rng.random() < 0.1):
                return candidate
        return op

    def rows(self, op, epoch=0):
        for mode in ("RETURN", "REPLACE") if self.bad_rows else ():
            try:
                list(serial.epoch_of(op, SEED, epoch, mode))
            except serial.BadRow:
                continue
        return list(serial.epoch_of(op, SEED, epoch, "SKIP"))

    def names(self, count):
        return list(itertools.islice(self.fresh, count))

    def some(self, op):
        names = serial.columns(op)
        return self.rng.sample(names, self.rng.randint(1, min(2, len(names))))

    def flag(self, chance=0.5):
        return self.rng.random() < chance

    def source(self):
        rng = self.rng
        kind, names, base = rng.choice(self.sources), self.names(rng.randint(1, 3)), rng.randrange(50)
        count = rng.choice([1, 2, 5, 7, 8, 12, 13, 40])
        bad = rng.sample(range(count), count // 4) if self.bad_rows and kind == "indexed" else []

        def make(index):
            value = (base + index) // (index not in bad)
            return (value, np.array([value, 7], np.int32), value / 2)[: len(names)]

        op = Op(kind, names=names, count=count, make=named(f"from {base}, bad {bad}", make))
        if kind == "indexed" and "batch_sampler" in self.kinds and self.flag(0.1):
            return Op("batch_sampler", op, batches=[rng.choices(range(count), k=2) for _ in range(4)])
        return self.grown(op, ["sample"]) if kind in _SAMPLED and self.flag() else op

    def batch_sampler(self, op):
        raise serial.Invalid  # only `source` makes one

    def sample(self, op):
        rng = self.rng
        if op.kind not in _SAMPLED and op.kind != "concat":
            raise serial.Invalid
        on_concat = any(member.kind == "concat" for member in op.walk())
        if on_concat and op.kind != "concat":
            raise serial.Invalid
        kinds = ["shard"] + ["random"] * self.shuffles + ["sequential", "subset", "user"] * (not on_concat)
        sampler = rng.choice(kinds)
        if sampler == "shard" and is_sharded(op):
            raise serial.Invalid
        shards = rng.randint(1, 4)
        details = {
            "shard": {"num_shards": shards, "shard_id": rng.randrange(shards)},
            "random": {},
            "sequential": {"start": rng.randint(1, 3)},
        }.get(sampler, {"indices": rng.choices(range(len(self.rows(op)) or 1), k=rng.randint(1, 9))})
        shuffle = sampler == "random" or (sampler in ("shard", "subset") and self.shuffles and self.flag())
        limit = rng.choice([None, None, 3, 10])
        return Op("sample", op, sampler=sampler, shuffle=shuffle, limit=limit, **details)

    def map(self, op):
        ins = self.some(op)
        choices = [
            (change_in_place, None, None),
            (change_in_place, ins[:1], self.names(1)),
            (total, ins, self.names(1)),
            (named("swap", lambda *values: values[::-1]), ins, None),
            (named("fork", lambda value: (value, total(value) % 5)), ins[:1], self.names(2)),
            (named("ragged", lambda value: np.arange(total(value) % 4 + 1)), ins[:1], None),
        ]
        if self.bad_rows:
            choices += [(named("fail", lambda value: value + 0 % (total(value) % 4)), ins[:1], None)] * 3
        function, ins, outs = self.rng.choice(choices)
        return Op("map", op, function=function, ins=ins, outs=outs)

    def builtin(self, op):
        return Op("builtin", op, name=self.some(op)[0], dtype=self.rng.choice(["int32", "float32"]))

    def filter(self, op):
        modulus = self.rng.randint(2, 4)
        function = named(f"mod {modulus}", lambda *values: total(*values) % modulus != 0)
        return Op("filter", op, function=function, ins=self.some(op) if self.flag() else None)

    def project(self, op):
        return Op("project", op, names=self.some(op))

    def rename(self, op):
        old = self.some(op)
        return Op("rename", op, old=old, new=old[::-1] if len(old) > 1 else self.names(1))

    def take(self, op):
        return Op("take", op, count=self.rng.choice([1, 3, 6, 35]))

    def skip(self, op):
        return Op("skip", op, count=self.rng.choice([0, 1, 2, 5]))

    def repeat(self, op):
        return Op("repeat", op, count=self.rng.randint(1, 3))

    def endless(self, op):
        if not self.rows(op):
            raise serial.Invalid
        between = self.rng.choice([self.builtin, self.skip, self.batch, self.shuffle, self.project])
        return self.take(between(Op("repeat", op, count=None)))

    def shuffle(self, op):
        return Op("shuffle", op, size=self.rng.choice([2, 4, 100]))

    def batch(self, op, kind="batch", **details):
        varying = named("varying", lambda info: (info.get_batch_num() + info.get_epoch_num()) % 3 + 1)
        return Op(kind, op, size=self.rng.choice([1, 2, 3, 4, varying]), drop=self.flag(0.3), **details)

    def padded_batch(self, op):
        return self.batch(op, "padded_batch", fill=self.rng.choice([0, 9]))

    def per_batch_map(self, op):
        caches = self.caches

        def summary(first, info):
            numbers = [0, 0] if caches else [info.get_epoch_num(), info.get_batch_num()]
            return np.array(list(map(total, first))), np.array(numbers)

        def backwards(first, info):
            return (first[::-1],)

        function, outs = self.rng.choice([(summary, self.names(2)), (backwards, None)])
        if function is backwards:
            self.rows(Op("batch", op, size=_MOST_ROWS, drop=False))  # the rows must be stackable
        return self.batch(op, "per_batch_map", function=function, ins=self.some(op)[:1], outs=outs)

    def collate_fn(self, op):
        caches = self.caches

        def totals(samples, info):
            return np.array([total(*sample) + (0 if caches else info.get_batch_num()) for sample in samples])

        return self.batch(op, "collate_fn", function=totals, ins=None, outs=self.names(1))

    def bucket(self, op):
        function = named("length", lambda value: total(value) % 6)
        sizes = self.rng.choices([1, 2, 3], k=3)
        details = {"boundaries": [2, 4], "sizes": sizes, "drop": self.flag(0.3), "fill": 0}
        return Op("bucket", op, name=self.some(op)[0], function=function, **details)

    def by_size(self, op):
        return Op("by_size", op, function=named("size", lambda *values: total(*values) % 7), fill=0)

    def map_batches(self, op):
        names = self.names(2)

        def spread(batch):
            totals = [total(*row) for row in zip(*batch.values(), strict=True)]
            kept = [value for value in totals for _ in range(value % 3)]
            return {
                names[0]: np.array(kept, np.int64),
                names[1]: [np.arange(value % 3 + 1) for value in kept],
            }

        return Op("map_batches", op, function=spread, names=names, size=self.rng.choice([1, 3, 4]))

    def shuffle_all(self, op):
        source = op
        while serial.is_filtered(source) and source.kind not in ("concat", "cache"):
            source = source.inputs[0]
        if not serial.is_indexed(source, serial.Run(SEED, 0)):
            raise serial.Invalid
        return Op("shuffle_all", op)

    def shard(self, op):
        # Whether a padded shard is indexed under an error mode takes more than the interpreter knows.
        even = self.rng.choice(["drop", None] + ["pad"] * (not self.bad_rows and not self.caches))
        if is_sharded(op):
            raise serial.Invalid
        count = self.rng.randint(1, 3)
        return Op("shard", op, num_shards=count, shard_id=self.rng.randrange(count), even=even)

    def cache(self, op):
        return Op("cache", op, size=self.rng.choice([0, 0, 0, 2**-9]))  # the small one holds a few rows

    def other(self, op):
        """A second input, which often reads from the first."""
        return self.grown(op, self.kinds) if self.flag(0.4) else self.plan(self.rng.randint(0, 1))

    def zip(self, op):
        others = [self.other(op) for _ in range(self.rng.choice([1, 1, 2]))]
        renamed = (
            Op("rename", other, old=(old := serial.columns(other)), new=self.names(len(old)))
            for other in others
        )
        return Op("zip", op, *renamed)

    def concat(self, op):
        if self.flag(0.3):
            joined = Op(
                "concat",
                op,
                self.rng.choice([op, self.take(op), self.filter(op)][: 2 + ("filter" in self.kinds)]),
            )
        else:
            name = self.names(1)
            parts = (op, *(self.other(op) for _ in range(self.rng.choice([1, 1, 2]))))
            joined = Op(
                "concat", *(Op("map", p, function=total, ins=serial.columns(p), outs=name) for p in parts)
            )
        return self.sample(joined) if "sample" in self.kinds and self.flag(0.3) else joined

    def split(self, op):
        count = len(self.rows(op))
        if count < 2 or is_sharded(op) or self.bad_rows:
            raise serial.Invalid
        first = self.rng.randrange(1, count)
        randomize = self.shuffles and self.flag()
        return Op("split", op, sizes=[first, count - first], part=self.rng.randrange(2), randomize=randomize)

    def flat_map(self, op):
        if self.bad_rows or len(self.rows(op)) > 8:
            raise serial.Invalid
        function = named("spread", lambda *row: list(range(total(*row), total(*row) + total(*row) % 3 + 1)))
        return Op("flat_map", op, function=function, names=self.names(1))


MINDSPORES_OPERATORS = [
    *("map", "map", "builtin", "filter", "project", "rename", "take", "skip", "repeat", "endless", "shuffle"),
    *("batch", "padded_batch", "per_batch_map", "collate_fn", "bucket", "batch_sampler"),
    *("zip", "concat", "sample", "split", "flat_map"),
]
OPERATORS = [*MINDSPORES_OPERATORS, "map_batches", "by_size", "shuffle_all", "shard"]


def is_sharded(op):
    return any(getattr(member, "sampler", "") == "shard" or member.kind == "shard" for member in op.walk())


def plain(row):
    """A row in a form that compares names, order, types, shapes and values."""
    return [(name, str(value.dtype), value.shape, value.tolist()) for name, value in row.items()]


def outcome(epochs, failure):
    """The rows of each of `epochs`, up to and including a `failure`."""
    found = []
    for rows in epochs:
        found.append([])
        try:
            for row in rows:
                found[-1].append(plain(row))
        except failure:
            return [*found, "failed"]
    return found
