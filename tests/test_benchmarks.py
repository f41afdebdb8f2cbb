import itertools
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import report
from benchmarks.consumer import Consumer
from benchmarks.model import ROOT, all_workloads
from benchmarks.ratios import ratio


def entry(name, role, speeds, **others):
    figures = {
        "stretches": [(speed, 1) for speed in speeds],
        "trainer_cpu": 0.1,
        "pss": 2**20,
        "first_batch": 0.01,
    }
    return {"name": name, "role": role, "settings": "", **figures, **others}


def result(entries, left_out=()):
    return {"workload": "w", "title": "Rows", "conditions": "Here.", "entries": entries, "left_out": left_out}


def test_each_ratio_is_over_the_rounds_that_both_ran():
    entries = [  # The machine halves its speed when the slower peer has left the race.
        entry("us", "ours", [400] * 8 + [200] * 8, steps={"mean": 0.021, "worst": 0.03}),
        entry("loader.torch", "ours", [320] * 8 + [160] * 8),
        entry("PyTorch", "peer", [160] * 8),
        entry("Grain", "peer", [200] * 8 + [100] * 8),
        entry("bare loop", "bare", [500] * 8 + [250] * 8),
    ]
    text = report.summary([result(entries)])
    assert "| `w` | Rows | 300 | Grain | **2.00x ± 0.00** | 80% ± 0 | 1.05x | 30 ms |" in text
    assert "2.00x to 2.00x" in text


def test_bursts_do_not_pass_for_speed():
    assert ratio([(100, 0.1), (100, 1.9)] * 4, [(100, 1.0)] * 8).value == pytest.approx(1)


def test_an_interval_holds_the_true_ratio_19_times_in_20():
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        machine = np.exp(random.normal(0, 0.1, 32).cumsum() / 2)
        found = ratio(
            *([(rows, 1) for rows in machine * random.normal(mean, mean / 10, 32)] for mean in (15, 10))
        )
        held += abs(found.value - 1.5) <= found.value * found.error
    assert 0.92 <= held / 400 <= 0.98


def test_the_headline_counts_every_race_and_a_doubtful_one_is_a_tie():
    speeds = [3] * 8, [1] * 8, [1, 4] * 4, [3] * 8
    results = [result([entry("us", "ours", ours), entry("Grain", "peer", [2] * 8)]) for ours in speeds]
    assert "Of all 4 races it wins 2, ties 1 and loses 1." in report.headline([*results, result([])])
    assert set(report.HEADLINES) <= set(all_workloads())


def test_what_did_not_run_is_named():
    assert "not measured" in report.summary([result([])])
    assert "Could not run on `w`: Grain." in report.details([result([entry("us", "ours", [1])], ["Grain"])])


def test_the_pages_have_the_marks_that_the_report_writes_between(tmp_path, monkeypatch):
    for name in ("README", "PAGE"):
        (tmp_path / name).write_text(getattr(report, name).read_text())
        monkeypatch.setattr(report, name, tmp_path / name)
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    report.store(
        {**result([entry("us", "ours", [3] * 8), entry("Grain", "peer", [2] * 8)]), "workload": "tiny-rows"}
    )
    assert report.write_pages() == [name for name in all_workloads() if name != "tiny-rows"]
    assert all("Grain | **1.50x ± 0.00** |" in page.read_text() for page in (report.README, report.PAGE))


def test_every_winner_is_a_setting_of_a_peer():
    for workload in all_workloads().values():
        for name, winner in workload.winners.items():
            setting = {key: value for key, value in winner.items() if key != "tuned"}
            assert setting in workload.all_contenders()[name].settings, (workload.name, name)


def test_the_ways_to_scale_tiny_rows_give_the_same_batch():
    names = "tiny-rows", "tiny-map-batches"
    (wanted,), (found,) = (all_workloads()[name].recipe(None).load([5, 3, 8]) for name in names)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_contender_that_loses_rows_is_refused():
    with pytest.raises(RuntimeError, match="had 6 rows, not 8"):
        Consumer(itertools.repeat([(np.zeros(3),)] * 2), epoch_rows=8).warm_up()


def test_a_quick_race_reports_this_library_and_the_bare_loop():
    arguments = ["--seconds", "1", "--no-loop", "-w", "ocr-collator", "-c", "batchloader", "bare"]
    command = [sys.executable, "-m", "benchmarks", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "| **batchloader** |" in result.stdout
    assert "| bare loop |" in result.stdout
