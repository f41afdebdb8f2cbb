"""Real process groups on loopback: their ranks divide the rows, end together and share a state."""

import numpy as np
import pytest


def together(outcome, step=0, fact=0):
    return sorted(row for steps in outcome.steps for row in steps[step][fact])


def test_a_pipeline_follows_torchs_seed(train):
    (first, again, other), *_ = train("torch_seeded").steps
    assert first == again and first[0] != other[0] and first[1] != first[2]


@pytest.mark.parametrize("how", ["torch", "config"])
def test_ranks_that_are_seeded_apart_share_their_order_and_their_split(train, how):
    outcome = train("seeded_apart", 2, how=how)
    (first, held_out), (second, _) = outcome.steps[1]
    assert held_out == outcome.steps[0][0][1] and set(first) != set(second)
    assert sorted(together(outcome) + held_out) == sorted(together(outcome, 1) + held_out) == list(range(60))


def test_a_loader_may_be_built_before_the_process_group(train):
    outcome = train("built_before_the_group", 2)
    assert together(outcome) == list(range(60)) and outcome.steps[1][0][1:] == [12, 6]


@pytest.mark.parametrize("steps", [1, None])
def test_one_rank_may_iterate_alone(train, steps):
    outcome = train("one_rank_alone", 2, steps=steps)
    assert together(outcome) == together(outcome, 1) == list(range(60))
    assert outcome.steps[0][0] != outcome.steps[0][1]


@pytest.mark.parametrize(("what", "cure"), [("no shard", "Add shard()"), ("other files", "the same files")])
def test_ranks_that_would_share_rows_are_refused(train, what, cure):
    assert cure in train("refused", 2, what=what).steps[1][0][0]


@pytest.mark.parametrize("even", ["pad", "drop"])
def test_ranks_end_together_after_a_filter(train, even):
    for (many, rest), (few, its_rest) in zip(*train("uneven", 2, even=even).steps, strict=True):
        assert len(many) == len(few) and (rest, its_rest) == (many[-2:], few[-2:])
        assert len(set(map(tuple, many))) == len(many)
        assert (len(set(map(tuple, few))) < len(few)) == (even == "pad")


@pytest.mark.parametrize("how", ["group", "accelerate"])
def test_the_ranks_of_one_model_get_the_same_batches(train, how):
    first, same, other, its_same = (steps[0][0] for steps in train("in_a_mesh", 4, how=how).steps)
    assert first == same and other == its_same and not set(map(int, first)) & set(map(int, other))


def test_a_run_that_is_killed_on_4_and_2_ranks_and_ends_on_1_has_the_unbroken_losses(train):
    def losses(outcome):
        return np.mean(outcome.steps, axis=0).ravel().tolist()

    unbroken = train("language_model", 4, steps=14)
    four = train("language_model", 4, save=4, kill=True, steps=14)
    two = train("language_model", 2, save=5, kill=True, resume=four, steps=14)
    one = train("language_model", 1, resume=two, steps=14)
    assert losses(four)[:-1] + losses(two)[:-1] + losses(one) == pytest.approx(losses(unbroken), abs=1e-9)


@pytest.mark.parametrize(
    ("trainer", "rows", "even", "filtered"),
    [
        ("accelerate", 19, "pad", False),
        ("accelerate", 19, None, False),
        ("accelerate", 19, "pad", True),
        ("transformers", 19, "pad", True),
        ("transformers", 2, None, False),
        ("lightning", 19, "pad", False),
    ],
)
def test_an_evaluation_counts_each_row_once(train, trainer, rows, even, filtered):
    outcome = train("evaluated", 3, trainer=trainer, rows=rows, even=even, filtered=filtered)
    assert outcome.steps == [[[[n for n in range(rows) if n % 6 or not filtered]]]] * 3
