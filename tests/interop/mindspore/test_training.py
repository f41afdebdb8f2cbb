"""MindSpore's tensors and its `Model`, on this library's pipelines."""

import mindspore
import numpy as np
import pytest
from mindspore import nn
from mindspore.train import Callback, Model

import loader as ds
from tests.held_batches import assert_intact, numbered_batches
from tests.interop.examples import accuracy_of
from tests.processes import descendants, eventually


class Steps(Callback):
    """Records the rows of every step that really ran."""

    def __init__(self):
        self.epochs, self.evaluated = [], 0

    def on_train_epoch_begin(self, context):
        self.epochs.append([])

    def on_train_step_end(self, context):
        self.epochs[-1].append(context.original_args().train_dataset_element[0].asnumpy()[:, 0].tolist())

    def on_eval_step_end(self, context):
        self.evaluated += 1


def points(change=lambda x: x):
    ds.config.set_seed(5)
    columns = {"x": np.arange(22, dtype=np.float32)[:, None], "y": np.arange(22, dtype=np.int32) % 2}
    return ds.NumpySlicesDataset(columns).map(change, "x", num_parallel_workers=2).batch(4)


def new_model():
    network = nn.Dense(1, 2)
    return Model(network, nn.CrossEntropyLoss(), nn.SGD(network.trainable_params(), 0.01), {"accuracy"})


def read_epochs(dataset, count):
    batches = dataset.create_tuple_iterator(num_epochs=count)
    return [[x.asnumpy()[:, 0].tolist() for x, _ in batches] for _ in range(count)]


def through_mindspores_pipeline(dataset):
    """Sink mode reads a dataset in this way too, but it needs a GPU or an Ascend device."""
    return dataset.to_mindspore().project(["x", "y"])


ROUTES = pytest.mark.parametrize("bridge", [ds.Dataset.to_mindspore, through_mindspores_pipeline])


@ROUTES
@pytest.mark.parametrize("sink", [False, True])
def test_train_runs_every_step_of_every_epoch(bridge, sink):
    steps = Steps()
    new_model().train(3, bridge(points()), steps, dataset_sink_mode=sink)
    assert steps.epochs == read_epochs(points(), 3)
    assert [len(epoch) for epoch in steps.epochs] == [6, 6, 6] and steps.epochs[0] != steps.epochs[1]


@ROUTES
@pytest.mark.parametrize("sink", [False, True])
def test_fit_and_eval(bridge, sink):
    steps, model = Steps(), new_model()
    valid = bridge(points().take(2))
    model.fit(2, bridge(points()), valid, 1, steps, dataset_sink_mode=sink, valid_dataset_sink_mode=sink)
    assert steps.epochs == read_epochs(points(), 2) and steps.evaluated == 4
    assert "accuracy" in model.eval(valid, steps, dataset_sink_mode=sink)
    assert steps.evaluated == 6


def test_graph_mode():
    steps = Steps()
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    try:
        new_model().train(2, points().to_mindspore(), steps, dataset_sink_mode=True)
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    assert steps.epochs == read_epochs(points(), 2)


def test_the_transfer_node_of_sink_mode_reads_every_batch():
    seen = []

    def note(x):
        seen.append(x[:, 0].tolist())
        return x

    # Only a single thread calls it in the order of the batches.
    noting = points().map(note, "x", num_parallel_workers=1, python_multiprocessing=False)
    transfer = noting.to_mindspore().device_que()
    transfer.send(2)
    expected = [batch for epoch in read_epochs(points(), 2) for batch in epoch]
    eventually(lambda: len(seen) >= len(expected))
    transfer.release()
    assert seen[: len(expected)] == expected


@ROUTES
def test_it_is_a_mindspore_dataset_with_the_pipelines_facts(bridge):
    dataset = bridge(points())
    assert isinstance(dataset, mindspore.dataset.Dataset)
    assert (len(dataset), dataset.get_col_names()) == (6, ["x", "y"])
    assert (dataset.output_shapes(), dataset.output_types()) == ([[4, 1], [4]], [np.float32, np.int32])
    assert read_epochs(dataset, 2) == read_epochs(points(), 2)  # the getters used up no epoch
    assert isinstance(next(dataset.create_dict_iterator())["x"], mindspore.Tensor)
    assert type(next(dataset.create_dict_iterator(output_numpy=True))["x"]) is np.ndarray
    assert points().to_mindspore().get_batch_size() == 4


@ROUTES
def test_a_length_that_is_only_known_by_running(bridge):
    dataset = points().filter(lambda x, y: len(x) == 4)
    assert len(bridge(dataset)) == 5 and read_epochs(bridge(dataset), 2) == read_epochs(dataset, 2)


def test_an_epoch_that_mindspore_cuts_short_is_followed_by_the_next():
    dataset = points().repeat(30)
    assert read_epochs(dataset.to_mindspore().take(2), 3) == [epoch[:2] for epoch in read_epochs(dataset, 3)]


@pytest.mark.parametrize("chained", [False, True])
def test_set_init_step_resumes_in_mid_epoch(chained):
    dataset = points().to_mindspore()
    dataset.set_init_step(8)
    batches = (dataset.project(["x", "y"]) if chained else dataset).create_tuple_iterator()
    _, second, third = read_epochs(points(), 3)
    assert [[x.asnumpy()[:, 0].tolist() for x, _ in batches] for _ in range(2)] == [second[2:], third]


@ROUTES
def test_an_error_reaches_the_trainer_with_its_row(bridge):
    with pytest.raises(RuntimeError, match=r"(?s)ZeroDivisionError.*source row 7"):
        new_model().train(1, bridge(points(lambda x: x + 0 // int(x[0] - 7))))


@ROUTES
def test_no_worker_outlives_training(bridge):
    before = set(descendants())
    new_model().train(2, bridge(points()))
    assert set(descendants()) <= before


def test_an_endless_dataset_is_refused():
    with pytest.raises(ValueError, match="repeats for ever"):
        points().repeat().to_mindspore()
    assert len(points().repeat().take(9).to_mindspore()) == 9


def test_strings_and_dicts():
    dataset = ds.GeneratorDataset(lambda: iter([("a", {"n": 3, "path": "b"})]), ["text", "extra"])
    ((text, extra),) = dataset.to_mindspore()
    assert (text, extra["path"]) == ("a", "b") and isinstance(extra["n"], mindspore.Tensor)


def test_a_batch_held_only_as_a_tensor_stays_intact():
    with numbered_batches(80).create_tuple_iterator(framework="mindspore") as batches:
        held = [image for image, _ in batches]
        assert sum(1 for _ in batches) == 80
    assert all(isinstance(image, mindspore.Tensor) for image in held)
    assert_intact([image.asnumpy() for image in held], 80)


@pytest.mark.parametrize("processes", [False, True])
def test_a_collator_may_return_tensors(processes):
    def collate(images, info):
        return mindspore.Tensor(np.stack(images) * 2)

    new_model().train(1, points().to_mindspore())  # MindSpore's own threads are running at the fork
    dataset = ds.NumpySlicesDataset({"x": np.ones((8, 3), np.float32)}).batch(
        4, per_batch_map=collate, num_parallel_workers=2, python_multiprocessing=processes
    )
    assert [x.tolist() for (x,) in dataset] == [[[2] * 3] * 4] * 2


def test_the_example_learns_the_digits(tmp_path):
    assert accuracy_of("train_mindspore.py", tmp_path) > 0.94
