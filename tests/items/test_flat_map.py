import pytest

import loader as ds
from loader.testing import check_resume

LINES = ["a b", "", "c d e"] * 30


def words(line):
    for word in line.split():
        yield {"word": word}


@pytest.mark.parametrize("function", [str.split, words, lambda line: tuple(enumerate(line))])
def test_each_item_gives_any_number(function):
    expected = [item for line in LINES for item in function(line)]
    assert list(ds.from_items(LINES).flat_map(function).iterator(1)) == expected


def test_it_is_lazy_and_resumes():
    assert check_resume(lambda: ds.from_items(LINES).repeat().flat_map(str.split).batch(50).take(4), 1) == 5


def test_datasets_are_chained():
    assert list(ds.from_items([1, 2]).flat_map(lambda n: ds.from_items(range(n))).iterator(1)) == [0, 0, 1]


def test_a_result_that_is_no_list_names_its_row():
    with pytest.raises(ds.DatasetError, match="a list of items") as caught:
        list(ds.from_items([[1], "text"]).flat_map(lambda item: item).iterator(1))
    assert caught.value.index == 1
