"""`loader.mindspore` under MindSpore's own `Model`."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import nn
from mindspore.train import ModelCheckpoint, SummaryCollector, TimeMonitor

import loader
import loader.mindspore as ds
from loader import frameworks
from tests.interop.mindspore import resumable_training
from tests.interop.mindspore.test_training import Steps, new_model, read_epochs
from tests.processes import descendants, eventually


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def points(library=ds, change=lambda x: x):
    ds.config.set_seed(5)
    columns = {"x": np.arange(22, dtype=np.float32)[:, None], "y": np.arange(22, dtype=np.int32) % 2}
    return library.NumpySlicesDataset(columns).map(change, "x", num_parallel_workers=2).batch(4)


def test_iterators_yield_real_tensors_unless_asked_otherwise():
    data = points().repeat(2)
    assert ds.Tensor is mindspore.Tensor
    for row in (
        next(iter(data)),
        next(data.create_tuple_iterator()),
        next(data.create_dict_iterator()).values(),
    ):
        assert all(isinstance(column, mindspore.Tensor) for column in row)
    assert type(next(data.create_dict_iterator(output_numpy=True))["x"]) is np.ndarray
    number, text = next(iter(ds.GeneratorDataset([(1, "a")], ["number", "text"])))
    assert (type(number), number.shape, text) == (mindspore.Tensor, (), "a")
    assert type(next(iter(points(loader)))[0]) is loader.Tensor


@pytest.mark.parametrize("mode", [mindspore.GRAPH_MODE, mindspore.PYNATIVE_MODE])
@pytest.mark.parametrize("sink", [False, True])
def test_fit_and_eval_take_the_dataset_as_it_is(mode, sink):
    before, steps, valid = set(descendants()), Steps(), points().take(2)
    mindspore.set_context(mode=mode)
    try:
        model = new_model()
        model.fit(2, points(), valid, 1, steps, dataset_sink_mode=sink, valid_dataset_sink_mode=sink)
        assert "accuracy" in model.eval(valid, steps, dataset_sink_mode=sink)
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    assert steps.epochs == read_epochs(points(loader), 2) and steps.evaluated == 6
    assert set(descendants()) <= before


def test_a_pipeline_of_items_trains_and_resumes_too():
    def items():
        examples = [{"x": np.float32([n]), "y": np.int32(n % 2)} for n in range(12)]
        return ds.mix([ds.from_items(examples), ds.from_items(examples)], [1, 1]).batch(4)

    data, resumed, steps, later_steps = items(), items(), Steps(), Steps()
    assert isinstance(next(iter(data))["x"], mindspore.Tensor)
    new_model().train(2, data, steps)
    with data.iterator() as batches:
        next(batches)
        resumed.load_state_dict(data.state_dict())
    new_model().train(2, resumed, later_steps)
    assert later_steps.epochs == [steps.epochs[0][1:], steps.epochs[1]] and len(steps.epochs[1]) > 4


def test_mindspores_own_callbacks(tmp_path):
    callbacks = [TimeMonitor(), ModelCheckpoint(directory="saved"), SummaryCollector("summary")]
    new_model().train(1, points(), callbacks)
    assert list(tmp_path.glob("saved/*1_6.ckpt")) and list(tmp_path.glob("summary/*lineage"))


def test_device_que_reads_every_batch_from_a_loaded_state_on():
    seen = []

    def noting():
        def note(x):
            seen.append(x[:, 0].tolist())
            return x

        return points().map(note, "x", num_parallel_workers=1, python_multiprocessing=False)

    stopped, resumed = noting(), noting()
    stopped.set_init_step(2)
    resumed.load_state_dict(stopped.state_dict())
    transfer = resumed.device_que()
    transfer.send(2)
    expected = [batch for epoch in read_epochs(points(), 2) for batch in epoch][2:]
    eventually(lambda: len(seen) >= len(expected))
    transfer.release()
    assert seen[: len(expected)] == expected
    with pytest.raises(RuntimeError, match="set_init_step"):
        resumed.state_dict()


def test_training_that_is_killed_and_resumed_ends_as_an_unbroken_run_does(tmp_path):
    weights = resumable_training.train()
    (killed := tmp_path / "killed").mkdir()

    def run(*last_step):
        command = [sys.executable, resumable_training.__file__, *last_step]
        return subprocess.run(command, cwd=killed, capture_output=True, text=True)

    # An epoch has 6 steps: this is in the middle of the second, and then on its last step.
    assert [run("8").returncode, run("4").returncode] == [-signal.SIGKILL] * 2
    assert run().stdout.splitlines()[-1] == str(weights)
    steps = (tmp_path / "steps.txt").read_text().splitlines()
    assert (killed / "steps.txt").read_text().splitlines() == steps and len(set(steps)) == 18


def test_the_guides_training_blocks_run():
    page = Path(__file__).parents[3] / "docs" / "migrating-from-mindspore.md"
    blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    (takeover,) = (block for block in blocks if "install()" in block)
    subprocess.run([sys.executable, "-c", takeover], check=True)  # it changes its whole process
    blocks.remove(takeover)
    first, second = {}, {}
    for names in (first, second):  # the second run finds the checkpoint of the first
        exec("\n".join(blocks), names)
    assert (first["first_epoch"], second["first_epoch"], second["state"]["position"]) == (0, 2, 4)
    assert np.array_equal(first["network"].weight.asnumpy(), second["network"].weight.asnumpy())


@pytest.mark.parametrize("layer", [nn.Dense(1, 2), nn.ReLU(), mindspore.mint.nn.Linear(1, 2)], ids=str)
def test_a_plain_batch_in_a_layer_points_to_the_framework_option(layer):
    with pytest.raises(TypeError, match=r"framework=.*loader\.mindspore"):
        layer(next(iter(points(loader)))[0])


def test_where_the_error_names_no_class_a_warning_does(caplog):
    frameworks._warn_once.cache_clear()
    with pytest.raises(TypeError):
        nn.Conv2d(1, 1, 1)(next(iter(points(loader)))[0].reshape(1, 1, 2, 2))
    assert "framework=" in caplog.text
