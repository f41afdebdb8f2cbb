"""Carries the position in a state of torchdata's `StatefulDataLoader` over to a cursor."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import BatchSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from loader.torch import generators, internals, state_text
from loader.torch.cursor import Cursor
from loader.torch.stream_fetcher import StreamState

State = Mapping[str, Any]


def is_torchdatas(state: object) -> bool:
    """Whether it comes from torchdata's loader, with workers or without."""
    return isinstance(state, Mapping) and ("_snapshot" in state or "_num_yielded" in state)


def parse(state: State, loader: Any) -> Cursor:
    """Return the cursor at the same position, or raise ValueError. torchdata counts no epochs."""
    try:
        return _parse(state, loader)
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise _refusal(f"it has a form that this release does not read ({error!r})") from error


def _refusal(reason: str) -> ValueError:
    return ValueError(
        "This is a state of torchdata's StatefulDataLoader, whose position cannot be carried over: "
        f"{reason}. Finish that epoch with torchdata, or leave the loader's state out to start a new one."
    )


def _parse(state: State, loader: Any) -> Cursor:
    if snapshot := state.get("_snapshot"):
        main, batches = snapshot["_main_snapshot"], snapshot["_snapshot_step"]
        workers = [snapshot["_worker_snapshots"][f"worker_{n}"] for n in range(main["_num_workers"])]
        latest_worker = snapshot["_last_yielded_worker_id"]
    else:
        main, batches, workers, latest_worker = state, state["_num_yielded"], [state], 0
    if (workers[0]["fetcher_state"] is not None) != loader._is_streamed:
        raise _refusal("only one of the two loaders has an iterable dataset")
    cursor = Cursor(
        shared_seed=main["_shared_seed"], first_batch=batches + state.get("_steps_since_snapshot", 0)
    )
    has_ended = state["_iterator_finished"]
    if not loader._is_streamed:
        _place_sampler(cursor, main, batches, has_ended, loader)
        own_states = [_text(dataset=worker["dataset_state"]) for worker in workers]
        if snapshot:
            cursor.worker_states = own_states
        else:
            cursor.dataset_state = own_states[0]
    elif len(workers) == max(1, loader._worker_count):
        _place_streams(cursor, workers, batches, latest_worker, loader)
    elif not has_ended:
        raise _refusal(
            f"its iterable dataset ran in {len(workers)} streams, so num_workers must stay as it was"
        )
    if has_ended:
        lasts = not loader._is_streamed or not loader.num_workers or loader.persistent_workers
        return Cursor(
            first_states=(cursor.states if loader._is_streamed else cursor.first_states) if lasts else [],
            dataset_state=cursor.dataset_state,
            worker_states=cursor.worker_states,
            opening=cursor.opening,
        )
    cursor.seed = main.get("_base_seed")
    return cursor


def _place_streams(
    cursor: Cursor, workers: list[State], batches: int, latest_worker: int, loader: Any
) -> None:
    cursor.begin(len(workers))
    own_states = [
        _text(dataset=worker["dataset_state"], iterator=worker["fetcher_state"]["dataset_iter_state"])
        for worker in workers
    ]
    if not all(own_states) or not loader._saves_workers_states():
        return  # it is replayed up to its first batch
    for number, (worker, own) in enumerate(zip(workers, own_states, strict=True)):
        cursor.states[number] = json.dumps(
            StreamState(own, has_ended=worker["fetcher_state"]["fetcher_ended"])
        )
        # No worker's own count is stored. These give the next turn to the same worker.
        cursor.counts[number] = batches // len(workers) + (number < (latest_worker + 1) % len(workers))
    cursor.first_batch += cursor.consumed - batches


def _place_sampler(cursor: Cursor, main: State, batches: int, has_ended: bool, loader: Any) -> None:
    cursor.begin(1)
    cursor.counts = [batches]
    sampler, depth = internals.index_sampler(loader), 0
    own, of_iterator = main["_index_sampler_state"], main["_sampler_iter_state"]
    # That of torchdata's own batch sampler is in its iterator or, before release 0.11, in itself.
    batching = next((each for each in (of_iterator, own) if _has_keys(each, "samples_yielded")), None)
    if batching is not None and type(sampler) is BatchSampler:
        rows = batching["samples_yielded"]
        if not has_ended and -(-rows // sampler.batch_size) != batches:
            raise _refusal(f"its {batches} batches had {rows} rows, so batch_size must stay as it was")
        sampler, depth = sampler.sampler, 1
        own, of_iterator = batching.get("sampler_state"), batching.get("sampler_iter_state")
    if own is None and _has_keys(of_iterator, "yielded", "generator"):
        cursor.opening = cursor.drawing = _order_of(sampler, of_iterator["generator"], has_ended, loader)
    elif own is not None or of_iterator is not None:
        cursor.states = [_text(sampler=own, iterator=of_iterator)]
        cursor.first_states = [_text(**{str(depth): own}) if has_ended else ""]
    elif batches and not has_ended:
        for each in generators.nested(sampler):
            if type(each) in (RandomSampler, SubsetRandomSampler, WeightedRandomSampler):
                raise _refusal(f"it does not hold the order that a {type(each).__name__} drew")


def _order_of(sampler: Any, drawn_from: torch.Tensor, has_ended: bool, loader: Any) -> generators.Snapshot:
    """The generator of torchdata's `RandomSampler`, from which PyTorch's draws the same order."""
    own = getattr(sampler, "generator", None)
    if own is None:
        raise _refusal("it was shuffled, so load it into a loader.torch.StatefulDataLoader with shuffle=True")
    generator = torch.Generator().set_state(drawn_from)
    if has_ended:
        torch.randperm(len(sampler), generator=generator)
    return generators.capture({name: generator for name, held in loader._holders().items() if held is own})


def _has_keys(state: object, *keys: str) -> bool:
    return isinstance(state, Mapping) and all(key in state for key in keys)


def _text(**states: object) -> str:
    """What `own_state.save` would have returned."""
    given = {name: state for name, state in states.items() if state is not None}
    return state_text.encode(given) if given else ""
