"""Accelerate's prepared loaders on top of this library's, with a position that `save_state` stores."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import accelerate
import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard

from loader._execution.failures import logger
from loader._trainers import require
from loader._trainers.gathering import gathered
from loader._trainers.resumable import Mark, RankFiles, Resumable, State, length_of


class _WorkerCount(int):
    """A `num_workers` that still knows its loader after `skip_first_batches` has copied it."""

    origin: weakref.ref[Adopted]

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


class Adopted:
    """A mixin that gives Accelerate's prepared loader a state. Accelerate reads one batch ahead of the loop.

    Attributes:
        is_checkpointed: Whether `save_state` and `load_state` include its position. A program that has not
            asked for that may skip batches by hand.
        ignores_skips: Whether the trainer's count of batches to skip gives way to the loaded state.
        ignores_epochs: Whether the trainer's epoch numbers give way to the loader's own.
        before_new_epoch: Called before a loop that begins with a state from between two epochs.
        columns: The keys of a batch to keep, or None for all.
        adapt: Makes a batch that is a mapping into what the model takes, before `columns` are picked.
    """

    base_dataloader: Resumable
    iteration: int
    end_of_dataloader: bool

    _is_accelerate_prepared = True  # so that `prepare` takes it as it is
    is_checkpointed = ignores_skips = ignores_epochs = False
    before_new_epoch: Callable[[], None] | None = None
    columns: Collection[str] | None = None
    adapt: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    _repeated_rows: int | None = 0
    _consumed: tuple[Mark, int] | None = None
    _is_at_loaded_start = _skips_loop = False

    def __iter__(self) -> Iterator[Any]:
        if self._skips_loop:
            self._skips_loop = False
            return
        if self._is_at_loaded_start and self.before_new_epoch is not None:
            self.before_new_epoch()
        self._is_at_loaded_start = False
        if _is_pipeline(self.base_dataloader):
            self.iteration = self.base_dataloader._next_epoch()
        columns = self.columns
        for batch in super().__iter__():  # type: ignore[misc]
            if self.adapt is not None and isinstance(batch, Mapping):
                batch = self.adapt(batch)
            if columns is not None and isinstance(batch, Mapping):
                batch = {name: value for name, value in batch.items() if name in columns}
            yield batch

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), {**vars(self), "gradient_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, gradient_state=accelerate.state.GradientState())  # the process's one
        rebase(self, self.base_dataloader)

    def set_epoch(self, epoch: int) -> None:
        """Accelerate's, which passes the epoch on to the sampler or the dataset."""
        super().set_epoch(self.base_dataloader._next_epoch() if self.ignores_epochs else epoch)  # type: ignore[misc]

    def state_dict(self) -> State:
        """Return how far the loop has got. The batch that Accelerate has read ahead does not count."""
        return self.mark()()

    def mark(self) -> Mark:
        """The same position, whose state is worked out only if it is wanted."""
        mark, iteration = self._consumed or (self.base_dataloader._mark(), self.iteration)
        return lambda: {**mark(), "iteration": iteration}

    def load_state_dict(self, state: Any) -> None:
        """Have the next loop go on from `state`, and later ones from the epoch after it."""
        self.base_dataloader.load_state_dict(state)
        loaded = self.base_dataloader.state_dict()
        # It is what samplers get as their epoch, which a program may have set.
        self.iteration = (
            state.get("iteration", loaded["epoch"]) if isinstance(state, Mapping) else loaded["epoch"]
        )
        self._consumed, self._is_at_loaded_start = None, not loaded["batches"]

    def skip_to(self, step: int) -> None:
        """Have the next loop start no earlier than this step of its epoch."""
        if self.ignores_skips:
            return
        if self._is_at_loaded_start and step and length_of(self) in (step, None):
            self._skips_loop = True  # the program means the epoch that the state has already left
        else:
            self.base_dataloader._skip_to(step * self._batches_per_step())

    def _batches_per_step(self) -> int:
        return 1

    def _update_state_dict(self) -> None:
        """Accelerate calls this before it reads ahead, and when it finds the end."""
        self._consumed = self.base_dataloader._mark(), self.iteration + self.end_of_dataloader
        if not self.end_of_dataloader:
            self._repeated_rows = getattr(getattr(self.base_dataloader, "dataset", None), "repeated_rows", 0)


class _AdoptedShard(Adopted, DataLoaderShard):
    """A prepared loader of which each rank reads its own batches."""


class _AdoptedDispatcher(Adopted, DataLoaderDispatcher):
    """A prepared loader that rank 0 reads for all ranks. The others only count, so their states agree."""

    def _batches_per_step(self) -> int:
        is_tensor_parallel = "torch_device_mesh" in vars(self) and self.submesh_tp  # 1.0 has neither
        return 1 if self.split_batches or is_tensor_parallel else int(self.state.num_processes)

    def _fetch_batches(self, iterator: Iterator[Any]) -> Any:
        super()._update_state_dict()
        fetched = super()._fetch_batches(iterator)
        if self.state.process_index:
            self.base_dataloader._count_unread(self._batches_per_step())
        return fetched

    def _update_state_dict(self) -> None:
        # Accelerate also calls this between the batches of one step.
        if self.end_of_dataloader:
            if self.state.process_index:
                self.base_dataloader._count_unread(None)
            super()._update_state_dict()


def is_prepared(loader: object) -> bool:
    """Whether it is one of the loaders that Accelerate's `prepare` makes."""
    return issubclass(type(loader), DataLoaderShard | DataLoaderDispatcher)


def rebase(prepared: Any, base: Resumable) -> Adopted:
    """Put `base` under a prepared loader, in place, since its accelerator holds it."""
    _install_rest()
    require("Accelerate", prepared, ["base_dataloader", "end_of_dataloader", "iteration"])
    is_dispatcher = issubclass(type(prepared), DataLoaderDispatcher)
    _set_class(prepared, _AdoptedDispatcher if is_dispatcher else _AdoptedShard)
    prepared.is_checkpointed |= prepared.use_stateful_dataloader
    # With this set, all ranks would write their states to one file at once.
    prepared.use_stateful_dataloader = False
    prepared.base_dataloader = base
    vars(prepared).pop("dl_state_dict", None)
    prepared.num_workers = _WorkerCount(prepared.base_dataloader.num_workers)
    prepared.num_workers.origin = weakref.ref(prepared)
    adopted: Adopted = prepared
    return adopted


def around_pipeline(loader: Any, accelerator: Any, device_placement: bool | None = None) -> Adopted:
    """Give a pipeline's loader device placement and the end-of-epoch signal, and leave its batches whole."""
    places = accelerator.device_placement if device_placement is None else device_placement
    device = accelerator.device if places else None
    prepared = DataLoaderShard(
        loader.dataset, device, _non_blocking=accelerator.non_blocking, batch_size=None
    )
    adopted = rebase(prepared, loader)
    adopted.is_checkpointed = True
    return adopted


@functools.cache
def install(accelerator: ModuleType) -> None:
    """Wrap the public method by which Accelerate would put a loader of PyTorch's in the place of ours."""
    _wrap(accelerator.Accelerator, "prepare_data_loader", _prepare_data_loader)
    _wrap(accelerator.Accelerator, "gather_for_metrics", _gather_for_metrics)


@functools.cache
def _install_rest() -> None:
    """Wrap the functions through which Accelerate would lose a prepared loader or its position."""
    require("Accelerate", DataLoaderShard, ["_update_state_dict"])
    require("Accelerate", DataLoaderDispatcher, ["_update_state_dict", "_fetch_batches"])
    require("Accelerate", accelerate.accelerator, ["save_accelerator_state", "load_accelerator_state"])
    _wrap(accelerate.accelerator, "save_accelerator_state", _save_state)
    _wrap(accelerate.accelerator, "load_accelerator_state", _load_state)
    _wrap(DataLoaderShard, "__init__", _make_loader)
    _wrap(DataLoaderDispatcher, "__init__", _make_loader)


def _wrap(owner: object, name: str, wrapper: Callable[[Callable[[], Any], dict[str, Any]], Any]) -> None:
    """Have `wrapper` get the original call, and its arguments by name."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(
            functools.partial(original, *args, **kwargs), signature.bind(*args, **kwargs).arguments
        )

    setattr(owner, name, wrapped)


def _prepare_data_loader(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    accelerator, loader = arguments["self"], arguments["data_loader"]
    if _is_pipeline(loader):
        adopted = around_pipeline(loader, accelerator, arguments.get("device_placement"))
        accelerator._dataloaders.append(adopted)
        return adopted
    prepared = call()
    if issubclass(type(loader), Resumable) and is_prepared(prepared):
        loader._hand_over(rebase(prepared, loader._stand_in(prepared.base_dataloader)))
    return prepared


def _gather_for_metrics(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """Accelerate's own needs equal batches on all ranks, and knows only its own padding."""
    accelerator = arguments["self"]
    loader = accelerator.gradient_state.active_dataloader
    if (
        not (isinstance(loader, Adopted) and _is_pipeline(loader.base_dataloader))
        or accelerator.num_processes == 1
    ):
        return call()
    repeated = loader.base_dataloader._repeated_in_gathering(loader._repeated_rows)  # type: ignore[attr-defined]
    return gathered(
        arguments["input_data"], repeated, accelerator.device, arguments.get("use_gather_object", False)
    )


def _make_loader(call: Callable[[], None], arguments: dict[str, Any]) -> None:
    """`skip_first_batches` builds a new loader. That of an adopted one becomes another name for it."""
    new, options = arguments["self"], {**arguments, **arguments.get("kwargs", {})}
    workers = options.get("num_workers")
    origin = workers.origin() if isinstance(workers, _WorkerCount) else None
    sampler = options.get("batch_sampler") if options.get("sampler") is None else options["sampler"]
    skipped = options.get("skip_batches", getattr(sampler, "skip_batches", None))
    if origin is None or skipped is None:
        call()
    else:
        origin.skip_to(skipped)
        new.__dict__ = origin.__dict__
        _set_class(new, type(origin))


def _save_state(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    result = call()
    for _, loader, files in _adopted_among(arguments["dataloaders"], arguments["output_dir"]):
        files.save(loader.state_dict())
    return result


def _load_state(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    result = call()
    folder = arguments["input_dir"]
    for number, loader, files in _adopted_among(arguments["dataloaders"], folder):
        if files.load(loader):
            continue
        # What `use_stateful_dataloader` stored of torchdata's loader.
        if (path := Path(folder, f"dl_state_dict_{number}.bin" if number else "dl_state_dict.bin")).exists():
            try:
                loader.load_state_dict(torch.load(path, weights_only=True))
            except ValueError as error:
                raise ValueError(f"{error} That state is the file {path}.") from error
        else:
            logger.warning("%s has no position for the loader, which stays where it is.", folder)
    return result


def _adopted_among(loaders: list[object], folder: str) -> Iterator[tuple[int, Adopted, RankFiles]]:
    ranks = accelerate.PartialState()
    for number, loader in enumerate(loaders):
        if isinstance(loader, Adopted) and loader.is_checkpointed:
            yield (
                number,
                loader,
                RankFiles(folder, f"loader_{number}", ranks.process_index, ranks.num_processes),
            )


def _is_pipeline(loader: object) -> bool:
    return getattr(type(loader), "_makes_own_batches", False)


def _set_class(prepared: object, kind: type) -> None:
    # Accelerate hides `__class__` behind a property, so that a prepared loader passes for its base.
    vars(object)["__class__"].__set__(prepared, kind)
