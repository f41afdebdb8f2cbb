import gc
import threading
import time

import numpy as np
import psutil
import pytest

import loader as ds
from tests.processes import Rows, descendants, one_epoch, resources, run_script, segments_mapped


def in_workers(make=lambda i: np.full(10_000, i)):
    return ds.GeneratorDataset(Rows(200, make), ["x"], shuffle=False, num_parallel_workers=2)


def in_every_place():
    data = ds.GeneratorDataset(lambda: (np.full(10_000, i) for i in range(200)), ["x"])
    data = data.map(np.negative, python_multiprocessing=True).filter(np.any)
    return data.map(np.negative, num_parallel_workers=2, python_multiprocessing=False).batch(2)


@pytest.fixture(params=[in_workers, in_every_place])
def data(request):
    """A dataset, and the check that nothing of its iterators is left, without help from the collector."""
    gc.collect()
    before = resources(), segments_mapped()
    gc.disable()
    try:
        yield request.param()
        assert resources() <= before[0]
    finally:
        gc.enable()
    gc.collect()
    assert segments_mapped() == before[1]


def test_exhaustion(data):
    iterator = one_epoch(data)
    assert sum(1 for _ in iterator) > 0
    assert not descendants()


def test_repeated_break(data):
    for _ in range(10):
        for _ in data:
            assert descendants()
            break
        assert not descendants()


@pytest.mark.parametrize("method", ["close", "stop"])
def test_close(data, method):
    iterator = data.create_dict_iterator()
    batch = next(iterator)["x"]
    copy = batch.copy()
    getattr(iterator, method)()
    assert not descendants() and list(iterator) == [] and (batch == copy).all()


def test_with(data):
    with data.create_dict_iterator() as iterator:
        next(iterator)
    assert not descendants()


def test_garbage_collection_of_a_cycle(data):
    cycle = [one_epoch(data)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert not descendants()


def test_an_error(data):
    iterator = one_epoch(data.map(lambda x: 1 // 0))
    with pytest.raises(ds.DatasetError):
        next(iterator)
    assert not descendants()


def test_one_pool_serves_all_epochs(data):
    with data.create_tuple_iterator(num_epochs=3) as iterator:
        pools = [(sum(1 for _ in iterator), {child.pid for child in descendants()}) for _ in range(2)]
    assert pools[0] == pools[1] and len(pools[0][1]) == 3


def test_close_from_another_thread_ends_a_wait_on_busy_workers():
    iterator = one_epoch(in_workers(lambda i: time.sleep(1000)))
    closer = threading.Timer(0.5, iterator.close)
    closer.start()
    assert list(iterator) == []
    closer.join()
    assert not descendants()


def test_interpreter_exit_with_live_iterators_busy_workers_and_a_stuck_thread(tmp_path):
    script = """
        rows = Rows(100, lambda i: time.sleep(1000 * (i > 0)) or np.ones(10_000))
        places = {"num_parallel_workers": 2}, {"num_parallel_workers": 1, "python_multiprocessing": False}
        datasets = [ds.GeneratorDataset(rows, ["x"], shuffle=False, **place) for place in places]
        iterators = list(map(iter, datasets))
        held = [next(iterator) for iterator in iterators]
        print(*(child.pid for child in descendants()))
    """
    pids = run_script(tmp_path, script).split()
    assert len(pids) == 3 and not any(psutil.pid_exists(int(pid)) for pid in pids)


def test_prints_are_neither_lost_in_workers_nor_repeated_by_the_fork(tmp_path):
    script = """
        sys.stdout = open(1, "w", closefd=False)
        print("before")
        list(ds.GeneratorDataset(Rows(3, lambda i: print(i) or i), ["x"], num_parallel_workers=2))
    """
    assert sorted(run_script(tmp_path, script).split()) == ["0", "1", "2", "before"]
