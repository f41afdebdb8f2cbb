"""A caught Ctrl-C loses and repeats nothing, and a replay that differs is refused."""

import gc
import itertools
import json
import os
import random
import weakref

import numpy as np
import pytest

import loader as ds
from loader._core.randomness import current_generator
from tests.processes import (
    Swallowed,
    finish_despite_interrupt,
    first_column,
    interrupted_at_call,
    one_epoch,
    run_script,
)


def test_a_short_soak_of_interrupts(tmp_path):
    script = """
        import logging
        from tests.faults import soak_interrupts
        logging.getLogger("loader").setLevel(logging.ERROR)
        print(soak_interrupts.run(interrupts=150, seed=0))
    """
    assert run_script(tmp_path, script) == "[]"


class Order:
    """A sampler that never gives an order twice."""

    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __iter__(self):
        return iter(self.generator.permutation(6).tolist())


def changing_stream():
    order = Order()
    return ds.GeneratorDataset(lambda: iter(order), ["x"])


def sampled():
    return ds.GeneratorDataset(
        range(6), ["x"], sampler=Order(), num_parallel_workers=1, python_multiprocessing=False
    )


PIPELINES = {
    "sampler": lambda: sampled().batch(2),
    "stream": lambda: changing_stream().batch(2),
    "workers": lambda: ds.GeneratorDataset(range(6), ["x"], num_parallel_workers=2).batch(2),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("step", [0, 1, 3, 4])
@pytest.mark.parametrize("name", PIPELINES)
def test_an_interrupt_at_each_call_of_a_step(name, step):
    ds.config.set_seed(1)

    def steps(rows, count):
        return [row and row[0].tolist() for row in (next(rows, None) for _ in range(count))]

    with PIPELINES[name]().create_tuple_iterator() as rows:
        expected = steps(rows, 8)
    for number in itertools.count(0, (29 if step else 131) if name == "workers" else 1):
        with PIPELINES[name]().create_tuple_iterator() as rows:
            found = steps(rows, step)
            try:
                interrupted_at_call(number, lambda: steps(rows, 1))
                break
            except KeyboardInterrupt:
                assert found + steps(rows, 8 - step) == expected, number
            except Swallowed as swallowed:
                assert found + swallowed.result + steps(rows, 7 - step) == expected, number
    assert number > 5


def failing_at(step, name):
    bad = list(Order())[step]
    rows = changing_stream() if name == "stream" else sampled()
    return rows.map(lambda x: x + 0 // (int(x) - bad), python_multiprocessing=False, num_parallel_workers=1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("step", [0, 2])
@pytest.mark.parametrize("name", ["sampler", "stream"])
def test_an_interrupt_at_each_call_of_a_failing_step_keeps_its_error(name, step):
    def fail():
        with pytest.raises(ds.DatasetError, match="by zero") as caught:
            next(rows)
        assert isinstance(caught.value.__cause__, ZeroDivisionError) and caught.value.stage == "map(<lambda>)"

    for number in itertools.count(0, 1 if step else 3):
        with one_epoch(failing_at(step, name)) as rows:
            assert len(list(itertools.islice(rows, step))) == step
            if not finish_despite_interrupt(number, fail):
                break
            with pytest.raises(ds.DatasetError, match="by zero"):
                next(rows)
    assert number > 20


def test_the_error_that_is_kept_for_an_interrupt_does_not_keep_its_iterator():
    rows = one_epoch(failing_at(2, "stream"))
    with pytest.raises(ds.DatasetError):
        list(rows)
    rows = weakref.ref(rows)
    gc.collect()
    assert rows() is None


def test_a_state_after_a_failed_first_row_has_that_rows_pass_of_the_sampler():
    with one_epoch(failing_at(0, "sampler")) as rows, pytest.raises(ds.DatasetError):
        next(rows)
    mended = one_epoch(ds.GeneratorDataset(range(6), ["x"], sampler=Order()).map(lambda x: x))
    mended.load_state_dict(rows.state_dict())
    assert [row.item() for (row,) in mended] == list(Order())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_in_len_loses_no_row_of_a_generator_object():
    for number in itertools.count(0, 3):
        data = ds.GeneratorDataset((np.arange(2) + n for n in range(3)), ["x"])
        try:
            interrupted_at_call(number, data.get_dataset_size)
            break
        except (KeyboardInterrupt, Swallowed):
            assert (first_column(data), len(data)) == ([[0, 1], [1, 2], [2, 3]], 3)
    assert number > 100


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("rows", [range(1), lambda: iter(range(1))], ids=["indexed", "stream"])
def test_an_interrupt_leaves_direct_calls_their_own_draws(rows):
    def draw():
        ds.config.set_seed(1)
        return current_generator().random()

    expected = draw()
    for number in itertools.count():
        try:
            interrupted_at_call(number, ds.GeneratorDataset(rows, ["x"]).map(abs).output_shapes)
            break
        except (KeyboardInterrupt, Swallowed):
            assert draw() == expected, number
    assert number > 100


def test_an_interrupt_just_after_a_pool_has_started_leaves_no_process(tmp_path):
    script = """
        import _thread, signal
        from workers.pool.local import Pool
        construct = Pool.__init__
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

        class Fuse:
            __del__ = staticmethod(_thread.interrupt_main)

        def construct_and_interrupt(*arguments):
            fuse = Fuse()  # freed with this frame, so the signal is first seen by the caller
            construct(*arguments)

        Pool.__init__ = construct_and_interrupt
        with one_epoch(ds.GeneratorDataset(range(4), ["x"], num_parallel_workers=2)) as rows:
            try:
                next(rows)
            except KeyboardInterrupt:
                print("interrupted")
        print(eventually(lambda: not descendants()))
    """
    assert run_script(tmp_path, script).split() == ["interrupted", "True"]


def test_a_generator_object_that_an_interrupt_has_ended_is_refused():
    def rows():
        yield 1
        raise KeyboardInterrupt

    data = ds.GeneratorDataset(rows(), ["x"])
    with pytest.raises(KeyboardInterrupt):
        len(data)
    with pytest.raises(ds.DatasetError, match="was interrupted"):
        first_column(data)


def by_the_clock():
    return iter(random.SystemRandom().sample(range(400), 400))


class ClockSampler:
    __iter__ = staticmethod(by_the_clock)


UNREPEATABLE = {
    "stream": lambda: ds.GeneratorDataset(by_the_clock, ["x"]),
    "stream with a steady start": lambda: (
        ds.GeneratorDataset(lambda: itertools.chain(range(100), by_the_clock()), ["x"])
        .map(np.negative, python_multiprocessing=True)
        .filter(lambda x: True)
    ),
    "sampler": lambda: ds.GeneratorDataset(range(400), ["x"], sampler=ClockSampler()),
}


@pytest.mark.parametrize("name", UNREPEATABLE)
def test_a_replay_that_gives_other_rows_raises_before_any_is_delivered(name, caplog):
    with one_epoch(UNREPEATABLE[name]().batch(10)) as first:
        assert len(list(itertools.islice(first, 20))) == 20
        state = json.loads(json.dumps(first.state_dict()))
    second = one_epoch(UNREPEATABLE[name]().batch(10))
    second.load_state_dict(state)
    with pytest.raises(ds.DatasetError, match=r"other rows in a replay.*set_check_replay"):
        next(second)
    ds.config.set_check_replay(False)
    with one_epoch(UNREPEATABLE[name]().batch(10)) as third:
        third.load_state_dict(state)
        assert len(next(third)[0]) == 10 and "other rows in a replay" in caplog.text


def test_a_filter_that_draws_by_the_clock_repeats_no_row_after_a_resume():
    data = ds.GeneratorDataset(range(400), ["x"], shuffle=False).filter(lambda x: os.urandom(1)[0] < 200)
    with one_epoch(data.batch(10)) as first, one_epoch(data.batch(10)) as second:
        found = [x for (batch,) in itertools.islice(first, 20) for x in batch]
        second.load_state_dict(first.state_dict())
        found += [x for (batch,) in second for x in batch]
    assert found == sorted(set(found)) and found[-1] > 380


def test_draws_in_a_later_stage_on_a_thread_do_not_spoil_a_replay():
    def build():
        return ds.GeneratorDataset(lambda: iter(range(40)), ["x"]).map(lambda x: x + np.random.rand())

    with one_epoch(build().filter(lambda x: True).batch(4)) as first:
        next(first)
        second = one_epoch(build().filter(lambda x: True).batch(4))
        second.load_state_dict(first.state_dict())
    assert [int(x) for (batch,) in second for x in batch] == list(range(4, 40))
