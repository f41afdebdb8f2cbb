"""Statistics and the profiler, on pipelines with a planted bottleneck."""

import json
import time

import numpy as np
import pytest

import loader as ds
from tests.processes import Rows


def source(make=int, workers=1, length=60):
    return ds.GeneratorDataset(Rows(length, make), ["x"], num_parallel_workers=workers)


def wait(value):
    time.sleep(0.01)
    return value


def compute(value):
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    return value


def test_stats_count_what_happened():
    batches = source(lambda i: np.full(10_000, wait(i)), 2, 30).batch(4).create_dict_iterator(num_epochs=2)
    assert batches.stats().rows == 0
    assert len(list(batches)) == 8
    stats = batches.stats()
    assert (stats.steps, stats.rows, stats.workers, stats.restarts, stats.skipped_rows) == (8, 30, 2, 0, 0)
    assert 0.1 < stats.wait_seconds <= stats.seconds and 0 < stats.worker_utilization <= 1
    assert stats.shared_bytes >= 320_000
    list(batches)
    assert (batches.stats().rows, batches.stats().shared_bytes) == (60, 0)


def test_the_trainers_own_time_is_not_waiting():
    rows = iter(source(length=3))
    for _ in rows:
        time.sleep(0.1)
    assert rows.stats().seconds - rows.stats().wait_seconds >= 0.3 and rows.stats().workers == 1


@pytest.mark.parametrize(
    ("data", "bottleneck", "advice"),
    [
        (source(wait).map(np.negative), "source(GeneratorDataset)", "concurrency="),
        (source().map(wait, concurrency=2), "map(wait)", "If the storage can take more: concurrency=16"),
        (source(workers=2).map(np.negative).map(wait), "map(wait)", "mostly waits"),
        (source(workers=2).map(compute), "map(compute)", ".cache()"),
        (source().map(compute, None, None, 2, python_multiprocessing=False), "map(compute)", "processes"),
        (
            source().batch(1, per_batch_map=lambda x, info: wait(x)),
            "batch(1, per_batch_map=<lambda>)",
            "workers",
        ),
        (
            ds.GeneratorDataset(lambda: map(wait, range(60)), ["x"]).map(np.negative),
            "source(",
            "A stream runs once",
        ),
    ],
)
def test_the_planted_bottleneck_is_found(data, bottleneck, advice, capsys):
    report = data.batch(4).profile()
    assert report.bottleneck.startswith(bottleneck) and advice in " ".join(report.advice)
    assert max(report.stages, key=lambda stage: stage.share).stage == report.bottleneck
    assert sum(stage.share for stage in report.stages) == pytest.approx(1)
    assert f"Bottleneck: {report.bottleneck}" in capsys.readouterr().out


def test_the_slowest_rows_and_the_trace(tmp_path):
    def fetch(value):
        time.sleep({17: 0.6, 42: 0.3}.get(int(value), 0))
        return value

    report = source(workers=2).map(fetch).batch(4).profile(trace=tmp_path / "trace.json")
    assert [(row.index, row.stage) for row in report.slowest_rows[:2]] == [
        (17, "map(fetch)"),
        (42, "map(fetch)"),
    ]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    fetches = [event for event in events if event["name"] == "map(fetch)" and event["args"]]
    assert sorted(event["args"]["row"] for event in fetches) == list(range(60))
    assert all(event["ph"] == "X" and event["dur"] >= 0 and event["pid"] and event["tid"] for event in events)


def test_an_endless_pipeline_is_profiled_for_the_given_time():
    assert source(workers=2).repeat().batch(8).profile(seconds=0.2).steps > 0


def test_waiting_is_told_from_computing_in_one_task():
    report = source(wait, workers=2).map(compute).batch(4).profile()
    waiting = {stage.stage: stage.waiting for stage in report.stages}
    assert waiting["source(GeneratorDataset)"] > 0.9 > waiting["map(compute)"]


def test_the_cores_are_the_bottleneck_once_calls_overlap(tmp_path):
    data = source(length=120).map(wait, concurrency=120).map(compute).batch(4)
    report = data.profile(trace=tmp_path / "trace.json")
    assert report.bottleneck == "map(compute)" and "120 calls at once" in str(report)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(event["args"]["row"] for event in events if event["name"] == "map(wait)") == list(
        range(120)
    )
