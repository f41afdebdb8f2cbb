import pytest

from tests.interop.trainers.checks import assert_epochs_are_whole_and_differ, assert_no_row_is_read_again

PROGRAM = "with_lightning"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("rows", {}),
        ("rows", {"persistent": True}),
        ("torchdata's", {}),
        ("stream", {}),
        ("pipeline", {}),
        ("endless", {}),
    ],
    ids=str,
)
def test_limit_train_batches_with_a_checkpoint_on_the_last_step(assert_resumes, kind, options):
    unbroken, _ = assert_resumes(PROGRAM, [4, 6], kind=kind, limit_train_batches=4, **options)
    assert [epoch for epoch, _, _ in unbroken.steps[0]] == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("when", ["epoch", "validation"])
@pytest.mark.parametrize(("kind", "limit"), [("rows", 4), ("rows", 1.0), ("pipeline", 4)])
def test_a_checkpoint_at_the_end_of_an_epoch(assert_resumes, kind, limit, when):
    assert_resumes(PROGRAM, [2], kind=kind, when=when, limit_train_batches=limit)


@pytest.mark.parametrize("kind", ["stream", "filtered"])
def test_the_batch_that_is_read_ahead_is_not_lost(assert_resumes, kind):
    _, resumed = assert_resumes(PROGRAM, [5, 6, 15], kind=kind)
    assert_resumes(PROGRAM, [1], kind=kind, when="epoch")
    if kind == "stream":
        assert_no_row_is_read_again(resumed, 1)


def test_an_endless_pipeline(assert_resumes):
    unbroken, _ = assert_resumes(PROGRAM, [8], kind="endless", max_steps=18)
    assert_epochs_are_whole_and_differ(unbroken, 1)


def test_an_endless_stream_of_packed_items_on_two_ranks(assert_resumes):
    assert_resumes(PROGRAM, [5], ranks=2, kind="packed", max_steps=9, strategy="ddp", workers=1)


def test_a_pipeline_that_is_made_anew_for_each_epoch(assert_resumes):
    unbroken, _ = assert_resumes(PROGRAM, [8], kind="pipeline", reload_dataloaders_every_n_epochs=1)
    assert_epochs_are_whole_and_differ(unbroken, 1)


@pytest.mark.parametrize("kind", ["rows", "torchdata's", "stream", "pipeline", "filtered"])
def test_two_processes(assert_resumes, kind):
    unbroken, resumed = assert_resumes(PROGRAM, [7], ranks=2, kind=kind, strategy="ddp", workers=1)
    if kind == "stream":
        assert_no_row_is_read_again(resumed, 1)
    else:
        assert_epochs_are_whole_and_differ(unbroken, 1)
