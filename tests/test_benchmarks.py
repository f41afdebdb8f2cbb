import itertools
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import report
from benchmarks.consumer import Consumer
from benchmarks.model import ROOT, all_workloads


def entry(name, role, speed, tuned=False):
    figures = {"rows_per_second": speed, "trainer_cpu": 0.1, "pss": 2**20, "first_batch": 0.01}
    return {"name": name, "role": role, "tuned": tuned, "settings": "", **figures}


def result(entries, left_out=()):
    texts = {"workload": "w", "title": "rows, batches of 4", "conditions": "a machine", "date": "today"}
    return {**texts, "entries": entries, "left_out": left_out}


@pytest.mark.parametrize(("tuned", "cells"), [(200, "slow | **1.50x**"), (60, "PyTorch | **3.00x**")])
def test_the_ratio_is_to_the_fastest_peer_under_either_allocator(tuned, cells):
    entries = [
        entry("loader.torch", "ours", 400),
        entry("us", "ours", 300),
        entry("slow", "peer", 50),
        entry("slow", "peer", tuned, tuned=True),
        entry("PyTorch", "peer", 80),
        entry("PyTorch", "peer", 100, tuned=True),
        entry("bare loop", "bare", 1000, tuned=True),
    ]
    assert f"| `w` | rows | 300 | {cells} |" in report.summary([result(entries)])
    assert "4.00x to 4.00x" in report.summary([result(entries)])


def test_what_did_not_run_is_named():
    assert "| `w` | rows | not measured |" in report.summary([result([])])
    assert "Could not run here: Grain." in report.details([result([entry("us", "ours", 1)], ["Grain"])])


@pytest.mark.parametrize("page", [report.README, report.PAGE], ids=lambda page: page.name)
def test_the_pages_list_every_workload_where_the_report_writes(page):
    text = page.read_text()
    rewritten = report.filled(text, {"summary": "New."})
    assert all(f"| `{name}` |" in text and f"| `{name}` |" not in rewritten for name in all_workloads())
    assert "<!-- summary: start -->\n\nNew.\n\n<!-- summary: end -->" in rewritten


@pytest.mark.parametrize("name", ["tiny-getitems", "tiny-map-batches"])
def test_the_ways_to_scale_tiny_rows_give_the_same_batch(name):
    (wanted,), (found,) = (all_workloads()[each].recipe(None).load([5, 3, 8]) for each in ("tiny-rows", name))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_contender_that_loses_rows_is_refused():
    with pytest.raises(RuntimeError, match="had 6 rows, not 8"):
        Consumer(itertools.repeat([(np.zeros(3),)] * 2), epoch_rows=8).warm_up()


def test_a_quick_race_reports_this_library_and_the_bare_loop():
    arguments = ["--quick", "-w", "ocr-collator", "-c", "batchloader", "bare"]
    command = [sys.executable, "-m", "benchmarks", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "| **batchloader** |" in result.stdout
    assert "| bare loop |" in result.stdout
