"""MindSpore's GeneratorDataset, with one iterator for all epochs."""

from benchmarks.contenders.batchloader import batched
from benchmarks.model import Contender, Unavailable, grid
from benchmarks.recipe import WholeTasks


class WholeBatches(WholeTasks):
    def __getitem__(self, number):
        return super().__getitem__(number)[0]


def epochs(job, mode, unit, prefetch):
    """`unit` is what the source gives: a `"row"` or, where there are no buckets, a `"batch"`."""
    import mindspore.dataset as ds

    recipe = job.recipe
    ds.config.set_prefetch_size(prefetch)
    options = {
        "shuffle": True,
        "num_parallel_workers": job.workers,
        "python_multiprocessing": mode == "processes",
    }
    if unit == "row" and (recipe.transform_batch or recipe.__getitems__):
        raise Unavailable("the work is done for whole batches")
    if unit == "row":
        # The transform runs inside the source: a `map` of its own would send every row once more.
        data = ds.GeneratorDataset(recipe, list(recipe.columns), **options)
        data = batched(data, recipe, num_parallel_workers=job.workers)
    elif recipe.boundaries:
        raise Unavailable("a task with buckets makes several batches")
    else:
        data = ds.GeneratorDataset(
            WholeBatches(recipe), list(recipe.output_columns or recipe.columns), **options
        )
    iterator = data.create_tuple_iterator(num_epochs=-1, output_numpy=True, do_copy=False)
    while True:
        yield iterator


SETTINGS = grid(mode=["threads", "processes"], unit=["row", "batch"], prefetch=[2, 16])
CONTENDERS = [
    Contender("MindSpore", epochs, settings=SETTINGS, imports=("mindspore.dataset",), environment="mindspore")
]
