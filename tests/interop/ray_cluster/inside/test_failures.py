import signal
import sys
import threading
import types
from functools import partial

import numpy as np
import pytest

import loader as ds
from tests.interop.ray_cluster import rows
from tests.interop.ray_cluster.rows import Tiles, dataset

FAR = ds.RayOptions(1, actor_options={"resources": {"far": 1}})


def indices(data, executor):
    iterator = data.create_tuple_iterator(["index"], num_epochs=1, output_numpy=True, executor=executor)
    return np.concatenate([np.ravel(index) for (index,) in iterator]).tolist()


def failure(data, executor):
    """The error, and the number of good steps before it."""
    steps = 0
    with pytest.raises(ds.DatasetError) as caught:
        for _ in data.create_tuple_iterator(num_epochs=1, executor=executor):
            steps += 1
    return caught.value, steps


def test_an_exception_reads_as_it_does_locally():
    data = dataset(Tiles(fault=rows.divide_by_zero)).batch(4)
    (error, steps), (local, local_steps) = failure(data, FAR), failure(data, "local")
    assert str(error) == str(local)
    assert (error.stage, error.index, steps) == (local.stage, 13, local_steps)
    assert isinstance(error.__cause__, ZeroDivisionError)


def test_a_crash_names_the_row_the_stage_the_line_and_the_node():
    data = dataset(Tiles()).map(lambda index: rows.segfault() if index == 13 else index, "index").batch(4)
    error, steps = failure(data, FAR)
    assert (error.stage, error.index, steps) == ("map(<lambda>)", 13, 3)
    for part in ("On the Ray node", "SIGSEGV", "in segfault"):
        assert part in str(error)


def test_a_hang_is_warned_of_and_then_times_out_with_its_row(caplog):
    ds.config.set_multiprocessing_timeout_interval(1)
    ds.config.set_task_timeout(2)
    error, steps = failure(dataset(Tiles(fault=rows.hang_holding_the_interpreter_lock)).batch(4), FAR)
    assert (error.index, steps) == (13, 3)
    assert "timed out" in str(error)
    assert "in hang_holding_the_interpreter_lock" in str(error)
    assert "has been on one task" in caplog.text
    assert "source row 13" in caplog.text


def test_a_row_that_crashes_can_be_skipped():
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert indices(dataset(Tiles(fault=rows.segfault)).batch(4), FAR) == [*range(13), *range(14, 24)]


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "not answered")])
def test_a_lost_or_frozen_actor_is_replaced(tmp_path, caplog, number, reason):
    data = dataset(Tiles(fault=partial(rows.once, tmp_path / "flag", rows.signal_own_actor, number))).batch(4)
    with data.create_tuple_iterator(num_epochs=1, executor=ds.RayOptions(2, timeout=8)) as iterator:
        assert [int(index) for _, batch in iterator for index in batch] == list(range(24))
        assert iterator.stats().restarts == 1
    assert "was lost" in caplog.text
    assert reason in caplog.text


def test_a_task_that_kills_every_actor_is_given_up_and_no_other_is_blamed():
    error, steps = failure(dataset(Tiles(fault=rows.signal_own_actor)).batch(4), FAR)
    assert (error.indices, steps) == ([12, 13, 14, 15], 3)
    assert "lost its Ray actor on each of 5 tries" in str(error)


def test_a_node_is_killed_in_mid_epoch(cluster, caplog):
    ds.config.set_seed(5)
    ds.config.set_prefetch_size(4)
    data = dataset(Tiles(400, seconds=0.005), shuffle=True).map(rows.jitter, "data").batch(4)
    expected = [batch.tobytes() for batch, _ in data.create_tuple_iterator(num_epochs=1)]
    # Both workers are on the far node for as long as there is one.
    prefers_far = ds.RayOptions(2, actor_options={"scheduling_strategy": cluster.preferring_far_node()})
    seen = []
    try:
        for batch, _ in data.create_tuple_iterator(num_epochs=1, executor=prefers_far):
            seen.append(batch.tobytes())
            if len(seen) == 40:
                cluster.far.kill()
    finally:
        cluster.far.kill()
        cluster.start_far_node()
    assert seen == expected
    assert "was lost" in caplog.text


@pytest.mark.parametrize("mode", [ds.ErrorSamplesMode.RETURN, ds.ErrorSamplesMode.SKIP])
def test_a_file_that_a_node_lacks_is_named_and_never_skipped(cluster, mode):
    path = cluster.near_only / "images/cats/0.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"never decoded")
    ds.config.set_error_samples_mode(mode)
    error, _ = failure(ds.ImageFolderDataset(path.parents[1], num_parallel_workers=2), FAR)
    assert f"lacks the file {path}, which this machine has" in str(error)
    assert (error.stage, error.index) == ("source(ImageFolderDataset)", 0)


def test_a_module_that_a_node_lacks_is_named(monkeypatch):
    module = types.ModuleType("only_here")
    exec("def keep(index): return index", vars(module))
    monkeypatch.setitem(sys.modules, "only_here", module)
    error, _ = failure(dataset(Tiles()).map(module.keep, "index"), FAR)
    assert "No module named 'only_here'" in str(error)
    assert "Every node needs the same modules" in str(error)


def test_a_result_that_cannot_be_pickled_is_an_error_with_its_row():
    error, _ = failure(dataset(Tiles()).map(lambda index: {"lock": threading.Lock()}, "index"), FAR)
    assert "pickling a result" in str(error)
    assert error.index == 0


def test_what_cannot_leave_this_machine_is_named():
    source = Tiles()
    source.lock = threading.Lock()
    assert ".lock, of type lock, cannot be pickled" in str(failure(dataset(source), "ray")[0])
    cached = dataset(Tiles()).map(np.negative, "data", cache=ds.DatasetCache())
    assert "DatasetCache lives in this machine's shared memory" in str(failure(cached, "ray")[0])


@pytest.mark.parametrize(
    ("actor_options", "timeout", "message"),
    [
        ({"resources": {"moon": 1}}, 1, "no worker running for 1 s. Each asks for .*'moon'"),
        ({"num_cores": 1}, 1, "could not create the workers.*num_cores"),
        ({"runtime_env": {"working_dir": "file:///no/such.zip"}}, 60, "could not start a worker"),
    ],
)
def test_workers_that_cannot_start(actor_options, timeout, message):
    with pytest.raises(ds.DatasetError, match=message):
        indices(dataset(Tiles()), ds.RayOptions(1, actor_options=actor_options, timeout=timeout))


def test_the_work_goes_on_with_the_workers_that_fit(caplog):
    one_fits = ds.RayOptions(3, actor_options={"resources": {"far": 8}}, timeout=12)
    assert indices(dataset(Tiles(35, seconds=0.1)), one_fits) == list(range(35))
    assert "of 3 workers" in caplog.text
