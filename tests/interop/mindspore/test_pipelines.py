"""The same pipelines through MindSpore and through this library: rows, columns, types, sizes and errors."""

from functools import partial
from pathlib import Path

import pytest

from tests.interop.mindspore import observing

pytestmark = pytest.mark.timeout(600)  # the first test of each kind waits for all of MindSpore's answers

SEEDS = list(range(240))
LINES = Path(__file__).with_name("expressions.txt").read_text().splitlines()
EXPRESSIONS = [line for line in LINES if not line.startswith("#")]
DIFFERENCES = EXPRESSIONS[EXPRESSIONS.index(LINES[LINES.index("# Listed differences") + 1]) :]


def agree(ours, theirs):
    """An error that has several types agrees with each of them."""
    if ours.keys() == theirs.keys() == {"building"}:
        return theirs["building"] in ours["building"].split(" or ")
    return ours == theirs


@pytest.fixture(scope="module")
def their_plans():
    return observing.isolated(partial(observing.observe_plan, "mindspore.dataset"), SEEDS)


@pytest.fixture(scope="module")
def their_expressions():
    return observing.isolated(partial(observing.observe_expression, "mindspore.dataset"), EXPRESSIONS)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_pipeline(seed, their_plans):
    if isinstance(their_plans[seed], str):
        pytest.skip(f"MindSpore {their_plans[seed]}")
    assert observing.observe_plan("loader", seed) == their_plans[seed], observing.generated_plan(seed)


def test_mindspore_ran_nearly_all_of_them(their_plans):
    assert sum(isinstance(answer, dict) and "rows" in answer for answer in their_plans.values()) > 190


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression, their_expressions):
    ours, theirs = observing.observe_expression("loader", expression), their_expressions[expression]
    assert agree(ours, theirs) is (expression not in DIFFERENCES), (ours, theirs)


def test_the_ocr_example():
    (theirs,) = observing.isolated(observing.observe_ocr, ["mindspore.dataset"]).values()
    assert theirs["get_col_names"] == ["images", "image_masks", "labels", "label_masks"]
    assert [len(batch[0][1][2]) for batch in theirs["rows"][0]] == [7, 7, 3]
    assert observing.observe_ocr("loader") == theirs
