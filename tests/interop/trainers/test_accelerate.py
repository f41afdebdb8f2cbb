import pickle

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.utils import set_seed

import loader as ds
from loader.torch import DataLoader, StatefulDataLoader, adopt
from tests.interop.torch_loader.support import Shards, assert_same, with_draws
from tests.interop.trainers.checks import assert_epochs_are_whole_and_differ, assert_no_row_is_read_again
from tests.processes import Rows

PROGRAM = "with_accelerate"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("rows", {}),
        ("rows", {"use_seedable_sampler": True}),
        ("rows", {"use_stateful_dataloader": True}),
        ("rows", {"skip": "function"}),
        ("stream", {}),
        ("stream", {"skip": "method"}),
        ("stream", {"use_stateful_dataloader": True, "workers": 0}),
        ("pipeline", {"workers": 0, "skip": "function"}),
        ("filtered", {}),
    ],
    ids=str,
)
def test_one_process(assert_resumes, kind, options):
    unbroken, resumed = assert_resumes(PROGRAM, [6, 8] if options else [8, 15], kind=kind, **options)
    assert_epochs_are_whole_and_differ(unbroken, 1)
    if kind != "filtered" and not options:  # a pipeline's workers read ahead, into another epoch
        assert_no_row_is_read_again(resumed, 1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("rows", {}),
        ("rows", {"dispatch_batches": True, "use_seedable_sampler": True}),
        ("stream", {"skip": "method"}),
        ("stream", {"dispatch_batches": False, "workers": 0}),
        ("filtered", {}),
    ],
    ids=str,
)
def test_two_processes(assert_resumes, kind, options):
    unbroken, _ = assert_resumes(PROGRAM, [3, 4] if kind == "stream" else [4], ranks=2, kind=kind, **options)
    assert_epochs_are_whole_and_differ(unbroken, 1)
    assert "no shard()" not in unbroken.output


@pytest.mark.parametrize("kind", ["pipeline", "filtered"])
def test_a_pipeline_resumes_on_another_number_of_processes(train, kind):
    killed = train(PROGRAM, 2, save=1, kill=True, kind=kind)
    resumed = train(PROGRAM, resume=killed, kind=kind)
    first_epoch = [steps[0] for steps in killed.steps] + [step for step in resumed.steps[0] if step[0] == 0]
    assert sorted(index for step in first_epoch for index in step[1]) == list(range(24))


def prepared(loader):
    return adopt(Accelerator(cpu=True).prepare(loader))


def test_the_state_straight_after_a_load_is_the_loaded_one():
    first, second = (prepared(DataLoader(range(12), 2, True)) for _ in range(2))
    first.set_epoch(7)
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(state := first.state_dict())
    assert second.state_dict() == state and (state["batches"], second.iteration) == (2, 7)


def test_an_adopted_loader_survives_pickling():
    batches = iter(loader := prepared(DataLoader(range(12), 2, True)))
    next(batches)
    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == loader.state_dict() and isinstance(skip_first_batches(copy, 2), DataLoader)


def test_adopt_keeps_the_options_that_pytorchs_loader_lacks():
    executor = ds.RayOptions(3)
    original = pickle.loads(pickle.dumps(DataLoader(range(4), num_workers=1, executor=executor, replay=True)))
    assert (prepared(original).executor, prepared(original).replay) == (executor, True)
    assert adopt(Accelerator(cpu=True).prepare(original), executor="local").executor == "local"


@pytest.mark.parametrize("streamed", [False, True])
def test_skipping_without_a_state_stays_on_our_workers(streamed):
    read = []

    def make(index):
        read.append(index)
        return with_draws(index)

    def new():
        set_seed(0)
        return prepared(DataLoader(Shards([12], make) if streamed else Rows(12, make), 2))

    whole, loader = list(new()), new()
    read.clear()
    skipping = skip_first_batches(loader, 4)
    assert isinstance(skipping, DataLoader)
    assert_same(list(skipping), whole[4:])
    assert len(read) == (12 if streamed else 4)
    assert loader.state_dict()["epoch"] == 1 and len(list(loader)) == 6


def test_other_loaders_are_left_alone(tmp_path):
    accelerator = Accelerator(cpu=True)
    ours, theirs = accelerator.prepare(DataLoader(range(6), 2), torch.utils.data.DataLoader(range(6), 2))
    adopt(ours)
    skipping = skip_first_batches(theirs, 2)
    assert not isinstance(skipping, DataLoader) and [len(list(skipping)) for _ in range(2)] == [1, 1]
    accelerator.save_state(tmp_path)
    assert [path.name for path in tmp_path.glob("loader*")] == ["loader_0_rank_0.json"]


def test_a_checkpoint_with_a_damaged_or_no_position_is_reported(tmp_path, caplog):
    accelerator = Accelerator(cpu=True)
    adopt(accelerator.prepare(DataLoader(range(6), 2)))
    accelerator.save_state(tmp_path)
    (path := tmp_path / "loader_0_rank_0.json").write_text(path.read_text()[:50])
    with pytest.raises(ValueError, match=r"loader_0_rank_0\.json is damaged"):
        accelerator.load_state(tmp_path)
    path.unlink()
    accelerator.load_state(tmp_path)
    assert "has no position for the loader" in caplog.text


def test_a_pipelines_batches_go_to_the_accelerators_device():
    accelerator = Accelerator(cpu=True)
    batches = ds.NumpySlicesDataset({"x": list(range(6))}).batch(2)
    placed, left = (accelerator.prepare_data_loader(batches.to_torch(), places) for places in (True, False))
    assert (placed.device, left.device, len(placed)) == (accelerator.device, None, 3)
    assert accelerator.prepare(placed) is placed is adopt(placed)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_prepare_keeps_a_loader_on_our_workers_and_its_state_in_step(kind):
    def new():
        return kind(range(20), 2, True, num_workers=1)

    first = new()
    batches = iter(ready := Accelerator(cpu=True).prepare(first))
    next(batches), next(batches)
    state, rest = first.state_dict(), list(batches)
    assert isinstance(ready, kind) and state["batches"] == 2
    with pytest.raises(ValueError, match=r"after prepare\(\)"):
        new().load_state_dict(state)
    ready = Accelerator(cpu=True).prepare(after := new())
    after.load_state_dict(state)
    assert_same(list(ready), rest)


def test_a_state_that_was_loaded_before_prepare_is_not_lost():
    first, second = (DataLoader(Shards([6]), 2) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert_same(list(Accelerator(cpu=True).prepare(second)), list(batches))


def test_without_adopt_load_state_leaves_the_skipping_to_the_program(tmp_path):
    def new():
        accelerator = Accelerator(cpu=True)
        return accelerator, accelerator.prepare(DataLoader(range(6), 2))

    accelerator, loader = new()
    next(iter(loader))
    accelerator.save_state(tmp_path)
    accelerator, loader = new()
    accelerator.load_state(tmp_path)
    assert len(list(loader)) == 3
    assert [len(list(skip_first_batches(loader, 1))), len(list(loader))] == [2, 3]


def test_a_checkpoint_of_torchdatas_loader_resumes(tmp_path):
    def new(kind):
        configuration = DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = Accelerator(cpu=True, dataloader_config=configuration)
        return accelerator, accelerator.prepare(kind(range(10), 2))

    accelerator, loader = new(torch.utils.data.DataLoader)
    next(batches := iter(loader))
    accelerator.save_state(tmp_path)
    accelerator, loader = new(DataLoader)
    accelerator.load_state(tmp_path)
    assert_same(list(loader), list(batches))
