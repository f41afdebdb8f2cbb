"""The names and paths that MindSpore programs use, as far as they need no MindSpore."""

import copy
import importlib
import pickle

import numpy as np
import pytest

import loader as ds
import loader.mindspore as for_mindspore
from loader.sources.base import SourceDataset
from tests.small import epochs, ten, values


def test_attributes_read_as_the_getters_do_and_may_be_assigned():
    data = ten().batch(4).repeat(2)
    assert (data.dataset_size, data.batch_size, data.column_names) == (6, 4, ["a"])
    assert isinstance(data, ds.RepeatDataset) and not isinstance(ten(), ds.RepeatDataset)
    data.dataset_size, data.batch_size, data.column_names = 5, "mine", "mine"
    assert (len(data), data.get_dataset_size(), len(values(data)), data.get_batch_size()) == (5, 5, 6, 4)
    data.dataset_size = None
    assert (len(data), data.batch_size) == (6, "mine")


def test_true_is_a_batch_of_one():
    assert values(ten().take(2).batch(True)) == [[0], [1]]


def test_a_sampler_with_only_getitem_and_len():
    class Backwards:
        def __getitem__(self, position):
            return (9 - position) % 10  # never an IndexError

        def __len__(self):
            return 3

    data = ds.GeneratorDataset(range(10), "a", sampler=Backwards())
    assert (len(data), epochs(data, 2)) == (3, [[9, 8, 7]] * 2)


@pytest.mark.parametrize("package", ["loader", "loader.mindspore"])
@pytest.mark.parametrize(
    ("path", "name"),
    [
        (".engine", "GeneratorDataset"),
        (".engine.datasets", "BatchDataset"),
        (".engine.datasets_user_defined", "GeneratorDataset"),
        (".engine.datasets_vision", "CocoDataset"),
        (".engine.datasets_standard_format", "MindDataset"),
        (".engine.samplers", "DistributedSampler"),
        (".engine.iterators", "DictIterator"),
    ],
)
def test_the_engines_paths(package, path, name):
    facade = importlib.import_module(package)
    assert getattr(importlib.import_module(package + path), name) is getattr(facade, name)
    assert facade.engine.datasets.Dataset is ds.Dataset


def test_loader_mindspore_has_the_same_names_and_modules():
    assert set(ds.__all__) - set(for_mindspore.__all__) == {"Tensor"}
    for name in set(ds.__all__) - {"Tensor", "vision"}:
        ours, plain = getattr(for_mindspore, name), getattr(ds, name)
        if isinstance(plain, type) and issubclass(plain, SourceDataset):
            assert issubclass(ours, plain) and issubclass(ours, for_mindspore.MindSporeMixin)
        elif name.startswith(("from_", "read_")):
            assert ours.__wrapped__ is plain
        else:
            assert ours is plain
    for path in ["config", "text.utils", "transforms.c_transforms", "vision.py_transforms"]:
        assert importlib.import_module(f"loader.mindspore.{path}") is importlib.import_module(
            f"loader.{path}"
        )
    assert ds.transforms.vision is ds.vision
    assert for_mindspore.vision.CenterCrop is ds.vision.c_transforms.CenterCrop
    assert for_mindspore.vision.Resize is ds.vision.Resize


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from loader import CelebADataset", "GeneratorDataset"),
        ("from loader.mindspore import CelebADataset", "GeneratorDataset"),
        ("from loader.engine.datasets_vision import CelebADataset", "GeneratorDataset"),
        ("import loader.audio", "own audio operations"),
        ("import loader.mindspore.audio.transforms", "own audio operations"),
        ("from loader.config import load", "setters"),
        ("from loader.vision import FiveCrop", "Crop"),
        ("from loader.mindspore.vision.c_transforms import FiveCrop", "Crop"),
        ("from loader.vision.utils import SliceMode", "function"),
        ("from loader.transforms.transforms import TensorOperation", "__call__"),
        ("from loader.text.transforms import BertTokenizer", "PythonTokenizer"),
    ],
)
def test_importing_a_name_that_is_not_built_says_what_to_use(statement, advice):
    with pytest.raises(ImportError, match=f"is part of MindSpore but is not built here.*{advice}"):
        exec(statement)


def test_other_missing_names_fail_as_usual():
    with pytest.raises(ImportError, match="cannot import name 'nonsense'"):
        exec("from loader.config import nonsense")
    assert importlib.util.find_spec("loader.nonsense") is None


def test_a_default_batch_points_to_the_framework_option():
    (batch,) = next(iter(ten().batch(2)))
    with pytest.raises(AttributeError, match=r"no attribute 'cuda'.*framework="):
        batch.cuda()
    assert type(batch).__name__ == "Tensor" and repr(batch) == "Tensor([0, 1])"
    assert type(pickle.loads(pickle.dumps(batch))) is ds.Tensor and not hasattr(batch, "to")


def shuffled():
    return for_mindspore.NumpySlicesDataset({"a": np.arange(12)}).map(np.negative).batch(3)


def loop(data, num_epochs=-1):
    return data.create_tuple_iterator(num_epochs=num_epochs, output_numpy=True)


def rest(batches):
    return [batch.tolist() for (batch,) in batches]


def test_every_operator_hands_the_behaviour_down_and_keeps_its_class():
    source = for_mindspore.NumpySlicesDataset({"a": [1, 2]}, shuffle=False)
    derived = [
        source.batch(1),
        source.repeat(2),
        ten() + source,
        ds.zip((ten("b"), source)),
        *source.split([1, 1]),
    ]
    assert all(isinstance(data, for_mindspore.MindSporeMixin) for data in derived)
    assert isinstance(derived[0], ds.BatchDataset) and isinstance(derived[2], ds.ConcatDataset)
    assert not hasattr(ten().batch(1), "state_dict")


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("steps", [0, 2, 4])
def test_the_dataset_saves_and_loads_for_its_iterator(steps, filtered):
    def make():
        return shuffled().filter(lambda a: True) if filtered else shuffled()

    data = make()
    with loop(data) as batches:
        rest(batches)
        for _ in range(steps):
            next(batches)
        rest(loop(data, 1))  # an evaluation in between
        state = data.state_dict()
        expected = [rest(batches), rest(batches)]
    assert (state["epoch"], state["position"]) == (1, steps)

    resumed = make()
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    if steps < 4:
        assert next(loop(resumed))[0].tolist() == expected[0][0]  # a look does not use the state up
    with loop(resumed, 3) as batches:
        assert [rest(batches), rest(batches)] == expected
    assert len(rest(loop(resumed, 1))) == 4


def test_a_new_iterator_for_each_epoch_resumes_only_once():
    ds.config.set_seed(1)
    data = shuffled()
    unbroken = epochs_of(data, range(3))
    data.set_epoch(1)
    batches = loop(data, 1)
    next(batches)
    del batches
    resumed = shuffled()
    resumed.load_state_dict(data.state_dict())
    assert epochs_of(resumed, [1, 2]) == [unbroken[1][1:], unbroken[2]]


def epochs_of(data, numbers):
    return [data.set_epoch(number) or rest(loop(data, 1)) for number in numbers]


def test_a_state_of_another_pipeline_is_refused_at_once():
    with pytest.raises(ValueError, match="another pipeline"):
        shuffled().take(1).load_state_dict(shuffled().state_dict())


def test_copies_keep_the_behaviour_and_leave_iterators_behind():
    data = shuffled()
    with loop(data) as batches:
        next(batches)
        for twin in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
            assert type(twin) is type(data) and twin.state_dict()["position"] == 0
