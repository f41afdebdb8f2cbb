import pickle
import sys
import threading
import traceback

import numpy as np
import pytest

import loader as ds
from tests.processes import Rows, one_epoch

RULE = "-" * 66
USER = "Exception thrown from user defined Python function in dataset. \n\n"
PIPELINE = "Exception thrown from dataset pipeline. Refer to 'Dataset Pipeline Error Message'. \n\n"
PYTHON_TITLE = f"{RULE}\n- Python Call Stack: \n{RULE}\n"
MESSAGE_TITLE = f"{RULE}\n- Dataset Pipeline Error Message: \n{RULE}\n[ERROR] "
LIBRARY_TITLE = f"{RULE}\n- C++ Call Stack: (For framework developers) \n{RULE}\n"


def source(make=int, workers=2, length=40, **options):
    return ds.GeneratorDataset(
        Rows(length, make), ["x"], shuffle=False, num_parallel_workers=workers, **options
    )


def until_error(dataset):
    rows, iterator = [], one_epoch(dataset)
    with pytest.raises(ds.DatasetError) as caught:
        rows.extend(row[0].tolist() for row in iterator)
    with pytest.raises(ds.DatasetError) as again:
        list(iterator)
    assert str(again.value) == str(caught.value)
    return rows, caught.value


def fail_on_13(value):
    if value == 13:
        raise KeyError("unlucky")
    return value


def assert_user_layout(error, function="fail_on_13"):
    text = str(error)
    assert isinstance(error, RuntimeError) and text.startswith(USER + PYTHON_TITLE)
    assert text.index(f"in {function}") < text.index(MESSAGE_TITLE) < text.index(LIBRARY_TITLE)
    assert function in [frame.name for frame in traceback.extract_tb(error.__cause__.__traceback__)]


@pytest.mark.parametrize(("workers", "processes"), [(1, True), (3, True), (3, False)])
def test_a_source_that_raises(workers, processes):
    rows, error = until_error(source(fail_on_13, workers, python_multiprocessing=processes).batch(4))
    assert rows == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    assert_user_layout(error)
    assert (error.stage, error.index, error.indices) == ("source(GeneratorDataset)", 13, None)
    assert "source row 13" in str(error) and isinstance(error.__cause__, KeyError)


def test_a_generator_that_raises():
    rows, error = until_error(ds.GeneratorDataset(lambda: map(fail_on_13, range(40)), ["x"]))
    assert rows == list(range(13)) and error.index == 13
    assert_user_layout(error)


@pytest.mark.parametrize("source_workers", [1, 2])
@pytest.mark.parametrize("processes", [True, False])
def test_a_map_that_raises(source_workers, processes):
    rows, error = until_error(
        source(workers=source_workers).map(fail_on_13, python_multiprocessing=processes)
    )
    assert rows == list(range(13))
    assert_user_layout(error)
    assert "map operation: [PyFunc] failed. " in str(error)
    assert (error.stage, error.index) == ("map(fail_on_13)", 13)


def test_the_source_row_is_named_after_a_shuffle_and_a_cut():
    data = source(lambda i: 100 - i, length=100).filter(lambda x: x % 2).shuffle(8).map(fail_on_13)
    assert until_error(data)[1].index == 87


@pytest.mark.parametrize("processes", [True, False])
def test_a_per_batch_map_that_raises(processes):
    def collate(values, info):
        return np.array([fail_on_13(value) for value in values])

    rows, error = until_error(source().batch(4, per_batch_map=collate, python_multiprocessing=processes))
    assert len(rows) == 3
    assert_user_layout(error)
    assert (error.stage, error.index, error.indices) == (
        "batch(4, per_batch_map=collate)",
        None,
        [12, 13, 14, 15],
    )
    assert "signature" not in str(error)


def test_a_collator_written_for_a_list_of_samples_gets_advice():
    def collate(batch, info):
        return batch

    pairs = ds.GeneratorDataset(Rows(8, lambda i: (i, i)), ["image", "label"], num_parallel_workers=2)
    data = pairs.batch(4, per_batch_map=collate, output_columns=["a", "b", "c", "d"])
    assert (len(data), data.get_col_names()) == (2, ["a", "b", "c", "d"])
    text = str(until_error(data)[1])
    assert text.startswith(USER)
    steps = [
        "takes 2 positional arguments but 3 were given",
        "['image', 'label']",
        "f(image, label, batch_info)",
    ]
    assert text.index(steps[0]) < text.index(steps[1]) < text.index(steps[2]) < text.index("collate_fn=f")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("odd_row", "words"), [(np.zeros(1), "different shapes"), (np.zeros(3, np.float32), "different types")]
)
def test_rows_that_differ_in_a_batch(workers, odd_row, words):
    rows, error = until_error(source(lambda i: odd_row if i == 6 else np.zeros(3), workers).batch(4))
    text = str(error)
    assert len(rows) == 1 and error.indices == [4, 5, 6, 7]
    assert text.startswith(PIPELINE + MESSAGE_TITLE) and words in text
    assert LIBRARY_TITLE in text and "Python Call Stack" not in text


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crop_larger_than_its_image(workers):
    _, error = until_error(
        source(lambda i: np.zeros((4, 4, 3), np.uint8), workers).map(ds.vision.RandomCrop(5))
    )
    text = str(error)
    assert text.startswith("Shape is incorrect. \n\n") and "map operation: [RandomCrop] failed. " in text
    assert LIBRARY_TITLE in text and "Python Call Stack" not in text and error.index == 0


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class HoldsLock(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.lock = threading.Lock()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: NeedsTwo("salt", "pepper"), "NeedsTwo: salt and pepper"),
        (lambda: HoldsLock("locked out"), "HoldsLock: locked out"),
        (lambda: SystemExit("enough"), "SystemExit: enough"),
        (lambda: StopIteration("early"), "StopIteration: early"),
    ],
)
def test_awkward_exceptions_keep_their_message_and_traceback(workers, build, words):
    def throw(value):
        raise build()

    _, error = until_error(source(workers=workers).map(throw))
    assert str(error).startswith(USER) and words in str(error) and "in throw" in str(error)
    assert error.index == 0


def test_a_chain_of_causes_survives():
    def throw(value):
        raise OSError(2, "gone", "file.bin") from ValueError("root")

    cause = until_error(source().map(throw))[1].__cause__
    assert (type(cause), cause.filename, repr(cause.__cause__)) == (
        FileNotFoundError,
        "file.bin",
        "ValueError('root')",
    )


def test_an_exception_class_of_the_main_script_keeps_its_identity(monkeypatch):
    kind = type("ScriptError", (Exception,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "ScriptError", kind, raising=False)

    def throw(value):
        raise kind

    assert type(until_error(source().map(throw))[1].__cause__) is kind


def test_a_result_that_cannot_be_pickled():
    rows, error = until_error(source(lambda i: {"handle": threading.Lock()} if i == 5 else i))
    assert rows == [0, 1, 2, 3, 4] and error.index == 5
    assert "pickling a result" in str(error) and "_thread.lock" in str(error) and "Traceback" in str(error)


def test_a_row_that_cannot_be_sent_to_a_worker():
    data = source(lambda i: {"handle": threading.Lock()}, workers=1).map(dict, python_multiprocessing=True)
    assert "_thread.lock" in str(until_error(data)[1])


def test_the_error_itself_pickles_whole():
    error = until_error(source(fail_on_13))[1]
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.stage, copy.index, repr(copy.__cause__)) == (
        str(error),
        error.stage,
        13,
        "KeyError('unlucky')",
    )
