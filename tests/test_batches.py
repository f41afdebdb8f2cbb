import functools

import numpy as np
import pytest

from tests.small import (
    abc,
    epochs,
    pipeline_error,
    ragged,
    read,
    rows,
    stream,
    table,
    ten,
    user_error,
    values,
)


class FrameworkTensor:
    def __init__(self, values):
        self.values = values

    def asnumpy(self):
        return np.array(self.values)


@pytest.mark.parametrize("source", [ten, stream])
def test_remainders_and_passes(source):
    assert values(source().batch(4))[-1] == [8, 9]
    assert len(values(source().batch(4, True))) == len(source().batch(4, True)) == 2
    assert values(source().repeat(2).batch(4))[2] == [8, 9, 0, 1]
    assert values(source().batch(4).repeat(2))[2:4] == [[8, 9], [0, 1, 2, 3]]


def test_strings_and_dicts():
    (batch,) = read(rows(("a", {"k": 1, "s": "x"}), ("bcd", {"k": 2, "s": "yz"}), names="ab").batch(2))
    assert batch["a"].tolist() == ["a", "bcd"]
    assert {key: value.tolist() for key, value in batch["b"].items()} == {"k": [1, 2], "s": ["x", "yz"]}


@pytest.mark.parametrize(
    ("first", "second", "match"),
    [
        (np.int32(1), 2.5, "different types"),
        (np.ones(1), np.ones(2), "different shapes"),
        ({"k": 1}, {"j": 1}, "different keys"),
        ({"k": [1]}, {"k": [1, 2]}, "different shapes"),
        ({"k": {}}, {"k": {"j": 1}}, "different keys"),
    ],
)
def test_rows_that_do_not_stack(first, second, match):
    with pipeline_error(match):
        read(rows(first, second).batch(2))


def test_per_batch_map_gets_a_list_of_arrays_for_every_column():
    seen = []
    options = {
        "per_batch_map": lambda *given: seen.extend(given) or given[:3],
        "python_multiprocessing": False,
    }
    read(abc().take(2).batch(2, **options))
    assert [[row.tolist() for row in column] for column in seen[:3]] == [[0, 1], [0, 10], [0, 100]]
    assert {type(column) for column in seen[:3]} == {list}


@pytest.mark.parametrize(
    ("function", "outputs", "expected"),
    [
        (lambda b, info: b[::-1], None, {"a": [0, 1], "b": [10, 0], "c": [0, 100]}),
        (lambda b, info: np.zeros((1, 1), int), "x", {"a": [0, 1], "x": [[0]], "c": [0, 100]}),
        (lambda b, info: (b, [1, 2]), ["x", "y"], {"x": [0, 10], "y": [1, 2], "a": [0, 1], "c": [0, 100]}),
        (lambda b, info: FrameworkTensor([5, 6]), None, {"a": [0, 1], "b": [5, 6], "c": [0, 100]}),
    ],
)
def test_what_per_batch_map_returns(function, outputs, expected):
    dataset = abc().batch(2, per_batch_map=function, input_columns="b", output_columns=outputs)
    assert list(table(dataset)[0].items()) == list(expected.items())


@pytest.mark.parametrize("kind", [list, np.array, FrameworkTensor])
def test_per_batch_map_may_drop_rows_from_all_columns(kind):
    dataset = abc().batch(
        4, per_batch_map=lambda a, b, c, info: (kind(a[2:]), kind(c[2:])), output_columns=["x", "y"]
    )
    assert table(dataset) == [{"x": [2, 3], "y": [200, 300]}]


def test_a_list_of_dicts_becomes_a_dict_of_lists():
    (batch,) = read(ten().batch(10, per_batch_map=lambda a, info: [{"k": row} for row in a]))
    assert batch["a"] == {"k": list(range(10))}


@pytest.mark.parametrize(
    ("function", "outputs", "match"),
    [
        (lambda b, info: b[:1], None, "lists of"),
        (lambda b, info: b + b, None, "lists of"),
        (lambda b, info: (b, b), None, "2 values for the 1 output"),
        (lambda b, info: b, "c", "twice"),
    ],
)
def test_bad_results_of_per_batch_map(function, outputs, match):
    with pipeline_error(match):
        read(abc().batch(2, per_batch_map=function, input_columns="b", output_columns=outputs))


def test_output_columns_alone_are_ignored():
    assert ten().batch(2, output_columns=["x"]).get_col_names() == ["a"]


def test_the_usual_collator_mistake():
    def collate(batch, info):
        return np.array([a + b for a, b in batch])

    pairs = abc().project(["a", "b"])
    dataset = pairs.batch(2, per_batch_map=collate, output_columns=["sum"])
    assert (len(dataset), dataset.get_col_names()) == (2, ["sum"])
    with user_error(r"(?s)takes 2 positional arguments but 3 were given.*f\(a, b, batch_info\).*collate_fn"):
        read(dataset)
    with pytest.raises(ValueError, match="collate_fn"):
        pairs.batch(2, per_batch_map=collate, input_columns=["a", "b"])
    assert values(pairs.batch(2, collate_fn=collate, output_columns=["sum"])) == [[0, 11], [22, 33]]


@pytest.mark.parametrize(
    "collate",
    [
        lambda samples: ([row[0] for row in samples], len(samples)),
        lambda samples, scale=1: [[row[0] * scale for row in samples], len(samples)],
        lambda samples, info: {"n": len(samples) + info.get_batch_num(), "x": [row[0] for row in samples]},
    ],
)
def test_collate_fn(collate):
    assert table(abc().batch(3, collate_fn=collate, output_columns=["x", "n"]))[0] == {"x": [0, 1, 2], "n": 3}


def test_a_partial_is_a_per_batch_map():
    scaled = functools.partial(lambda a, info, scale: np.array(a) * scale, scale=2)
    assert values(ten().batch(2, per_batch_map=scaled, input_columns="a"))[1] == [4, 6]


def test_batch_info_counts_epochs_of_the_iterator_and_batches_of_a_pass():
    dataset = ten().batch(
        5, per_batch_map=lambda a, info: np.array([info.get_epoch_num(), info.get_batch_num()])
    )
    assert epochs(dataset.repeat(2), 2) == [[[0, 0], [0, 1]] * 2, [[1, 0], [1, 1]] * 2]


def test_a_callable_batch_size():
    dataset = ten().batch(lambda info: info.get_batch_num() + 5 * info.get_epoch_num() + 1)
    assert [list(map(len, epoch)) for epoch in epochs(dataset, 2)] == [[1, 2, 3, 4], [6, 4]]
    assert (dataset.get_batch_size(), len(dataset)) == (-1, 4)


@pytest.mark.parametrize("size", [0, 2.0])
def test_a_bad_result_of_a_callable_batch_size(size):
    with user_error("batch size"):
        read(ten().batch(lambda info: size))


@pytest.mark.parametrize(
    ("pad_info", "expected"),
    [
        ({}, [[1, 0, 0, 0], [1, 2, 3, 4]]),
        ({"a": None}, [[1, 0, 0, 0], [1, 2, 3, 4]]),
        ({"a": ([None], 7.0)}, [[1, 7, 7, 7], [1, 2, 3, 4]]),
        ({"a": ([2], -1)}, [[1, -1], [1, 2]]),
        ({"a": ([5], None)}, [[1, 0, 0, 0, 0], [1, 2, 3, 4, 0]]),
    ],
)
def test_padded_batch(pad_info, expected):
    dataset = ragged().padded_batch(2, pad_info=pad_info)
    assert table(dataset)[0] == {"a": expected, "b": [1, 4]}
    assert dataset.output_shapes() == [list(np.shape(expected)), [2]]


def test_strings_are_padded_with_nothing_or_the_value():
    words = rows(np.array(["a"]), np.array(["b", "cd"]))
    assert values(words.padded_batch(2, pad_info={})) == [[["a", ""], ["b", "cd"]]]
    assert values(words.padded_batch(2, pad_info={"a": (None, "<pad>")})) == [[["a", "<pad>"], ["b", "cd"]]]


@pytest.mark.parametrize("pad_info", [None, {"b": None}, {"a": ([3, 3], 0)}, {"a": ([3], "x")}, {"z": None}])
def test_what_padded_batch_cannot_pad(pad_info):
    with pipeline_error():
        read(ragged().padded_batch(2, pad_info=pad_info))


def test_full_buckets_come_at_once_and_leftovers_in_bucket_order():
    def lengths(*arguments, **options):
        return [row["b"] for row in table(ragged().bucket_batch_by_length(*arguments, **options))]

    assert lengths("a", [2, 4], [2, 3, 2]) == [[4, 6], [1], [2, 3]]
    assert lengths("a", [2, 4], [2, 3, 2], drop_remainder=True) == [[4, 6]]
    assert lengths(["a", "b"], [1], [9, 9], lambda a, b: b % 2) == [[4, 2, 6], [1, 3]]


def test_buckets_pad_by_default_and_to_their_boundary_on_request():
    assert values(ragged().bucket_batch_by_length("a", [3], [2, 9]))[0] == [[1, 0], [1, 2]]
    to_boundary = {"pad_info": {"a": ([None], 9)}, "pad_to_bucket_boundary": True}
    assert values(ragged().bucket_batch_by_length("a", [4, 8], [1, 1, 1], **to_boundary))[0] == [[1, 9, 9]]
    with pipeline_error("last boundary"):
        read(ragged().bucket_batch_by_length("a", [4], [1, 1], **to_boundary))


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (TypeError, lambda data: data.batch(2.0)),
        (TypeError, lambda data: data.batch(2, 1)),
        (TypeError, lambda data: data.batch(2, pad_info={})),
        (ValueError, lambda data: data.batch(0)),
        (ValueError, lambda data: data.batch(lambda: 2)),
        (ValueError, lambda data: data.batch(2, input_columns="a")),
        (ValueError, lambda data: data.batch(2, per_batch_map=len, collate_fn=len)),
        (ValueError, lambda data: data.batch(2, per_batch_map=lambda *given: 0, input_columns="a")),
        (ValueError, lambda data: data.batch(2, per_batch_map=lambda a, info, x=1: 0, input_columns="a")),
        (TypeError, lambda data: data.padded_batch(2, pad_info={"a": (3, 0)})),
        (ValueError, lambda data: data.padded_batch(2, pad_info={"a": ([0], 0)})),
        (ValueError, lambda data: data.bucket_batch_by_length("a", [3, 3], [1, 1, 1])),
        (ValueError, lambda data: data.bucket_batch_by_length("a", [3], [1])),
        (ValueError, lambda data: data.bucket_batch_by_length(["a", "b"], [3], [1, 1])),
    ],
)
def test_bad_arguments(error, action):
    with pytest.raises(error):
        action(ten())
