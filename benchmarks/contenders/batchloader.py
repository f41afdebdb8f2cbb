"""This library, written as a user would write it, with no tuning."""

from benchmarks.model import Contender


def pipeline(recipe, workers):
    import loader as ds

    columns = list(recipe.columns)
    data = ds.GeneratorDataset(recipe.source, columns, shuffle=True, num_parallel_workers=workers)
    if recipe.transform:
        data = data.map(recipe.transform, input_columns=columns[0])
    if recipe.transform_batch:
        data = data.map_batches(recipe.transform_batch, recipe.batch_size)
    return batched(data, recipe)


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


CONTENDERS = [Contender("batchloader", epochs, role="ours", imports=("loader",))]
