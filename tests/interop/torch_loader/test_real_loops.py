"""Lightning, Accelerate and DistributedDataParallel."""

import json
import logging

import lightning
import pytest
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DistributedSampler

from loader.torch import DataLoader, adopt
from tests.interop.torch_loader.support import Shards, SizedShards, Theirs, assert_same, die, point, seeded
from tests.processes import Rows, descendants, first_time, run_script

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def noisy_point(index):
    _, features, target = point(index)
    return index, features + torch.rand(2) / 10, target


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.seen = []

    def training_step(self, batch, _):
        self.seen.append((self.current_epoch, batch[0].tolist()))
        return (self.layer(batch[1]) - batch[2]).square().mean()

    def validation_step(self, batch, _):
        self.seen.append(("validation", batch[0].tolist()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)


def fit(loaders, folder=None, resume=None, **when):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.manual_seed(1 if resume else 0)
    saving = [ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)] if folder else []
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=saving, enable_checkpointing=bool(folder), **quiet
    )
    model = Line()
    trainer.fit(model, *loaders, ckpt_path=resume)
    return model.seen, model.layer.weight.detach()


@pytest.mark.parametrize("persistent", [False, True])
def test_lightning_fit_is_the_same_as_with_pytorchs_loader(persistent):
    def run(kind):
        options = {"num_workers": 2, "persistent_workers": persistent}
        return fit([kind(Rows(24, point), 4, True, **options), kind(Rows(6, point), 3, **options)])

    before = descendants()
    ours = run(DataLoader)
    assert set(descendants()) <= set(before)
    assert_same(ours, run(Theirs))


ROWS = Rows(24, noisy_point)
RESUMABLE = {
    "no workers": lambda: DataLoader(ROWS, 4, True, generator=seeded()),
    "persistent": lambda: DataLoader(
        ROWS, 4, True, generator=seeded(), num_workers=2, persistent_workers=True
    ),
    "set_epoch": lambda: DataLoader(
        ROWS, 2, sampler=DistributedSampler(ROWS, 2, 0), generator=seeded(), num_workers=2
    ),
    "streams": lambda: DataLoader(
        SizedShards([16, 8], lambda row: noisy_point(row % 100)), 4, generator=seeded(), num_workers=2
    ),
}


@pytest.mark.parametrize("name", RESUMABLE)
def test_lightning_resumes_in_mid_epoch_to_the_same_weights(name, tmp_path):
    seen, weights = fit([RESUMABLE[name]()], tmp_path, every_n_train_steps=2)
    assert len(seen) == 18
    for step in (2, 6, 10):
        resumed = fit(
            [RESUMABLE[name]()], tmp_path / "on", tmp_path / f"step={step}.ckpt", every_n_train_steps=2
        )
        assert_same(resumed, (seen[step:], weights))


def test_lightning_resumes_from_the_end_of_an_epoch_as_with_pytorchs_loader(tmp_path):
    def run(kind):
        def loaders():
            return [kind(Rows(24, point), 4, True, num_workers=1), kind(Rows(6, point), 3)]

        fit(loaders(), tmp_path / kind.__module__)
        return fit(loaders(), resume=tmp_path / kind.__module__ / "step=6.ckpt")

    assert_same(run(DataLoader), run(Theirs))


def accelerated(loader, wrap):
    torch.manual_seed(0)
    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(2, 1)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    loader, seen = wrap(loader), []
    for _ in range(2):
        for indices, features, targets in loader:
            optimizer.zero_grad()
            accelerator.backward((model(features) - targets).square().mean())
            optimizer.step()
            seen.append((indices, accelerator.gradient_state.end_of_dataloader))
    return seen, model.weight.detach()


@pytest.mark.parametrize("streamed", [False, True])
def test_accelerate_gives_the_same_and_an_adopted_loader_survives_a_crash(streamed, tmp_path):
    def loader(kind, crashes=False):
        def make(row):
            if crashes and row == 9 and first_time(tmp_path / "died"):
                die()
            return point(row % 100)

        rows = Shards([12, 8], make) if streamed else Rows(22, make)
        return kind(rows, 4, not streamed, num_workers=2)

    expected = accelerated(loader(Theirs), lambda prepared: prepared)
    assert_same(accelerated(loader(DataLoader), lambda prepared: prepared), expected)
    assert_same(accelerated(loader(DataLoader, crashes=True), adopt), expected)
    assert (tmp_path / "died").exists()


def test_an_adopted_loaders_state_leaves_out_the_batch_that_accelerate_reads_ahead():
    def prepared():
        return adopt(Accelerator(cpu=True).prepare(DataLoader(ROWS, 4, True, num_workers=2)))

    first, second = prepared(), prepared()
    batches, states = zip(*[(batch, first.state_dict()) for batch in first], strict=True)
    assert [state["batches"] for state in states] == [1, 2, 3, 4, 5, 0]
    second.load_state_dict(states[1])
    assert_same(tuple(second), batches[2:])


def test_adopt_refuses_anything_else():
    with pytest.raises(TypeError, match="prepare"):
        adopt(DataLoader(ROWS))


def test_two_process_ddp(tmp_path):
    source = """
        import json
        import multiprocessing
        import torch
        import torch.distributed as dist
        from loader.torch import DataLoader
        from tests.interop.torch_loader.support import Theirs, die, point

        os.environ.update(GLOO_SOCKET_IFNAME="lo")
        torch.set_num_threads(1)

        def crashing(index):
            if index == 5 and first_time("died"):
                die()
            return point(index)

        def train(kind, make, state=None):
            torch.manual_seed(0)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            sampler = torch.utils.data.DistributedSampler(Rows(24, make))
            loader = kind(sampler.dataset, 3, sampler=sampler, num_workers=2, persistent_workers=True)
            if state:
                loader.load_state_dict(state)
            seen, states = [], []
            for epoch in range(state["epoch"] if state else 0, 3):
                sampler.set_epoch(epoch)
                for indices, features, targets in loader:
                    optimizer.zero_grad()
                    (model(features) - targets).square().mean().backward()
                    optimizer.step()
                    seen.append(indices.tolist())
                    states.append(loader.state_dict() if kind is DataLoader else None)
            return [seen, model.module.weight.tolist()], states

        def rank(number):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=number, world_size=2)
            ours, states = train(DataLoader, crashing)
            of_rank_0 = [states[5]]
            dist.broadcast_object_list(of_rank_0)
            resumed = [train(DataLoader, point, state)[0][0] for state in (states[5], of_rank_0[0])]

            # A rank that was seeded apart keeps its own order under the state of rank 0.
            apart = lambda: DataLoader(range(99), 9, True, generator=torch.Generator().manual_seed(number))
            loader = apart()
            iterator = iter(loader)
            next(iterator)
            of_rank_0 = [loader.state_dict()]
            dist.broadcast_object_list(of_rank_0)
            loader = apart()
            loader.load_state_dict(of_rank_0[0])
            own = [batch.tolist() for batch in loader]

            with open(f"{number}.json", "w") as file:
                json.dump([ours, train(Theirs, point)[0], resumed, own], file)
            dist.destroy_process_group()

        ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(n,)) for n in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        sys.exit(any(process.exitcode for process in ranks))
    """
    run_script(tmp_path, source)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for ours, theirs, resumed, own in ranks:
        assert ours == theirs and resumed == [ours[0][6:]] * 2 and len(own) == 10
    (seen_0, weights_0), (seen_1, weights_1) = (rank[0] for rank in ranks)
    assert weights_0 == weights_1 and (tmp_path / "died").exists() and ranks[0][3] != ranks[1][3]
    epochs = [torch.tensor(seen_0[at : at + 4] + seen_1[at : at + 4]).flatten().tolist() for at in (0, 4, 8)]
    assert all(sorted(epoch) == list(range(24)) for epoch in epochs) and epochs[0] != epochs[1] != epochs[2]
