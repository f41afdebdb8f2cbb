"""Names, signatures and argument checks are MindSpore's."""

import enum
import inspect

import mindspore
import mindspore.dataset.vision as theirs
import numpy as np
import pytest

from loader import vision
from tests.vision.bad_arguments import BAD_ARGUMENTS
from tests.vision.support import build


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in listed if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"]


@pytest.mark.parametrize("name", sorted(set(vision.__all__) - {"RepeatedAugmentationSampler", "draw_grid"}))
def test_signature(name):
    ours, expected = getattr(vision, name), getattr(theirs, name)
    if isinstance(ours, enum.EnumType):
        assert ours.__members__ == expected.__members__
    elif inspect.isclass(ours):
        assert parameters(ours.__init__) == parameters(expected.__init__)
    else:
        assert len(parameters(ours)) == len(parameters(expected))


def test_every_other_name_says_that_it_is_not_built():
    names = {name for name, value in vars(theirs).items() if callable(value)} - set(vision.__all__)
    assert names
    for name in names:
        with pytest.raises(AttributeError, match=f"{name}.* not built"):
            getattr(vision, name)


@pytest.mark.parametrize(("text", "error"), BAD_ARGUMENTS)
def test_mindspore_refuses_with_the_same_type(text, error):
    with pytest.raises(error):
        build(text, theirs)


def test_mindspore_types_are_understood():
    image = np.zeros((2, 2, 3), np.uint8)
    assert vision.ToTensor(mindspore.float16)(image).dtype == np.float16
    assert vision.ToType(mindspore.int32)(image).dtype == np.int32
