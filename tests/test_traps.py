"""One warning for a program that runs but is needlessly slow, and none for another."""

import time

import pytest

import loader as ds
from loader._core import settings
from loader._execution import traps


@pytest.mark.parametrize(
    ("options", "step_seconds", "warnings"),
    [
        ({}, 0, 1),
        ({}, 0.03, 0),
        ({"num_parallel_workers": 2}, 0, 0),
        ({"python_multiprocessing": False}, 0, 0),
    ],
)
def test_a_trainer_that_waits_for_one_thread(monkeypatch, caplog, options, step_seconds, warnings):
    monkeypatch.setattr(traps, "_LEAST_WAIT_SECONDS", 0.15)
    settings.change(num_parallel_workers=2, prefers_workers=False)  # as for MindSpore
    for _ in ds.GeneratorDataset(range(40), ["x"], num_parallel_workers=1).map(
        lambda x: time.sleep(0.01) or x, **options
    ):
        time.sleep(step_seconds)
    assert ["num_parallel_workers" in message for message in caplog.messages] == [True] * warnings
