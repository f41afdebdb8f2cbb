import pytest

from tests.interop.trainers.checks import assert_epochs_are_whole_and_differ, assert_no_row_is_read_again

PROGRAM = "with_trainer"
STEPS = {"max_steps": 18}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("rows", {}),
        ("rows", {"dataloader_persistent_workers": True}),
        ("stream", STEPS),
        ("pipeline", {}),
        ("filtered", STEPS),
        ("endless", STEPS),
    ],
    ids=str,
)
def test_one_process(assert_resumes, kind, options):
    unbroken, resumed = assert_resumes(
        PROGRAM, [6, 8, 15] if kind == "stream" else [6, 15], kind=kind, **options
    )
    assert_epochs_are_whole_and_differ(unbroken, 0)
    if kind in ("rows", "stream"):  # a pipeline's workers read ahead, into another epoch
        assert_no_row_is_read_again(resumed, 0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("rows", {}), ("stream", {"max_steps": 9}), ("to_torch", {}), ("filtered", {"max_steps": 9})],
)
def test_two_processes(assert_resumes, kind, options):
    unbroken, _ = assert_resumes(PROGRAM, [4], ranks=2, kind=kind, **options)
    assert_epochs_are_whole_and_differ(unbroken, 0)


@pytest.mark.parametrize(("kind", "options"), [("rows", {}), ("pipeline", {}), ("stream", {"max_steps": 6})])
def test_gradient_accumulation(assert_resumes, kind, options):
    assert_resumes(PROGRAM, [3], kind=kind, gradient_accumulation_steps=4, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_streaming_dataset_resumes_from_its_own_state(assert_resumes, workers):
    _, resumed = assert_resumes(PROGRAM, [6, 15], kind="datasets", dataloader_num_workers=workers, **STEPS)
    assert_no_row_is_read_again(resumed, 0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_endless_stream_of_packed_items(assert_resumes, ranks):
    assert_resumes(PROGRAM, [5], ranks=ranks, kind="packed", max_steps=9)


def test_a_shuffle_buffer_is_kept(assert_resumes):
    unbroken, _ = assert_resumes(PROGRAM, [8], kind="shuffle buffer", **STEPS)
    assert_epochs_are_whole_and_differ(unbroken, 0)


@pytest.mark.parametrize(("kind", "batch"), [("rows", 1), ("rows", 6), ("stream", 7), ("pipeline", 10)])
def test_a_checkpoint_on_preemption_keeps_the_batches_of_its_unfinished_step(train, kind, batch):
    options = {"kind": kind, "gradient_accumulation_steps": 2, "max_steps": 7, "enable_jit_checkpoint": True}
    resumed = train(PROGRAM, resume=train(PROGRAM, preempt_at=batch, **options), **options)
    rest = train(PROGRAM, **options).steps[0][(batch - 1) // 2 * 2 :]
    assert [ids for ids, _ in resumed.steps[0]] == [ids for ids, _ in rest]


def test_the_order_is_the_plain_trainers_and_a_crash_is_survived(train):
    ours, theirs = train(PROGRAM, kind="rows", crash_at=7), train(PROGRAM, kind="rows", mixin=False)
    assert [ids for ids, _ in ours.steps[0]] == [ids for ids, _ in theirs.steps[0]]
    assert "it was replaced" in ours.output


@pytest.mark.parametrize("kind", ["rows", "pipeline"])
def test_a_checkpoint_without_a_position_resumes_by_skipping(train, kind):
    killed = train(PROGRAM, save=8, kill=True, kind=kind)
    (killed.folder / "saved/checkpoint-8/loader_rank_0.json").unlink()
    resumed, unbroken = train(PROGRAM, resume=killed, kind=kind), train(PROGRAM, kind=kind)
    assert [ids for ids, _ in resumed.steps[0]] == [ids for ids, _ in unbroken.steps[0][8:]]
    assert "has no position for the loader" in resumed.output


def test_ignore_data_skip_starts_the_epoch_again(train):
    killed = train(PROGRAM, save=2, kill=True, kind="pipeline")
    resumed = train(PROGRAM, resume=killed, kind="pipeline", ignore_data_skip=True)
    assert resumed.steps[0][:3] == killed.steps[0]


@pytest.mark.parametrize("kind", ["rows", "extra column"])
def test_evaluation_and_prediction(train, kind):
    outcome = train(
        PROGRAM, kind=kind, evaluate=True, num_train_epochs=1, eval_strategy="steps", eval_steps=4
    )
    assert outcome.steps[0][6:] == [[True, 24]]
