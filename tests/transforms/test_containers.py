import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from loader import vision
from loader._core.errors import DatasetError
from loader._core.operation import runs_user_code
from loader._core.randomness import Draws, seed_direct_calls
from loader.transforms import (
    Compose,
    Concatenate,
    Duplicate,
    Fill,
    OneHot,
    RandomApply,
    RandomChoice,
    RandomOrder,
    TypeCast,
    not_random,
)
from tests.small import rows, values


@pytest.fixture(autouse=True)
def seeded():
    seed_direct_calls(1)


def appending(letter):
    return lambda text: text + letter


def test_compose_spreads_tuples_and_passes_other_values_raw():
    seen = []
    steps = [Duplicate(), Compose([Concatenate(), len]), lambda size: seen.append(size) or [size], OneHot(5)]
    assert Compose(steps)([7, 8]).tolist() == [0, 0, 0, 0, 1]
    assert [type(size) for size in seen] == [int]


def test_compose_returns_a_tuple_around_pillow_as_mindspore_does():
    assert Compose([lambda image: image.size[0]])(Image.new("L", (3, 2))) == (3,)
    assert Compose([vision.ToPIL(), lambda image: image.mode])(np.zeros((2, 2, 3), "uint8")) == ("RGB",)
    assert Compose([Compose([RandomOrder([abs])]), repr])(-1) == ("1",)


def test_a_call_on_arrays_gives_arrays_and_passes_pillow_images_on_as_arrays():
    pixels = np.zeros((2, 3), "uint8")
    for kind in (Compose, RandomChoice):
        assert kind([Image.fromarray])(pixels).shape == (2, 3)
    assert RandomApply([Image.fromarray, lambda image: image.shape[1]], 1)(pixels).dtype == np.int64
    assert RandomApply([vision.ToPIL(), lambda image: image.rotate(90, expand=True)], 1)(pixels).shape == (
        3,
        2,
    )
    assert Compose([lambda image: {"size": image.size}])(pixels) == {"size": 6}


def test_one_container_may_be_called_inside_the_function_of_another():
    inner = Compose([np.transpose, Image.fromarray])
    outer = Compose([Image.fromarray, lambda image: Image.fromarray(inner(image))])
    assert outer(np.zeros((2, 3), "uint8")).shape == (3, 2)


def test_in_a_map_a_pillow_image_leaves_a_container_as_it_is():
    steps = [RandomApply([Compose([Image.fromarray])], 1), lambda image: image.mode]
    assert values(rows(np.zeros((2, 3), "uint8")).map(steps)) == ["L"]


def test_compose_flattens_all_but_random_containers():
    cast, fill = TypeCast(int), Fill(1)
    maybe = RandomApply([Compose([fill])])
    assert Compose([Compose([cast, Compose([abs])]), maybe]).flatten() == [cast, abs, maybe]


def test_compose_tells_the_planner_what_it_holds():
    assert not Compose([Fill(1), not_random(appending("a"))]).random
    assert Compose([Compose([RandomChoice([Fill(1)])])]).random
    assert runs_user_code([Compose([RandomApply([abs])])])
    assert not runs_user_code([Compose([RandomApply([Fill(1)])])])


def test_errors_keep_their_owner():
    with pytest.raises(DatasetError, match=r"\[OneHot\] failed"):
        Compose([abs, RandomChoice([OneHot(2)])])(5)
    with pytest.raises(ZeroDivisionError):
        Compose([Fill(0), lambda value: 1 / int(value)])(5)


@pytest.mark.parametrize(
    ("operation", "shares"),
    [
        (RandomApply([appending("a"), appending("b")], 0.25), {"ab": 0.25, "": 0.75}),
        (RandomApply([appending("a")], 0), {"": 1}),
        (RandomApply([appending("a")], 1), {"a": 1}),
        (RandomChoice(list(map(appending, "abc"))), dict.fromkeys("abc", 1 / 3)),
        (
            RandomOrder(list(map(appending, "abc"))),
            dict.fromkeys(["abc", "acb", "bac", "bca", "cab", "cba"], 1 / 6),
        ),
    ],
)
def test_distribution(operation, shares):
    counts = Counter(operation("") for _ in range(3000))
    assert {text: count / 3000 for text, count in counts.items()} == pytest.approx(shares, abs=0.03)


def test_one_draw_covers_all_columns():
    swap = RandomApply([lambda a, b: (b, a)])
    assert {swap(1, 2) for _ in range(50)} == {(1, 2), (2, 1)}


def test_members_draw_from_their_container_s_stream_whatever_the_stage():
    operation = RandomApply([RandomChoice([Fill(value) for value in range(100)])], 1)

    def draws(stream, stage):
        bound = pickle.loads(pickle.dumps(operation.on_stream(stream)))
        return Draws("task", lambda: stage).run(lambda: [int(bound(np.array(0))) for _ in range(8)])

    assert draws(0, stage=1) == draws(0, stage=2) != draws(1, stage=1)


@pytest.mark.parametrize("kind", [Compose, RandomApply, RandomChoice, RandomOrder])
@pytest.mark.parametrize(
    ("transforms", "error"), [([], ValueError), (abs, TypeError), ([1], TypeError), ([Duplicate], ValueError)]
)
def test_bad_lists(kind, transforms, error):
    with pytest.raises(error, match="transforms"):
        kind(transforms)
