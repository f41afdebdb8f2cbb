import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from tests.items.corpora import plain, run

METHODS = ["split", "best_fit"]


def documents(lengths):
    return [{"n": n, "ids": [100 * (n + 1) + k for k in range(length)]} for n, length in enumerate(lengths)]


def segments(row):
    return [row["ids"][row["segment_ids"] == n].tolist() for n in range(1, row["segment_ids"].max() + 1)]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=12), st.sampled_from(METHODS), st.data())
def test_overlong_sequences_and_carried_values(lengths, method, draws):
    overlong = draws.draw(st.sampled_from(["split", "truncate", "drop"]))
    data = ds.from_items(documents(lengths)).pack(5, "ids", method=method, overlong=overlong, carry="n")
    rows, _ = run(data)
    most = {"split": 99, "truncate": 5, "drop": 0}[overlong]
    kept = [each["ids"][: most if len(each["ids"]) > 5 else 5] for each in documents(lengths)]
    found = sorted(token for row in rows for segment in segments(row) for token in segment)
    assert found == [token for ids in kept for token in ids]
    assert all(row["n"] == [segment[0] // 100 - 1 for segment in segments(row)] for row in rows)
    steps = draws.draw(st.integers(0, len(rows)))
    assert plain(run(data, run(data, steps=steps)[1])[0]) == plain(rows[steps:])


def test_an_overlong_sequence_can_be_an_error():
    with pytest.raises(ds.DatasetError, match=r"(?s)row 1.*6 tokens, and a row has room for 5"):
        run(ds.from_items(documents([5, 6])).pack(5, "ids", overlong="error"))


def test_a_batch_lists_each_rows_images_and_no_two_rows_share_one():
    rows = [{"ids": [1] * 3, "image": np.full((n + 1, 2), n)} for n in range(2)]
    ((batch,), _) = run(ds.from_items(rows).pack(4, "ids", carry="image").batch(2).for_causal_lm())
    assert [[image.shape for image in row] for row in batch["image"]] == [[(1, 2), (2, 2)], [(2, 2)]]
    assert not np.shares_memory(batch["image"][0][1], batch["image"][1][0])


@pytest.mark.parametrize(
    ("pad_value", "wanted"), [(0, -100), (7, -100), ({"ids": 7}, -100), ({"labels": -1}, -1)]
)
def test_labels_are_padded_so_that_no_loss_counts_them(pad_value, wanted):
    ((row,), _) = run(
        ds.from_items([{"ids": [1], "labels": [1]}]).pack(2, ["ids", "labels"], pad_value=pad_value)
    )
    assert row["labels"].tolist() == [1, wanted]


def test_a_models_inputs():
    ((batch,), _) = run(ds.from_items(documents([2, 3, 1])).pack(4, "ids").batch(2).for_causal_lm())
    assert plain(batch) == {
        "input_ids": ("int64", [[100, 101, 200, 201], [202, 300, 0, 0]]),
        "position_ids": ("int64", [[0, 1, 0, 1], [0, 0, 0, 1]]),
        "labels": ("int64", [[-100, 101, -100, 201], [-100] * 4]),
        "cu_seq_lens_q": ("int32", [0, 2, 4, 5, 6, 8]),
        "cu_seq_lens_k": ("int32", [0, 2, 4, 5, 6, 8]),
        "max_length_q": 2,
        "max_length_k": 2,
        "use_cache": False,
    }


def test_a_models_inputs_from_rows_that_are_not_packed():
    columns = ds.NumpySlicesDataset({"x": np.array([[1, 2], [3, 4]], np.uint16)}, shuffle=False)
    ((batch,), _) = run(columns.batch(2).for_causal_lm("x"))
    assert plain([batch["labels"], batch["position_ids"]]) == [
        ("int64", [[-100, 2], [-100, 4]]),
        ("int64", [[0, 1], [0, 1]]),
    ]
    rows = ds.from_items(documents([3, 2]))
    with pytest.raises(ds.DatasetError, match="padded, and nothing says where"):
        run(rows.padded_batch(2).for_causal_lm())
    masked = rows.map(lambda row: {**row, "attention_mask": [1] * len(row["ids"])})
    ((batch,), _) = run(masked.padded_batch(2).for_causal_lm())
    assert batch["labels"].tolist() == [[-100, 101, 102], [-100, 201, -100]]
    assert "attention_mask" not in batch


def test_what_is_refused():
    rows = ds.from_items(documents([2, 3]))
    for build, message in [
        (lambda: rows.pack(4, "ids", overlong="cut"), "overlong must be"),
        (lambda: rows.pack(4, "ids", carry="ids"), "both packed and carried"),
        (lambda: ds.NumpySlicesDataset({"a": [[1]], "b": [1]}).pack(4, "a", carry="b"), "items"),
        (lambda: rows.pack(4, "ids").for_causal_lm(), "after batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
    with pytest.raises(ds.DatasetError, match="no column 'tokens'"):
        run(rows.pack(4, "ids").batch(2).for_causal_lm("tokens"))
    with pytest.raises(ds.DatasetError, match="no 'segment_ids'"):
        run(rows.pack(4, "ids").project(["ids", "positions"]).batch(2).for_causal_lm())
    with pytest.raises(ds.DatasetError, match="must be a matrix"):
        run(rows.batch(2).for_causal_lm())
