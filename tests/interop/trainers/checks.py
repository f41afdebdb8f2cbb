from tests.interop.trainers.data import ROWS


def assert_epochs_are_whole_and_differ(outcome, place):
    """`place` is where a step's record has its ids."""
    ids = [index for step in zip(*outcome.steps, strict=True) for rank in step for index in rank[place]]
    epochs = [ids[start : start + ROWS] for start in range(0, len(ids), ROWS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * 3
    assert epochs[0] != epochs[1] != epochs[2] != epochs[0]


def assert_no_row_is_read_again(resumed, place):
    """For a run that was resumed in its last epoch."""
    trained = [index for steps in resumed.steps for step in steps for index in step[place]]
    assert sorted(resumed.reads) == sorted(trained)
