"""MindSpore's own types in a pipeline."""

import mindspore as ms

import loader as ds


def test_bfloat16_is_carried_and_padded():
    rows = [(ms.Tensor([1.5, 2], ms.bfloat16),)] * 2
    dataset = ds.GeneratorDataset(rows, "x", num_parallel_workers=2).padded_batch(
        2, pad_info={"x": ([3], -1)}
    )
    (batch,) = next(dataset.create_tuple_iterator(framework="mindspore"))
    assert batch.dtype == ms.bfloat16 and batch.asnumpy().astype("float32").tolist() == [[1.5, 2, -1]] * 2
