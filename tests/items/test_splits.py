"""An iterable under `from_items` is read by one worker, as a corpus of one block."""

import itertools
import json
import os
import queue
import random
import signal
import time

import numpy as np
import pytest

import loader as ds
from tests.processes import first_time


def epochs(data, count=1, workers=2):
    with data.iterator(count, num_workers=workers) as rows:
        return [list(rows) for _ in range(count)]


def draws():
    return ((n, random.random(), np.random.rand()) for n in range(600))


def readers():
    yield os.getpid(), ds.get_worker_info()


def test_one_worker_reads_it_and_takes_itself_for_the_only_one():
    ((pid, info),) = ds.from_items(readers)
    assert pid != os.getpid() and (info.id, info.num_workers) == (0, 1)
    assert list(ds.from_items(readers, python_multiprocessing=False)) == [(os.getpid(), None)]


def test_its_draws_follow_the_seed_and_the_epoch_and_nothing_else():
    def run(workers):
        ds.config.set_seed(1)
        return epochs(ds.from_items(draws).map(lambda row: (random.random(), row)[1]), 2, workers)

    first, second = run(2)
    assert len({draw for row in first + second for draw in row[1:]}) == 2400
    assert run(0) == run(1) == [first, second]


def test_two_streams_draw_apart():
    ds.config.set_seed(1)
    assert all(left != right for left, right in ds.from_items(draws).zip(ds.from_items(draws)))


@pytest.mark.parametrize("make", [ds.from_items, lambda read: ds.from_shards([0], lambda shard: read())])
def test_a_seed_that_it_sets_itself_lasts(make):
    def held_out():
        random.seed(42)
        return (n for n in range(3000) if random.random() < 0.2)

    assert epochs(make(held_out).map(lambda n: (random.random(), n)[1]), 2) == [list(held_out())] * 2


def test_built_in_operations_draw_anew_in_each_part_and_shard():
    def read(shard):
        crop = ds.vision.RandomCrop(1)
        return (crop(np.arange(10_000, dtype=np.float32).reshape(100, 100, 1)).item() for _ in range(512))

    (rows,) = epochs(ds.from_shards(range(2), read))
    assert len({tuple(rows[first : first + 256]) for first in range(0, 1024, 256)}) == 4


def test_shards_that_share_a_generator_draw_apart():
    rng = np.random.default_rng(0)
    data = ds.from_shards(range(8), lambda shard: rng.random(300).tolist())
    assert len(set(itertools.chain(*epochs(data, 2)))) == 4800


def test_a_killed_worker_changes_no_row(tmp_path):
    def killed_once():
        for row in draws():
            if row[0] == 400 and first_time(tmp_path / "killed"):
                os.kill(os.getpid(), signal.SIGKILL)
            yield row

    ds.config.set_seed(1)
    assert epochs(ds.from_items(killed_once)) == epochs(ds.from_items(draws))
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize("steps", [0, 3, 100, 171])
def test_it_resumes_with_the_same_draws(steps):
    def start():
        return ds.from_items(draws).repeat(2).shuffle(20).batch(7, collate_fn=list).iterator(1, num_workers=1)

    first, second = start(), start()
    list(itertools.islice(first, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert list(second) == list(first)


@pytest.mark.parametrize("steps", [1, 300])
def test_a_resume_over_other_rows_is_refused(steps):
    first, second = (ds.from_items(lambda: (os.urandom(8) for _ in range(600))).iterator(1) for _ in range(2))
    list(itertools.islice(first, steps))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ds.DatasetError, match="other rows in a replay"):
        next(second)


@pytest.mark.parametrize("mode", list(ds.ErrorSamplesMode))
def test_its_failure_is_raised_after_its_rows_in_every_mode(mode):
    ds.config.set_error_samples_mode(mode)
    rows = []
    with pytest.raises(ds.DatasetError) as caught:
        rows.extend(
            iter(ds.from_items(lambda: (n + 0 // (300 - n) for n in range(600))).iterator(1).__next__, None)
        )
    assert rows == list(range(300))
    assert caught.value.index == 300 and isinstance(caught.value.__cause__, ZeroDivisionError)


def test_each_row_has_the_whole_timeout():
    ds.config.set_task_timeout(1)
    data = ds.from_items(lambda: (time.sleep(0.1 * (n >= 16)) or n for n in range(32)))
    assert list(data) == list(range(32))


def test_a_pass_that_is_cut_short_is_closed_before_the_next_goes_on(tmp_path):
    def endless():
        (mark := tmp_path / str(random.random())).touch()
        try:
            while True:
                yield len(os.listdir(tmp_path))
        finally:
            mark.unlink()

    assert max(ds.from_items(endless).take(5).repeat(6)) == 1


class Counting:
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        yield self.epoch


def with_an_outer_variable():
    epoch = 0

    def rows():
        nonlocal epoch
        epoch += 1
        yield epoch

    return rows


def with_a_generator():
    rng = np.random.default_rng(0)
    return lambda: [rng.random()]


def with_an_iterator():
    numbers = itertools.count()
    return lambda: [next(numbers)]


def with_a_queue():
    waiting = queue.Queue()
    waiting.queue.extend(range(3))
    return lambda: [waiting.get()]


@pytest.mark.parametrize(
    "make", [Counting, with_an_outer_variable, with_a_generator, with_an_iterator, with_a_queue]
)
def test_a_source_that_goes_on_from_its_last_pass_does_so_under_a_new_iterator(make):
    data = ds.from_items(make())
    assert len({row for _ in range(3) for row in data.iterator(1)}) == 3


def test_a_pipeline_as_a_source_is_iterated_and_goes_on_with_its_epochs():
    data = ds.from_items(ds.from_items(range(50)).shuffle().filter(bool))
    first, second = (list(data.iterator(1)) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(1, 50)) and first != second


def test_a_cached_stream_runs_once(tmp_path):
    data = ds.from_items(lambda: [first_time(tmp_path / "ran")]).cache()
    assert epochs(data, 2) == [[True]] * 2
