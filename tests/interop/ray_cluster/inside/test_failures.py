import os
import signal
import sys
import threading
import types
from functools import partial

import numpy as np
import pytest
import torch

import loader as ds
from benchmarks import ray_sandbox
from loader import executors
from loader.torch import DataLoader
from tests.interop.ray_cluster import rows
from tests.interop.ray_cluster.rows import Tiles, dataset
from workers.ray import dispatcher
from workers.ray.host import Host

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


def only_one_can_start(flag):
    """An actor class of which every instance but the first fails as it is made."""
    flag = str(flag)

    class FirstOnly(Host):
        def __init__(self, *arguments):
            os.close(os.open(flag, os.O_CREAT | os.O_EXCL))
            super().__init__(*arguments)

    return FirstOnly


def test_an_actor_that_cannot_start_does_not_end_the_others(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(dispatcher, "Host", only_one_can_start(tmp_path / "flag"))
    monkeypatch.setattr(dispatcher, "_SECONDS_BETWEEN_STARTS", 1)
    data = dataset(rows.Whereabouts(10**6, seconds=0.01))
    with data.create_tuple_iterator(["data"], output_numpy=True, executor=ds.RayOptions(2)) as iterator:
        workers = set()
        while "could not start worker" not in caplog.text:
            workers.add(str(next(iterator)[0]))
        (tmp_path / "flag").unlink()
        while len(workers) < 2:
            workers.add(str(next(iterator)[0]))
    assert caplog.text.count("could not start worker") == 1


@pytest.mark.parametrize("fails", [False, True])
def test_a_stream_whose_own_actor_does_not_start_is_an_error(fails, tmp_path, monkeypatch):
    if fails:
        monkeypatch.setattr(dispatcher, "Host", only_one_can_start(tmp_path / "flag"))
    options = ds.RayOptions() if fails else ds.RayOptions(actor_options={"resources": {"far": 8}}, timeout=10)

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    with pytest.raises(ds.DatasetError, match="could not start a worker" if fails else "no other can run"):
        list(DataLoader(Stream(), num_workers=2, executor=options))


def test_by_default_a_node_may_come_later_than_the_timeout(cluster, caplog):
    assert ds.RayOptions().timeout == 120
    options = ds.RayOptions(1, actor_options={"resources": {"late": 1}}, timeout=executors._Default(4))
    nodes = []

    def scale_up():
        nodes.append(
            ray_sandbox.Node(
                cluster.address, num_cpus=1, object_store_memory=100 << 20, resources={"late": 1}
            )
        )

    timer = threading.Timer(5, scale_up)
    timer.start()
    try:
        assert indices(dataset(Tiles()), options) == list(range(24))
        assert "started only 0 of 1 workers" in caplog.text
        cluster.wait_until_idle()
    finally:
        timer.join()
        nodes[0].kill()


def test_the_work_goes_on_with_the_workers_that_fit(caplog):
    one_fits = ds.RayOptions(3, actor_options={"resources": {"far": 8}}, timeout=12)
    assert indices(dataset(Tiles(35, seconds=0.1)), one_fits) == list(range(35))
    assert "of 3 workers" in caplog.text
