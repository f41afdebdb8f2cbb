"""Gives a Hugging Face model what it needs to keep the documents of a packed batch apart."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from loader._core.model_inputs import LABELS, POSITIONS, SEGMENT_IDS, causal_lm_inputs
from loader._trainers.accelerate import Adopted

# Models take these among their `**kwargs`, so the Trainer would take them for unused columns.
_BOUNDS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def keep_documents_apart(loader: Adopted, model: Any) -> None:
    """Have a loader's packed batches go through `for_causal_lm`, unless the model reads their own columns."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # under PEFT
    parameters = inspect.signature(model.forward).parameters
    if loader.columns is not None and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        loader.columns = {*loader.columns, *_BOUNDS}
    if hasattr(model, "config") and SEGMENT_IDS not in parameters and POSITIONS not in parameters:
        loader.adapt = functools.partial(_adapted, takes_positions="position_ids" in parameters)


def _adapted(batch: Mapping[str, Any], takes_positions: bool) -> Mapping[str, Any]:
    if not {"input_ids", SEGMENT_IDS} <= batch.keys() or batch.keys() & {"position_ids", "attention_mask"}:
        return batch  # it is not packed, or the program has seen to it
    if not takes_positions:
        raise ValueError(
            "The model takes no position_ids, so it would attend across the documents of a packed batch. "
            "Use padded_batch, or a map that makes an attention_mask of the segment_ids."
        )
    given = {name: batch[name].cpu().numpy() for name in ("input_ids", LABELS, SEGMENT_IDS) if name in batch}
    device = batch["input_ids"].device
    made = {
        name: torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value
        for name, value in causal_lm_inputs(given, "input_ids").items()
    }
    return {**batch, **made}
