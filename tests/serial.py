"""A naive interpreter of pipelines: one generator per operator, and no code of the library.

It is the specification that the engine is held to. It spells out the recipe for seeded orders too, since
stored states mean nothing if that changes.
"""

import hashlib
import itertools
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

BAD = object()
"""A row whose source or map raised. It keeps its place until something needs to know the good rows."""


class BadRow(Exception):
    """A bad row was neither skipped nor replaced."""


class Invalid(Exception):
    """The pipeline cannot work, whatever the error mode."""


class Op:
    """An operator's name, its inputs, and its arguments as attributes."""

    def __init__(self, kind, *inputs, **arguments):
        self.kind, self.inputs, self.arguments = kind, inputs, arguments
        vars(self).update(arguments)

    def __repr__(self):
        shown = (f"{name}={getattr(value, '__name__', value)}" for name, value in self.arguments.items())
        first = f"{self.inputs[0]}\n." if self.inputs else ""
        return f"{first}{self.kind}({', '.join([*map(repr, self.inputs[1:]), *shown])})"

    def walk(self):
        return [*(op for below in self.inputs for op in below.walk()), self]


@dataclass(frozen=True)
class Run:
    seed: int
    epoch: int
    mode: str = "RETURN"
    order: tuple = field(default=())


def epoch_of(op, seed, epoch, mode="RETURN"):
    """Yield the rows of an epoch, as dicts in the order of the columns."""
    run = Run(seed, epoch, mode, (seed, epoch))
    return settled(rows(op, run), run)


def columns(op):
    if not op.inputs or op.kind in ("project", "flat_map", "map_batches"):
        return list(op.names)
    names = columns(op.inputs[0])
    if op.kind == "zip":
        return [name for below in op.inputs for name in columns(below)]
    if op.kind == "rename":
        return [op.new[op.old.index(name)] if name in op.old else name for name in names]
    if op.kind in ("map", "per_batch_map", "collate_fn"):
        ins = inputs_of(op)
        outs = op.outs or ins
        if len(ins) == len(outs):
            return [outs[ins.index(name)] if name in ins else name for name in names]
        return [*outs, *(name for name in names if name not in ins)]
    return names


def inputs_of(op):
    names = columns(op.inputs[0])
    return op.ins or (names[:1] if op.kind == "map" else names)


def rows(op, run):
    return OPERATORS[op.kind](op, run)


def below(op, run, number=0):
    """The input of an operator that goes by position. Which rows a filter lets through must be known."""
    source = op.inputs[number]
    counts = {"SKIP": (*GROUPS, "take", "skip", "repeat"), "REPLACE": GROUPS}.get(run.mode, ())
    if is_filtered(source) or op.kind in counts or op.kind in ("bucket", "by_size"):
        return settled(rows(source, run), run)
    return rows(source, run)


def is_filtered(op):
    passes_on = op.kind in ("map", "builtin", "project", "rename", "concat", "cache")
    return op.kind == "filter" or (passes_on and any(map(is_filtered, op.inputs)))


def settled(stream, run):
    last_good, owed = None, 0
    for row in stream:
        if row is not BAD:
            last_good = row
            yield row
        elif run.mode == "RETURN":
            raise BadRow
        elif run.mode == "REPLACE":
            owed += 1
        if last_good is not None:
            yield from [last_good] * owed
            owed = 0
    if owed:
        raise BadRow


# Random orders


def generator(*key):
    digest = hashlib.blake2b(repr(key).encode(), digest_size=40).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))


def permuted(items, key):
    return [items[position] for position in generator(key).permutation(len(items))]


def reorderings(op):
    own = {
        "shuffle": 1,
        "shuffle_all": 1,
        "shard": 1,
        "sample": 1,
        "split": 1 + getattr(op, "randomize", 0),
    }.get(op.kind, 0)
    return 0 if op.kind == "flat_map" else own + max(map(reorderings, op.inputs), default=0)


def shuffle(op, run):
    key, buffer = (run.order, reorderings(op)), []
    slots = generator(key, "slots")
    for row in below(op, run):
        if len(buffer) < op.size:
            buffer.append(row)
        else:
            slot = slots.integers(op.size)
            yield buffer[slot]
            buffer[slot] = row
    yield from permuted(buffer, key)


def shuffle_all(op, run):
    """It goes below the filters, and whatever else works row by row above them."""
    source = op.inputs[0]
    if is_filtered(source):
        lowered = Op("shuffle_all", source.inputs[0])
        return rows(Op(source.kind, lowered, **source.arguments), run)
    return iter(permuted(list(below(op, run)), (run.order, reorderings(op))))


def shard(op, run):
    source, count = op.inputs[0], op.num_shards
    stream, first_rows = below(op, run), []
    while group := list(itertools.islice(stream, count if op.even else op.shard_id + 1)):
        first_rows += group[: count - len(first_rows)]
        if op.shard_id < len(group) and (op.even != "drop" or len(group) == count):
            yield group[op.shard_id]
        elif op.even == "pad" and is_indexed(source, run):
            yield first_rows[(op.shard_id - len(group)) % len(first_rows)]
        elif op.even == "pad":
            yield group[op.shard_id % len(group)]
        if not op.even:
            list(itertools.islice(stream, count - op.shard_id - 1))


def is_indexed(op, run):
    """Whether the row at any position is known without making one."""
    if op.kind == "flat_map":
        return True
    counts = {"SKIP": (*GROUPS, "take", "skip", "repeat"), "REPLACE": GROUPS}.get(run.mode, ())
    streams = ("generator", "generator_object", "iterable", "filter", "bucket", "by_size", "map_batches")
    return (
        op.kind not in (*streams, *counts, "batch_sampler")
        and not callable(getattr(op, "size", None))
        and getattr(op, "sampler", None) != "user"
        and all(is_indexed(source, run) for source in op.inputs)
    )


def sample(op, run):
    key = run.order, reorderings(op)
    if op.sampler == "shard" and op.inputs[0].kind == "concat" and not op.shuffle:
        dealt = itertools.islice(below(op, run), op.shard_id, None, op.num_shards)
        yield from itertools.islice(dealt, op.limit)
        return
    found = list(below(op, run))
    if op.sampler in ("subset", "user"):
        if max(op.indices) >= len(found):
            raise Invalid
        found = [found[index] for index in op.indices]
    elif op.sampler == "sequential":
        if op.start >= len(found):
            raise Invalid
        found = found[op.start :]
    if op.shuffle:
        found = permuted(found, key)
    if op.sampler == "shard":
        while op.inputs[0].kind != "concat" and len(found) % op.num_shards:
            found = found + found[: -len(found) % op.num_shards]
        found = found[op.shard_id :: op.num_shards]
    yield from found[: op.limit]


def split(op, run):
    fixed = replace(run, order=("fixed", run.seed))
    found = list(below(op, fixed))
    if op.randomize:
        found = permuted(found, (fixed.order, reorderings(op) - 1))
    if sum(op.sizes) != len(found):
        raise Invalid
    found = found[sum(op.sizes[: op.part]) :][: op.sizes[op.part]]
    yield from permuted(found, (run.order, reorderings(op))) if is_shuffled(op.inputs[0]) else found


def is_shuffled(op):
    if op.kind == "flat_map":
        return False
    shuffles = getattr(op, "shuffle", False) or getattr(op, "randomize", False)
    return shuffles or op.kind in ("shuffle", "shuffle_all") or any(map(is_shuffled, op.inputs))


def take(op, run):
    """Each epoch has the next rows of an endless input, unless a resume would have to replay that."""
    if not is_endless(op.inputs[0]) or is_replayed(op.inputs[0], run) or run.order[0] == "fixed":
        return itertools.islice(below(op, run), op.count)
    first = run.order[1] * op.count
    return itertools.islice(
        below(op, replace(run, order=(run.seed, 0, *run.order[2:]))), first, first + op.count
    )


def is_endless(op):
    if op.kind == "repeat" and not op.count:
        return True
    return op.kind != "take" and any(map(is_endless, op.inputs))


def is_replayed(op, run):
    if op.kind == "flat_map":
        return False
    needs_all_rows = (op.kind == "split" and is_shuffled(op.inputs[0])) or (
        op.kind == "sample" and op.shuffle
    )
    return (
        op.kind in ("generator", "generator_object", "iterable", "batch_sampler")
        or callable(getattr(op, "size", None))
        or getattr(op, "sampler", None) == "user"
        or (needs_all_rows and not is_indexed(op.inputs[0], run))
        or any(is_replayed(source, run) for source in op.inputs)
    )


# Sources and operators on rows


def source(op, run):
    for index in range(op.count):
        try:
            yield dict(zip(op.names, map(np.array, op.make(index)), strict=True))
        except ArithmeticError:
            yield BAD


def with_results(op, row, results):
    results = results if isinstance(results, tuple) else (results,)
    row = {**row, **dict(zip(op.outs or inputs_of(op), map(np.array, results), strict=True))}
    return {name: row[name] for name in columns(op)}


def row_wise(change):
    def operator(op, run):
        for row in rows(op.inputs[0], run):
            try:
                changed = BAD if row is BAD else change(op, row)
            except ArithmeticError:
                changed = BAD
            if changed is not None:
                yield changed

    return operator


def arguments(op, row):
    return [row[name].copy() for name in inputs_of(op)]


def repeat(op, run):
    for lap in range(op.count) if op.count else itertools.count():
        count = 0
        for row in below(op, replace(run, order=(*run.order, lap))):
            count += 1
            yield row
        if not count and not op.count:
            return


def zipped(op, run):
    for parts in zip(*(below(op, run, number) for number in range(len(op.inputs))), strict=False):
        is_bad = any(part is BAD for part in parts)
        yield BAD if is_bad else {name: value for part in parts for name, value in part.items()}


def concat(op, run):
    for part in op.inputs:
        yield from rows(part, run)


def flat_map(op, run):
    found = list(epoch_of(op.inputs[0], run.seed, 0, run.mode))
    if not found:
        raise Invalid
    for row in found:
        for value in op.function(*row.values()):
            yield {op.names[0]: np.array(value)}


# Batches


def stack(values):
    if len({(value.shape, value.dtype) for value in values}) > 1:
        raise Invalid
    return np.stack(values)


def pad(values, fill=0):
    shape = np.max([value.shape for value in values], axis=0)
    if not len(shape):
        return stack(values)
    widths = ([(0, gap) for gap in shape - value.shape] for value in values)
    return stack([np.pad(*pair, constant_values=fill) for pair in zip(values, widths, strict=True)])


def combined(op, group, info):
    if any(row is BAD for row in group):
        return BAD
    lists = {name: [row[name].copy() for row in group] for name in group[0]}
    if op.kind in ("padded_batch", "bucket", "by_size"):
        return {name: pad(values, op.fill) for name, values in lists.items()}
    if op.kind in ("batch", "batch_sampler"):
        return {name: stack(values) for name, values in lists.items()}
    given = [lists.pop(name) for name in inputs_of(op)]
    if op.kind == "collate_fn":
        given = [list(zip(*given, strict=True))]
    untouched = {name: stack(values) for name, values in lists.items()}
    results = op.function(*given, info)
    if op.kind == "per_batch_map":
        results = tuple(stack(column) if isinstance(column, list) else column for column in results)
    return with_results(op, untouched, results)


def batch(op, run):
    stream = below(op, run)
    for number in itertools.count():
        info = SimpleNamespace(get_epoch_num=lambda: run.epoch, get_batch_num=lambda number=number: number)
        size = op.size(info) if callable(op.size) else op.size
        group = list(itertools.islice(stream, size))
        if not group or (op.drop and len(group) < size):
            return
        yield combined(op, group, info)


def batch_sampler(op, run):
    found = list(below(op, run))
    return (combined(op, [found[index] for index in indices], None) for indices in op.batches)


def bucket(op, run):
    waiting = [[] for _ in op.sizes]
    for row in below(op, run):
        length = op.function(row[op.name].copy())
        number = sum(length >= boundary for boundary in op.boundaries)
        waiting[number].append(row)
        if len(waiting[number]) == op.sizes[number]:
            yield combined(op, waiting[number], None)
            waiting[number] = []
    yield from (combined(op, group, None) for group in waiting if group and not op.drop)


def by_size(op, run):
    """With a `max_size` of 6, the sizes 0 to 1, 2, 3 and 4 to 6 share a bucket."""
    waiting = {6: [], 3: [], 2: [], 1: []}
    for row in below(op, run):
        count = 6 // max(1, op.function(*row.values()))
        waiting[count].append(row)
        if len(waiting[count]) == count:
            yield combined(op, waiting[count], None)
            waiting[count] = []
    yield from (combined(op, group, None) for group in waiting.values() if group)


def map_batches(op, run):
    stream = below(op, run)
    while group := list(itertools.islice(stream, op.size)):
        if any(row is BAD for row in group):
            raise BadRow
        result = op.function({name: [row[name].copy() for row in group] for name in group[0]})
        for values in zip(*result.values(), strict=True):
            yield dict(zip(result, map(np.array, values), strict=True))


BATCHES = ("batch", "padded_batch", "per_batch_map", "collate_fn")
GROUPS = (*BATCHES, "map_batches")
OPERATORS = {
    **dict.fromkeys(("indexed", "slices", "generator", "generator_object", "iterable"), source),
    **dict.fromkeys(BATCHES, batch),
    "map": row_wise(lambda op, row: with_results(op, row, op.function(*arguments(op, row)))),
    "builtin": row_wise(lambda op, row: {**row, op.name: row[op.name].astype(op.dtype)}),
    "filter": row_wise(lambda op, row: row if op.function(*arguments(op, row)) else None),
    "project": row_wise(lambda op, row: {name: row[name] for name in op.names}),
    "rename": row_wise(lambda op, row: dict(zip(columns(op), row.values(), strict=True))),
    "take": take,
    "skip": lambda op, run: itertools.islice(below(op, run), op.count, None),
    "zip": zipped,
    "cache": lambda op, run: rows(op.inputs[0], run),
    **{
        operator.__name__: operator
        for operator in (shuffle, sample, split, repeat, concat, flat_map, batch_sampler, bucket)
    },
    **{operator.__name__: operator for operator in (shuffle_all, shard, by_size, map_batches)},
}
