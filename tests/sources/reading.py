"""Reads a whole dataset, for the tests of sources."""


def arrays(dataset):
    return list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))


def values(dataset):
    return [[column.tolist() for column in row] for row in arrays(dataset)]


def first_column(dataset):
    return [row[0] for row in values(dataset)]
