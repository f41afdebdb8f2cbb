import os
import threading

import numpy as np
import pytest

import loader as ds
from loader import config
from tests.small import count, rest, ten, values

Mode = config.ErrorSamplesMode

# The name, the default, another value, one of a wrong type and one out of range.
PAIRS = [
    ("seed", 5489, 0, True, 2**32),
    ("prefetch_size", 16, 1, 1.0, 0),
    ("enable_shared_mem", True, False, 1, None),
    ("enable_watchdog", True, False, 1, None),
    ("multiprocessing_timeout_interval", 300, 5, "5", 0),
    ("multiprocessing_start_method", "fork", "spawn", 1, "forkserver"),
    ("error_samples_mode", Mode.RETURN, Mode.SKIP, 1, None),
    ("error_samples_budget", None, 0, 1.0, -1),
    ("task_timeout", None, 0.5, "1", 0),
    ("worker_memory_limit", None, 2**30, 1.0, 0),
    ("worker_init_fn", None, print, 1, None),
    ("debug_mode", False, True, 1, None),
    ("fast_recovery", True, False, 1, None),
    ("callback_timeout", 60, 1, 1.0, 0),
    ("monitor_sampling_interval", 1000, 1, 1.0, 0),
    ("autotune_interval", 0, 1, 1.0, -1),
    *(
        (name, False, True, 1, None)
        for name in ("numa_enable", "auto_num_workers", "enable_autotune", "auto_offload")
    ),
]


@pytest.mark.parametrize(("name", "default", "other", "wrong_type", "out_of_range"), PAIRS)
def test_pair(name, default, other, wrong_type, out_of_range):
    get, set_ = getattr(config, f"get_{name}"), getattr(config, f"set_{name}")
    assert get() == default
    set_(other)
    with pytest.raises(TypeError):
        set_(wrong_type)
    if out_of_range is not None:
        with pytest.raises(ValueError):
            set_(out_of_range)
    assert get() == other


def test_more_workers_than_cores_are_allowed():
    assert 1 <= config.get_num_parallel_workers() <= os.cpu_count()
    config.set_num_parallel_workers(64)
    assert config.get_num_parallel_workers() == 64
    with pytest.raises(ValueError):
        config.set_num_parallel_workers(10**6)


def test_iterator_mode():
    assert config.get_iterator_mode() == {"do_copy": False, "parallel_convert": False}
    config.set_iterator_mode(do_copy=True)
    assert config.get_iterator_mode() == {"do_copy": True, "parallel_convert": False}
    data = ds.GeneratorDataset([np.zeros(10**5)], "a", num_parallel_workers=2).batch(1)
    assert next(data.create_tuple_iterator(output_numpy=True))[0].flags.owndata


def test_enums():
    assert [(mode.name, int(mode)) for mode in Mode] == [("RETURN", 0), ("REPLACE", 1), ("SKIP", 2)]
    assert list(ds.Shuffle) == ["false", "adaptive", "global", "partial", "files", "infile"]


def test_set_seed_seeds_numpy_too():
    config.set_seed(3)
    assert np.random.rand() == np.random.RandomState(3).rand()


def test_an_iterator_keeps_the_settings_that_it_was_created_under():
    config.set_seed(1)
    expected, iterator = values(count(50)), count(50).create_tuple_iterator()
    config.set_seed(2)
    assert rest(iterator) == expected


def test_debug_mode_runs_everything_in_the_calling_thread():
    places = set()

    def note(value, *info):
        places.add((os.getpid(), threading.get_ident()))
        return value

    config.set_debug_mode(True)
    data = ten(num_parallel_workers=2).map(note, python_multiprocessing=False, num_parallel_workers=2)
    data = data.filter(note, num_parallel_workers=2, python_multiprocessing=True)
    data = data.batch(9, per_batch_map=note, python_multiprocessing=True)
    assert values(data) == [list(range(1, 10))]
    assert places == {(os.getpid(), threading.get_ident())}


@pytest.mark.parametrize(
    ("owner", "name", "advice"),
    [
        (ds, "CelebADataset", "GeneratorDataset"),
        (ds, "TakeDataset", "Use Dataset"),
        (config, "load", "setters"),
        (ten(), "send", "to_device"),
        (ten(), "source_len", "get_dataset_size"),
    ],
)
def test_a_mindspore_name_that_is_not_built_says_what_to_use(owner, name, advice):
    with pytest.raises(NotImplementedError, match=f"{name} is part of MindSpore.*{advice}"):
        getattr(owner, name)
    assert not hasattr(owner, name)
    with pytest.raises(AttributeError, match="no attribute 'nonsense'"):
        _ = owner.nonsense
