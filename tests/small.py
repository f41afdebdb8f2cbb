"""Small datasets for examples, and ways to read them."""

import contextlib

import numpy as np
import pytest

import loader as ds


def rows(*values, names="a", **options):
    """These rows in order, with a column for each letter of `names`."""
    return ds.GeneratorDataset(list(values), list(names), **{"shuffle": False, **options})


def count(n=10, name="a", **options):
    """The numbers below `n`, shuffled unless the options say otherwise."""
    return ds.GeneratorDataset(range(n), name, **options)


def ten(name="a", **options):
    return count(10, name, shuffle=False, **options)


def stream(n=10, name="a"):
    return ds.GeneratorDataset(lambda: iter(range(n)), name)


def abc():
    return rows(*((i, i * 10, i * 100) for i in range(4)), names="abc")


def ragged():
    return rows(*((np.arange(n) + 1, n) for n in (1, 4, 2, 6, 3)), names="ab")


def read(dataset):
    """The first epoch, as dicts of arrays."""
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def table(dataset):
    """The first epoch, as dicts of Python values."""
    return [{name: value.tolist() for name, value in row.items()} for row in read(dataset)]


def rest(iterator):
    """The first column of what a loop over a dataset or a tuple iterator gives."""
    return [row[0].tolist() for row in iterator]


def epochs(dataset, num_epochs):
    with dataset.create_tuple_iterator(num_epochs=num_epochs) as iterator:
        return [rest(iterator) for _ in range(num_epochs)]


def values(dataset):
    return epochs(dataset, 1)[0]


@contextlib.contextmanager
def _raises(match, from_user):
    with pytest.raises(ds.DatasetError, match=match) as caught:
        yield
    assert ("Python Call Stack" in str(caught.value)) is from_user


def user_error(match=None):
    return _raises(match, True)


def pipeline_error(match=None):
    return _raises(match, False)
