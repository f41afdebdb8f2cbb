"""Corrects the states of this library's loaders in Lightning's checkpoints.

Left alone, Lightning stores rank 0's state for all ranks, counts a batch that it has only read ahead, loads
no state at the end of an epoch, and never tells a loader that `limit_train_batches` has ended its epoch.

A checkpoint for an exception or for SLURM's signal cannot wait for the other ranks, so it has only the state
of rank 0.
"""

from __future__ import annotations

import functools
import importlib
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from loader._core.ranks import follow_mesh
from loader._trainers import gone, require
from loader._trainers.resumable import Resumable, State

# An extra key of a loader's state. For each rank: the state within the epoch, and that after leaving it.
_RANKS = "ranks"
_STATES = "combined_loader"
_SLURM_HANDLER = "_slurm_sigusr_handler_fn"


@functools.cache
def install(fit_loop: ModuleType) -> None:
    """Wrap the methods of Lightning that prepare a loader, and that save and load its state."""
    package = fit_loop.__name__.removesuffix(".loops.fit_loop")
    fetchers = importlib.import_module(f"{package}.loops.fetchers")
    require("Lightning", fit_loop, ["_FitLoop"])
    require("Lightning", loop := fit_loop._FitLoop, ["on_save_checkpoint", "_load_combined_loader_states"])
    require("Lightning", fetchers, ["_PrefetchDataFetcher"])
    require("Lightning", fetchers._PrefetchDataFetcher(), ["batches"])
    save, load = loop.on_save_checkpoint, loop._load_combined_loader_states

    @functools.wraps(save)
    def on_save_checkpoint(self: Any) -> Any:
        checkpoint = save(self)
        if _STATES in checkpoint:
            _correct(self, checkpoint[_STATES])
        elif any(issubclass(type(each), Resumable) for each in _loaders(self)):
            raise gone("Lightning", f"the key {_STATES!r} of a checkpoint")
        return checkpoint

    @functools.wraps(load)
    def load_states(self: Any) -> None:
        _choose(self, self._combined_loader_states_to_load)
        load(self)

    loop.on_save_checkpoint, loop._load_combined_loader_states = on_save_checkpoint, load_states
    data = importlib.import_module(f"{package}.trainer.connectors.data_connector")
    require("Lightning", data, ["_DataConnector"])
    require("Lightning", connector := data._DataConnector, ["_prepare_dataloader"])
    prepare = connector._prepare_dataloader

    @functools.wraps(prepare)
    def prepare_dataloader(self: Any, dataloader: Any, shuffle: bool, mode: Any) -> Any:
        follow_mesh(getattr(self.trainer.strategy, "_device_mesh", None))
        if getattr(type(dataloader), "_makes_own_batches", False) and mode != "train":
            dataloader._evaluates(gathers=False)
        return prepare(self, dataloader, shuffle, mode)

    connector._prepare_dataloader = prepare_dataloader


def _loaders(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else loop._combined_loader.flattened


def _ours(loop: Any, states: list[State]) -> Iterator[tuple[int, Resumable]]:
    """Our loaders, each with the place of its state."""
    loaders = _loaders(loop)
    stateful = [each for each in loaders if hasattr(each, "state_dict") and hasattr(each, "load_state_dict")]
    if len(stateful) == len(states):
        yield from ((place, each) for place, each in enumerate(stateful) if issubclass(type(each), Resumable))


def _correct(loop: Any, states: list[State]) -> None:
    has_read_ahead = bool(getattr(loop._data_fetcher, "batches", None))  # not every kind of fetcher does
    for place, loader in _ours(loop, states):
        within = loader._mark(one_back=True)() if has_read_ahead else states[place]
        ranks = [[within, loader._state_after_break()]]
        # Rank 0's state serves all ranks of a map-style dataset. Those of a stream would have to replay it.
        is_streamed = isinstance(getattr(loader, "dataset", None), torch.utils.data.IterableDataset)
        if is_streamed and loop.trainer.world_size > 1 and _all_ranks_are_here(loop.trainer):
            own, ranks = ranks[0], ranks * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(ranks, own)
        states[place] = {**within, _RANKS: ranks}


def _all_ranks_are_here(trainer: Any) -> bool:
    """A checkpoint for an exception or for SLURM's signal must be written without waiting for other ranks."""
    require("Lightning", trainer._signal_connector, [_SLURM_HANDLER])
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
    is_emergency = sys.exception() is not None or _SLURM_HANDLER in callers
    return bool(torch.distributed.is_initialized() and not is_emergency)


def _choose(loop: Any, states: list[Any]) -> None:
    starts_epoch = not loop.restarting or loop.epoch_loop.batch_progress.is_last_batch
    for place, loader in _ours(loop, states):
        if _RANKS not in states[place]:
            continue
        ranks = [after if starts_epoch else within for within, after in states[place][_RANKS]]
        if len(ranks) == loop.trainer.world_size:
            states[place] = ranks[loop.trainer.global_rank]
        else:
            states[place] = loader._state_among(ranks)
        if not loop.restarting:
            loader.load_state_dict(states[place])
    if not loop.restarting:
        states.clear()  # or loaders that are made anew for a later epoch would get them
