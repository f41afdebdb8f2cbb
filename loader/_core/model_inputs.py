"""Makes the keyword arguments of a Hugging Face causal language model from a batch of token ids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError

LABELS = "labels"
IGNORED = -100
"""The label that PyTorch's cross entropy leaves out."""

SEGMENT_IDS, POSITIONS = "segment_ids", "positions"
_MASK = "attention_mask"


class ModelInputs(dict[str, Any]):
    """A batch whose Python ints and bools are settings of a model, and so must not become tensors."""


def causal_lm_inputs(batch: Mapping[str, Any], column: str) -> ModelInputs:
    """What makes a model attend and predict within documents only. Other keys of `batch` are kept.

    Documents and padding are told by `segment_ids`, or by an attention mask. Without either, each row is one.
    """
    if POSITIONS in batch and SEGMENT_IDS not in batch:
        raise DataError(f"The batch has '{POSITIONS}' and no '{SEGMENT_IDS}', which say where it is padded.")
    others = dict(batch)
    ids = _matrix(others, column, None).astype(np.int64, copy=False)
    labels = (_matrix(others, LABELS, ids.shape) if LABELS in others else ids).astype(np.int64)
    # Transformers looks for documents in the positions only if it is given no mask, and keeps no cache.
    given = [_matrix(others, name, ids.shape) for name in (SEGMENT_IDS, _MASK) if name in others]
    segments = given[0] if given else np.ones(ids.shape, np.int8)
    is_first = np.ones(ids.shape, np.bool_)
    np.not_equal(segments[:, 1:], segments[:, :-1], out=is_first[:, 1:])
    bounds = np.append(np.flatnonzero(is_first), ids.size).astype(np.int32)
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    labels.flat[starts] = IGNORED
    positions = others.pop(POSITIONS, None)
    if has_padding := not segments.flat[starts].all():
        labels[segments == 0] = IGNORED
    if has_padding or positions is None:  # a run of padding counts as one more document
        positions = (np.arange(ids.size) - starts.repeat(lengths)).reshape(ids.shape)
    longest = int(lengths.max(initial=0))
    return ModelInputs(
        others,
        input_ids=ids,
        position_ids=positions.astype(np.int64, copy=False),
        labels=labels,
        cu_seq_lens_q=bounds,
        cu_seq_lens_k=bounds.copy(),
        max_length_q=longest,
        max_length_k=longest,
        use_cache=False,
    )


def _matrix(batch: dict[str, Any], name: str, shape: tuple[int, ...] | None) -> Array:
    """Take one key out of a batch."""
    if name not in batch:
        raise DataError(f"The batch has no column {name!r}. It has {list(batch)!r:.400}.")
    value = batch.pop(name)
    if not isinstance(value, np.ndarray) or value.ndim != 2 or value.dtype.kind not in "biu":
        raise DataError(f"'{name}' must be a matrix of ints, as pack() and batch() make, got {value!r:.80}.")
    if shape not in (None, value.shape):
        raise DataError(f"'{name}' must have the shape of the ids, {shape}, got {value.shape}.")
    return value
