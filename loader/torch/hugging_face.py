"""This library's loaders under Hugging Face's Accelerate and `Trainer`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from loader import _trainers, executors
from loader._core import checks
from loader._execution.failures import logger
from loader._trainers.pipeline_loader import PipelineLoader
from loader._trainers.resumable import Mark, RankFiles, length_of
from loader.dataset import Dataset
from loader.torch.data_loader import DataLoader, Options

_OVERRIDDEN = ("get_batch_samples", "_save_rng_state", "_load_rng_state")


def adopt(
    prepared: Any, *, executor: str | executors.RayOptions | None = None, replay: bool | None = None
) -> Any:
    """Have `save_state` and `load_state` include the position of a loader from Accelerate's `prepare`.

    It returns that loader, which is put on this library's workers if it was PyTorch's. `executor` and
    `replay` are those of `DataLoader`. By default they are what the loader had before it was prepared.

    `skip_first_batches(loader, n)` may stay in the program. It makes the next loop start at batch `n`, unless
    the state is there already. A pipeline's loader needs no `adopt`, nor does one under
    `use_stateful_dataloader`.
    """
    theirs = getattr(prepared, "base_dataloader", None)
    if isinstance(theirs, PipelineLoader) and executor is None and replay is None:
        return prepared
    if not isinstance(theirs, torch.utils.data.DataLoader) or isinstance(theirs, PipelineLoader):
        raise checks.wrong_type("prepared", prepared, "what Accelerate's prepare() made of a DataLoader")
    from loader._trainers import accelerate

    if not accelerate.is_prepared(prepared):
        raise checks.wrong_type("prepared", prepared, "what Accelerate's prepare() made of a DataLoader")
    if not isinstance(theirs, DataLoader):
        accelerate.rebase(prepared, DataLoader._like(theirs, Options()))
    ours = prepared.base_dataloader
    given: dict[str, Any] = {"executor": executor, "replay": replay}
    ours._use(ours._options._replace(**{name: value for name, value in given.items() if value is not None}))
    prepared.is_checkpointed = True
    return prepared


class TrainerMixin:
    """Puts a Hugging Face `Trainer` on this library's workers: `class Mine(TrainerMixin, Trainer): ...`.

    Its datasets may be PyTorch's or Hugging Face's, or pipelines that end in batches, with or without
    `to_torch()`. Checkpoints hold each rank's position, from which `resume_from_checkpoint` goes on.

    A pipeline shards, batches and collates itself, so the Trainer's arguments for that have no effect on it.
    A packed batch with `input_ids` is converted as by `for_causal_lm`, unless the model's `forward` names
    `segment_ids` or `positions`, or the batch has `position_ids` or an `attention_mask`.

    Attributes:
        loader_executor: Where the workers run, as `executor` says for a `DataLoader`.
        loader_replay: Whether to ignore a dataset's own `state_dict`, as `replay` does for a `DataLoader`.
    """

    loader_executor: str | executors.RayOptions | None = None
    loader_replay: bool | None = None

    args: Any
    accelerator: Any
    callback_handler: Any
    eval_dataset: Any
    model: Any
    state: Any
    _resumes_from: str | None = None
    _has_loaded_generators = False
    _step_start: tuple[int, Mark | None] | None = None  # the steps done, and the position after them

    @property
    def train_dataset(self) -> Any:
        """The training data. A pipeline appears as its `to_torch()`, counted only without `max_steps`."""
        return self._train_data

    @train_dataset.setter
    def train_dataset(self, dataset: Any) -> None:
        self._given_train_data, self._train_data = dataset, self._as_loader(dataset)
        if isinstance(self._train_data, PipelineLoader):
            self._train_data._counts_for_trainers = self.args.max_steps <= 0

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The `Trainer`'s, which resumes from the position in the checkpoint and skips no batches."""
        from transformers.trainer_utils import get_last_checkpoint

        _trainers.require("Transformers", self._trainer(), _OVERRIDDEN)
        self.train_dataset = self._given_train_data  # each run starts a pipeline from its beginning
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        self._resumes_from = None if self.args.ignore_data_skip else folder
        self._has_loaded_generators = False
        try:
            return self._trainer().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._resumes_from = self._step_start = None

    def get_train_dataloader(self) -> Any:
        """The `Trainer`'s loader for training, on this library's workers."""
        loader = self._loader_for(self.train_dataset, self._trainer().get_train_dataloader)
        if self._resumes_from:
            loader.ignores_skips = self._files_in(self._resumes_from).load(loader)
            # The Trainer counts from epoch 0 again if it does not know how long one is.
            loader.ignores_epochs = loader.ignores_skips and length_of(loader) is None
            if loader.ignores_epochs:
                loader.before_new_epoch = functools.partial(self._load_generators_early, self._resumes_from)
            if not loader.ignores_skips:
                logger.warning(
                    "%s has no position for the loader, so batches are skipped.", self._resumes_from
                )
        return loader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The `Trainer`'s loader for evaluation, on this library's workers."""
        if isinstance(eval_dataset, str):
            dataset = self.eval_dataset[eval_dataset]
        else:
            dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        return self._evaluating(dataset, lambda: self._trainer().get_eval_dataloader(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The `Trainer`'s loader for prediction, on this library's workers."""
        return self._evaluating(test_dataset, lambda: self._trainer().get_test_dataloader(test_dataset))

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        """The `Trainer`'s. A checkpoint on SIGTERM may come before it has trained on these batches."""
        if (loader := self._train_loader()) is not None:
            # Until the Trainer has skipped to its step, only it knows the position.
            is_known = self._step_start or loader.ignores_skips or not self.state.global_step
            self._step_start = self.state.global_step, loader.mark() if is_known else None
        return self._trainer().get_batch_samples(*args, **kwargs)

    def _save_rng_state(self, output_dir: str) -> None:
        """The one step of a checkpoint that every rank takes, unless only the model is saved."""
        self._trainer()._save_rng_state(output_dir)
        if (loader := self._train_loader()) is not None:
            steps, mark = self._step_start or (None, None)
            if steps != self.state.global_step:
                mark = loader.mark()
            if mark is not None:
                self._files_in(output_dir).save(mark())

    def _train_loader(self) -> Any:
        loader = self.callback_handler.train_dataloader
        return (
            loader
            if isinstance(getattr(loader, "base_dataloader", None), DataLoader | PipelineLoader)
            else None
        )

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if not self._has_loaded_generators:
            self._trainer()._load_rng_state(checkpoint)

    def _load_generators_early(self, checkpoint: str) -> None:
        """A new epoch draws its seed from them. The Trainer sees none, and would load them later."""
        self._load_rng_state(checkpoint)
        self._has_loaded_generators = True

    def _trainer(self) -> Any:
        return super()

    def _files_in(self, folder: str) -> RankFiles:
        return RankFiles(folder, "loader", self.args.process_index, self.args.world_size)

    def _as_loader(self, dataset: Any) -> Any:
        if not isinstance(dataset, Dataset):
            return dataset
        return dataset.to_torch(
            num_workers=self.args.dataloader_num_workers or None, executor=self.loader_executor
        )

    def _evaluating(self, dataset: Any, trainers_own: Callable[[], Any]) -> Any:
        """A loader under which each row of a pipeline counts once, on any number of ranks."""
        if isinstance(dataset := self._as_loader(dataset), PipelineLoader):
            dataset._evaluates(gathers=True)
        return self._loader_for(dataset, trainers_own)

    def _loader_for(self, dataset: Any, trainers_own: Callable[[], Any]) -> Any:
        from loader._trainers import accelerate, packed

        if not isinstance(dataset := self._as_loader(dataset), PipelineLoader):
            return adopt(trainers_own(), executor=self.loader_executor, replay=self.loader_replay)
        loader = accelerate.around_pipeline(dataset, self.accelerator)
        if self.args.remove_unused_columns:
            self._trainer()._set_signature_columns_if_needed()
            loader.columns = vars(self)["_signature_columns"]
        packed.keep_documents_apart(loader, self.accelerator.unwrap_model(self.model))
        return loader
