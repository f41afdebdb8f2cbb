"""Gathers a pipeline's results from all ranks, without the rows that were only repeated to even them."""

from __future__ import annotations

from typing import Any

import torch
from accelerate import utils


def gathered(data: Any, repeated: int | None, device: Any, as_objects: bool) -> Any:
    """What `gather_for_metrics` returns. The last `repeated` rows are left out, or with None all."""

    def own(rows: Any) -> Any:
        return rows[: 0 if repeated is None else max(0, len(rows) - repeated)]

    def gather(tensor: Any) -> Any:
        if not tensor.ndim:
            return utils.gather(tensor)  # one number for a batch has no rows
        counts = utils.gather(torch.tensor([len(own(tensor))], device=device)).tolist()
        padded = tensor.new_zeros((max(*counts, 1), *tensor.shape[1:]))
        padded[: len(own(tensor))] = own(tensor)
        parts = utils.gather(padded).split(len(padded))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    try:
        utils.recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        as_objects = True
    return utils.gather_object(own(data)) if as_objects else utils.recursively_apply(gather, data)
