"""Reads a whole dataset, for the tests of sources."""

from tests.processes import one_epoch


def arrays(dataset):
    return list(one_epoch(dataset))


def values(dataset):
    return [[column.tolist() for column in row] for row in arrays(dataset)]
