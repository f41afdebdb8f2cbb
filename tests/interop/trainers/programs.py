"""Whole training programs, as their frameworks' users write them."""

import itertools
import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import accelerate
import datasets
import lightning
import torch
from accelerate import skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from loader.torch import TrainerMixin, adopt
from tests.interop.trainers import data
from tests.processes import Rows, first_time

EPOCHS = 3


@dataclass
class Run:
    """What a program is to do, and its record."""

    rank: int
    ranks: int
    save: int | None
    kill: bool
    resume: str | None
    has_saved: bool = False

    def note(self, name, value):
        with open(f"{name}_{self.rank}", "a") as file:
            print(json.dumps(value), file=file)

    def step(self, *facts):
        self.note("steps", facts)
        if self.kill and self.has_saved:
            if self.ranks > 1:
                torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    def end(self, model):
        self.note("weights", [weight.double().sum().item() for weight in model.parameters()])


def tiny_model():
    return torch.nn.Sequential(torch.nn.Embedding(16, 2), torch.nn.Linear(2, 1))


def with_accelerate(run, kind, skip=None, workers=2, **configuration):
    torch.manual_seed(0)
    configuration = accelerate.DataLoaderConfiguration(**configuration)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=configuration)
    model = tiny_model()
    loader = data.make_loader(kind, *(() if kind == "stream" else (run.rank, run.ranks)), workers=workers)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1, 0.5), loader
    )
    if kind in ("rows", "stream"):
        loader = adopt(loader)
    first_epoch, done, batches = 0, 0, loader
    if run.resume:
        accelerator.load_state(run.resume)
        first_epoch = loader.state_dict()["epoch"]
        if skip:  # as in Accelerate's examples
            first_epoch, step = json.loads(Path(run.resume, "place").read_text())
            batches = (accelerator.skip_first_batches if skip == "method" else skip_first_batches)(
                loader, step
            )
    for epoch in range(first_epoch, EPOCHS):
        for step, batch in enumerate(batches, 1):
            run.step(epoch, batch["id"].tolist(), batch["input_ids"].tolist(), loader.end_of_dataloader)
            optimizer.zero_grad()
            accelerator.backward(model(batch["input_ids"]).square().mean())
            optimizer.step()
            if (done := done + 1) == run.save:
                accelerator.save_state("saved")
                Path("saved/place").write_text(json.dumps([epoch, step]))
                run.has_saved = True
        batches = loader
    run.end(model)


class MyTrainer(TrainerMixin, Trainer):
    pass


def preempt(trainer):
    (manager,) = [
        each.jit_manager for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager")
    ]
    manager.kill_wait = 0
    os.kill(os.getpid(), signal.SIGTERM)
    while not manager.is_checkpoint_requested:
        time.sleep(0.01)


def with_trainer(
    run, kind, mixin=True, replay=None, crash_at=None, preempt_at=None, evaluate=False, **arguments
):
    class Model(GPT2LMHeadModel):
        def forward(self, input_ids, labels, id):
            if self.training:
                run.step(id.tolist(), input_ids.tolist())
                if next(forwards) == preempt_at:
                    preempt(trainer)
            return super().forward(input_ids, labels=labels)

    forwards = itertools.count(1)

    class Saving(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = state.global_step == run.save

        def on_save(self, args, state, control, **_):
            run.has_saved = True

    def crashing(index):
        if index == crash_at and first_time("crashed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return data.row(index)

    def hugging_face():
        return datasets.Dataset.from_dict({"id": range(data.ROWS)}).to_iterable_dataset(num_shards=4)

    def tokenized(stream):
        return stream.map(lambda row: data.row(row["id"]))

    makers = {
        "rows": lambda: Rows(data.ROWS, crashing),
        "stream": data.Stream,
        "datasets": lambda: tokenized(hugging_face()),
        "shuffle buffer": lambda: tokenized(hugging_face().shuffle(0, buffer_size=5)),
        "to_torch": lambda: data.pipeline("pipeline", run.rank, run.ranks).to_torch(num_workers=2),
        "extra column": lambda: data.pipeline("pipeline").map(lambda id: (id, id), "id", ["id", "unused"]),
    }
    dataset = makers[kind]() if kind in makers else data.pipeline(kind, run.rank, run.ranks)
    arguments = {"num_train_epochs": EPOCHS, "dataloader_num_workers": 2, "save_strategy": "no", **arguments}
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "dataloader_pin_memory": False}
    args = TrainingArguments("saved", per_device_train_batch_size=data.BATCH, **quiet, **arguments)
    torch.manual_seed(0)
    model = Model(GPT2Config(vocab_size=16, n_positions=4, n_embd=4, n_layer=1, n_head=1))
    trainer = (MyTrainer if mixin else Trainer)(model, args, None, dataset, dataset, callbacks=[Saving])
    trainer.loader_replay = replay
    if run.resume:
        args.output_dir = run.resume
    trainer.train(resume_from_checkpoint=bool(run.resume))
    if evaluate:
        run.note("steps", [trainer.evaluate()["eval_loss"] > 0, len(trainer.predict(dataset).label_ids)])
    run.end(model)


def with_lightning(run, kind, when="step", persistent=False, workers=2, **arguments):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = tiny_model()

        def train_dataloader(self):
            shard = () if kind == "rows" else (run.rank, run.ranks)
            return data.make_loader(kind, *shard, workers=workers, persistent_workers=persistent)

        def val_dataloader(self):
            return data.make_loader("pipeline", run.rank, run.ranks, workers=0)

        def training_step(self, batch, _):
            run.has_saved = any(Path("saved").glob("*.ckpt"))
            run.step(self.current_epoch, batch["id"].tolist(), batch["input_ids"].tolist())
            return self.layers(batch["input_ids"]).square().mean()

        def validation_step(self, batch, _):
            pass

        def predict_step(self, batch, _):
            return batch["id"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, 0.5)

    torch.manual_seed(0)
    model, saving = Model(), []
    if run.save and when == "step":
        saving = [ModelCheckpoint("saved", every_n_train_steps=run.save)]
    elif run.save:
        saving = [ModelCheckpoint("saved", every_n_epochs=run.save, save_on_train_epoch_end=when == "epoch")]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    arguments = {"max_epochs": EPOCHS, "limit_val_batches": 3 * (when == "validation"), **quiet, **arguments}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=run.ranks, callbacks=saving, enable_checkpointing=bool(saving), **arguments
    )
    trainer.fit(model, ckpt_path=run.resume and next(Path(run.resume).glob("*.ckpt")))
    run.end(model)
    if kind == "pipeline":
        loader = data.make_loader(kind, run.rank, run.ranks, workers=0)
        run.note("weights", len(torch.cat(trainer.predict(model, loader))))
