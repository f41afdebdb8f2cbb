import gc
import itertools
import json

import pytest
import torch

import loader as ds
from loader.torch import PipelineLoader
from tests.processes import Rows, descendants, eventually

PIPELINES = {
    "indexed": lambda: ds.from_items(range(10)).shuffle(seed=1).batch(4),
    "filtered": lambda: ds.from_items(range(20)).shuffle(seed=1).filter(lambda n: n % 2).batch(4),
    "columns": lambda: ds.NumpySlicesDataset({"x": list(range(10))}).batch(4),
}


def plain(batches):
    return [(batch["x"] if isinstance(batch, dict) else batch).tolist() for batch in batches]


@pytest.mark.parametrize("name", PIPELINES)
def test_each_loop_is_an_epoch_of_the_iterator_and_resumes_anywhere(name):
    ds.config.set_seed(0)
    loader, iterator = PIPELINES[name]().to_torch(), PIPELINES[name]().iterator(framework="torch")
    assert isinstance(loader, torch.utils.data.DataLoader) and isinstance(loader, PipelineLoader) and loader
    steps = [(batch, json.dumps(loader.state_dict())) for _ in range(3) for batch in loader]
    batches = plain(batch for batch, _ in steps)
    assert batches == plain(batch for _ in range(3) for batch in iterator)
    for done, (_, stored) in enumerate(steps, 1):
        resumed, state = PIPELINES[name]().to_torch(num_workers=0), json.loads(stored)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert plain(batch for _ in range(state["epoch"], 3) for batch in resumed) == batches[done:]


def test_the_length_is_that_of_the_pipeline():
    assert len(PIPELINES["indexed"]().to_torch()) == 3
    for pipeline in (PIPELINES["filtered"](), PIPELINES["indexed"]().repeat()):
        assert len(pipeline.to_torch()) == len(pipeline)


def test_after_the_last_batch_the_state_is_at_the_next_epoch():
    loader = PIPELINES["indexed"]().to_torch()
    places = [(loader.state_dict()["epoch"], loader.state_dict()["batches"]) for _ in loader]
    assert places == [(0, 1), (0, 2), (1, 0)]


@pytest.mark.parametrize("name", ["indexed", "filtered"])
def test_a_break_or_set_epoch_starts_an_epoch(name):
    loader = PIPELINES[name]().to_torch()
    epochs = [plain(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert plain(itertools.islice(loader, 1)) == epochs[1][:1]
    assert plain(loader) == epochs[2]


def test_an_endless_pipeline_goes_on_after_a_break():
    loader = ds.from_items(range(5)).repeat().batch(2).to_torch()
    assert [plain(itertools.islice(loader, 2)) for _ in range(2)] == [[[0, 1], [2, 3]], [[4, 0], [1, 2]]]


def test_a_batch_may_be_anything():
    assert list(ds.from_items(["a", "b", "c"]).batch(2, collate_fn="".join).to_torch()) == ["ab", "c"]


def test_a_loop_after_an_error_is_not_empty():
    loader = ds.from_items(Rows(4, lambda index: 1 // index)).batch(2).to_torch()
    for _ in range(2):
        with pytest.raises(ds.DatasetError, match="ZeroDivisionError"):
            list(loader)


def test_the_workers_last_for_all_epochs_and_end_with_the_loader():
    before = set(descendants())
    loader = ds.from_items(range(10)).map(abs).batch(4).to_torch(num_workers=2)
    list(loader)
    workers = set(descendants()) - before
    list(loader)
    assert workers and workers == set(descendants()) - before and loader.stats().rows == 20
    gc.disable()
    try:
        del loader
        assert eventually(lambda: set(descendants()) <= before)
    finally:
        gc.enable()


def test_its_dataset_is_not_copied_to_another_loaders_workers():
    with pytest.raises(RuntimeError, match="has workers of its own"):
        list(torch.utils.data.DataLoader(PIPELINES["indexed"]().to_torch().dataset, None, num_workers=2))
