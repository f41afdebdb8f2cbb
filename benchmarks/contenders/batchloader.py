"""This library as a user would write it, with no tuning: on items, and on MindSpore's columns."""

from benchmarks.model import Contender


def pipeline(recipe, workers):
    """The recipe on items. Unless a step needs keys, it reads the very dataset that PyTorch's loader does."""
    import loader as ds

    ds.config.set_num_parallel_workers(workers)
    if recipe.dicts is None:
        collate_fn = recipe.collate and (lambda rows: recipe.batches(rows)[0])
        return ds.from_items(recipe).shuffle().batch(recipe.batch_size, collate_fn=collate_fn)
    data = ds.from_items(recipe.dicts).shuffle()
    return batched(transformed(data, recipe), recipe)


def pipeline_of_columns(recipe, workers):
    import loader as ds

    data = ds.GeneratorDataset(
        recipe.source, list(recipe.columns), shuffle=True, num_parallel_workers=workers
    )
    return batched(transformed(data, recipe), recipe)


def transformed(data, recipe):
    if recipe.transform:
        data = data.map(recipe.transform, input_columns=recipe.columns[0])
    if recipe.transform_batch:
        data = data.map_batches(recipe.transform_batch, recipe.batch_size)
    return data


def batched(data, recipe, **options):
    """Add the steps after the transform, to a dataset of this library or of MindSpore."""
    columns = list(recipe.columns)
    if recipe.keep:
        data = data.filter(recipe.keep, input_columns=columns[0])
    if recipe.boundaries:
        sizes = [recipe.batch_size] * (len(recipe.boundaries) + 1)
        return data.bucket_batch_by_length(columns[:1], list(recipe.boundaries), sizes)
    if recipe.collate:
        outputs = list(recipe.output_columns)
        options |= {"per_batch_map": recipe.collate, "input_columns": columns, "output_columns": outputs}
    return data.batch(recipe.batch_size, **options)


def epochs_of(dataset):
    """The epochs of any dataset of this library, from one iterator."""
    with dataset.create_tuple_iterator(num_epochs=-1, output_numpy=True) as iterator:
        while True:
            yield iterator


def epochs(job):
    yield from epochs_of(pipeline(job.recipe, job.workers))


def epochs_of_columns(job):
    yield from epochs_of(pipeline_of_columns(job.recipe, job.workers))


CONTENDERS = [Contender("batchloader", epochs, role="ours", imports=("loader",))]
# For the workloads whose rows are so cheap that the two kinds of row may differ.
ON_COLUMNS = Contender("batchloader, columns", epochs_of_columns, role="reference", imports=("loader",))
