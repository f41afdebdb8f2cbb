"""What torch does with the `loader.Tensor` that iterators yield by default."""

import numpy as np
import pytest
import torch

import loader as ds


def batch(dtype=np.float32):
    return np.ones((2, 3), dtype).view(ds.Tensor)


@pytest.mark.parametrize(
    "use",
    [
        lambda: torch.nn.Linear(3, 2)(batch()),
        lambda: torch.nn.Conv1d(2, 2, 1)(batch()),
        lambda: torch.nn.Embedding(3, 2)(batch(np.int64)),
        lambda: torch.nn.BatchNorm1d(3)(batch()),
        lambda: torch.nn.ReLU()(batch()),
        lambda: torch.nn.CrossEntropyLoss()(torch.ones(3, 2), batch(np.int64)[0]),
        lambda: torch.cat([batch(), batch()]),
        lambda: batch().to("cpu"),
    ],
)
def test_a_layer_points_to_the_framework_option(use):
    with pytest.raises((AttributeError, TypeError), match="framework="):
        use()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        torch.from_numpy,
        torch.as_tensor,
        torch.tensor,
        torch.LongTensor,
        torch.Tensor,
        lambda array: torch.tensor([array, array]),
        lambda array: torch.arange(4)[array[0]],
        lambda array: torch.eye(4)[array, array],
        lambda array: torch.ones(3) * array,
        lambda array: torch.ones(3).new_tensor(array),
        lambda array: torch.utils.data.default_collate([array]),
    ],
)
def test_what_takes_an_array_takes_it_too(use):
    assert torch.equal(use(batch(np.int64)), use(batch(np.int64).asnumpy()))
