"""Builds a random plan with this library or with MindSpore."""

import random

import numpy as np

from tests import serial
from tests.plans import change_in_place


def noisy(value):
    return value + np.random.randint(1000) + random.randrange(1000)


def anywhere(seed):
    """A placement that gives each stage a place of its own, at random."""
    rng = random.Random(seed)
    return lambda: rng.choice([(None, None)] * 3 + [(1, True), (2, True), (3, None), (1, False), (2, False)])


class Builder:
    """Builds a plan with the library `ds`. `place()` gives a stage's worker count and its multiprocessing."""

    def __init__(self, ds, place=lambda: (None, None), reuses=True, loaded=None, draws=False):
        self.ds, self.place, self.reuses, self.loaded, self.draws = ds, place, reuses, loaded, draws
        self.built = {}

    def build(self, op):
        if op not in self.built or not self.reuses:
            self.built[op] = self.anew(op)
        return self.built[op]

    def anew(self, op):
        if op.kind == "sample":
            return self.sampled(op)
        if op.kind == "batch_sampler":
            return self.source(op.inputs[0], batch_sampler=op.batches)
        return self.apply(op, *map(self.build, op.inputs)) if op.inputs else self.source(op, shuffle=False)

    def where(self, can_choose=True):
        workers, processes = self.place()
        options = {
            "num_parallel_workers": workers,
            "python_multiprocessing": processes if can_choose else None,
        }
        return {name: value for name, value in options.items() if value is not None}

    def source(self, op, **options):
        make, count, loaded = op.make, op.count, self.loaded

        def generate():
            yield from map(make, range(count))

        class Indexed:
            def __len__(self):
                return count

            def __getitem__(self, index):
                if loaded is not None:
                    loaded.append(index)
                return make(int(index))

        class Iterable:
            def __len__(self):
                return count

            def __iter__(self):
                return generate()

        if op.kind == "slices":
            data = tuple(map(np.array, zip(*generate(), strict=True)))
            return self.ds.NumpySlicesDataset(data, op.names, **options, **self.where(can_choose=False))
        kinds = {"indexed": Indexed(), "generator": generate, "generator_object": generate()}
        return self.ds.GeneratorDataset(kinds.get(op.kind, Iterable()), op.names, **options, **self.where())

    def sampler(self, op):
        ds, indices = self.ds, getattr(op, "indices", None)

        class Users(ds.Sampler):
            def __iter__(self):
                return iter(indices)

        return {
            "shard": lambda: ds.DistributedSampler(op.num_shards, op.shard_id, op.shuffle, op.limit),
            "random": lambda: ds.RandomSampler(num_samples=op.limit),
            "sequential": lambda: ds.SequentialSampler(op.start, op.limit),
            "subset": lambda: (ds.SubsetRandomSampler if op.shuffle else ds.SubsetSampler)(
                op.indices, op.limit
            ),
            "user": lambda: Users(op.limit),
        }[op.sampler]()

    def sampled(self, op):
        sampler, below = self.sampler(op), op.inputs[0]
        if not below.inputs:
            return self.source(below, sampler=sampler)
        dataset = self.anew(below)  # a sampler changes its dataset, which therefore cannot be shared
        (dataset.use_sampler if below.kind == "concat" else dataset.add_sampler)(sampler)
        return dataset

    def apply(self, op, data, *others):
        match op.kind:
            case "map":
                steps = [op.function, noisy] if self.draws and op.function is change_in_place else op.function
                return data.map(steps, op.ins, op.outs, **self.where())
            case "builtin":
                return data.map(self.ds.transforms.TypeCast(np.dtype(op.dtype)), op.name, **self.where())
            case "filter":
                return data.filter(op.function, op.ins, **self.where(can_choose=False))
            case "project":
                return data.project(op.names)
            case "rename":
                return data.rename(op.old, op.new)
            case "take" | "skip" | "repeat":
                return getattr(data, op.kind)(op.count)
            case "shuffle":
                return data.shuffle(op.size)
            case "batch":
                return data.batch(op.size, op.drop, **self.where(can_choose=False))
            case "padded_batch":
                pad_info = dict.fromkeys(serial.columns(op), (None, op.fill)) if op.fill else {}
                return data.padded_batch(op.size, op.drop, pad_info=pad_info)
            case "per_batch_map" | "collate_fn":
                options = {op.kind: op.function, "input_columns": op.ins, "output_columns": op.outs}
                return data.batch(op.size, op.drop, **options, **self.where())
            case "bucket":
                return data.bucket_batch_by_length(
                    [op.name], op.boundaries, op.sizes, op.function, drop_remainder=op.drop
                )
            case "by_size":
                return data.batch_by_size(6, op.function)
            case "map_batches":
                return data.map_batches(op.function, op.size, output_columns=op.names, **self.where())
            case "shuffle_all":
                return data.shuffle()
            case "shard":
                return data.shard(op.num_shards, op.shard_id, even=op.even)
            case "cache":
                return data.cache(self.ds.DatasetCache(size=op.size))
            case "zip":
                return self.ds.zip((data, *others))
            case "concat":
                return data.concat(list(others))
            case "split":
                return data.split(op.sizes, op.randomize)[op.part]
            case "flat_map":
                source = self.ds.GeneratorDataset
                return data.flat_map(lambda *row: source(op.function(*row), op.names, shuffle=False))
