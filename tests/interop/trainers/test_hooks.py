"""The trainers' functions are wrapped whenever they are imported, and one that has gone is an error."""

import functools
import operator
import sys

import accelerate
import lightning
import pytest
import transformers

from loader._trainers import accelerate as accelerate_hooks
from loader._trainers import lightning as lightning_hooks
from loader.torch import DataLoader, TrainerMixin
from tests.processes import run_script


def test_loaders_that_were_made_before_the_trainers_were_imported(tmp_path):
    program = """
        import torch
        from loader.torch import DataLoader

        def pipeline():
            return ds.from_items(range(12)).filter(lambda _: True).batch(2).to_torch()

        first, second, third, rows = pipeline(), pipeline(), pipeline(), DataLoader(range(12), 2)
        assert not {"accelerate", "lightning"} & sys.modules.keys()

        import lightning
        from accelerate import Accelerator

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

            def training_step(self, batch, _):
                self.seen.append(int(batch[0]))
                if self.seen == [0, 2, 4]:
                    self.trainer.save_checkpoint("saved.ckpt")
                return self.weight * 1

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        for batches, checkpoint in ((first, None), (second, "saved.ckpt")):
            trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, enable_checkpointing=False, **quiet)
            trainer.fit(model := Model(), batches, ckpt_path=checkpoint)
        print(model.seen)

        for loader in Accelerator(cpu=True).prepare(third, rows):
            print(next(iter(loader)).tolist(), loader.state_dict()["batches"])
    """
    assert run_script(tmp_path, program).splitlines() == ["[6, 8, 10]", "[0, 1] 1", "[0, 1] 1"]


def remove(monkeypatch, package, path):
    owner, _, name = path.rpartition(".")
    monkeypatch.delattr(operator.attrgetter(owner)(package), name)
    return pytest.raises(ImportError, match=f"needs .*{name}, which this release of .* does not have")


@pytest.mark.parametrize(
    "path",
    ["fit_loop._FitLoop", "fit_loop._FitLoop._load_combined_loader_states", "fetchers._PrefetchDataFetcher"],
)
def test_a_name_that_lightning_lacks(path, monkeypatch):
    with remove(monkeypatch, lightning.pytorch.loops, path):
        lightning_hooks.install.__wrapped__(sys.modules["lightning.pytorch.loops.fit_loop"])


def test_a_lightning_that_keeps_what_it_reads_ahead_elsewhere(monkeypatch):
    monkeypatch.setattr(lightning.pytorch.loops.fetchers._PrefetchDataFetcher, "__init__", lambda self: None)
    with pytest.raises(ImportError, match=r"_PrefetchDataFetcher\.batches"):
        lightning_hooks.install.__wrapped__(sys.modules["lightning.pytorch.loops.fit_loop"])


@pytest.mark.parametrize(
    "path", ["data_loader.DataLoaderDispatcher._fetch_batches", "accelerator.save_accelerator_state"]
)
def test_a_name_that_accelerate_lacks(path, monkeypatch):
    anew = functools.cache(accelerate_hooks._install_rest.__wrapped__)
    monkeypatch.setattr(accelerate_hooks, "_install_rest", anew)
    with remove(monkeypatch, accelerate, path):
        accelerate.Accelerator(cpu=True).prepare(DataLoader(range(4)))


@pytest.mark.parametrize("name", ["_save_rng_state", "get_batch_samples"])
def test_a_name_that_the_trainer_lacks(name, monkeypatch):
    trainer = object.__new__(type("Mine", (TrainerMixin, transformers.Trainer), {}))
    with remove(monkeypatch, transformers, f"Trainer.{name}"):
        trainer.train()
