import itertools
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import report
from benchmarks.consumer import Consumer
from benchmarks.model import ROOT


def entry(name, role, speed, tuned=False):
    figures = {"rows_per_second": speed, "trainer_cpu": 0.1, "pss": 2**20, "first_batch": 0.01}
    return {"name": name, "role": role, "tuned": tuned, "rival": None, "target": 3, "settings": "", **figures}


def tables_of(entries, beats_ceiling=False):
    texts = {"workload": "w", "title": "", "conditions": ""}
    return report.tables([{**texts, "beats_ceiling": beats_ceiling, "entries": entries}])


@pytest.mark.parametrize(
    ("ours", "ceiling", "cells"),
    [
        (300, 1000, "**3.00x** | 1.50x | 30% | 3x: met"),
        (290, 1000, "**2.90x** | 1.45x | 29% | 3x: missed"),
        (180, 200, "**1.80x** | 0.90x | 90% | 3x, capped by the ceiling at 1.70x: met"),
        (98, 100, "**0.98x** | 0.49x | 98% | 3x, capped by the ceiling at 1.00x: missed"),
    ],
)
def test_the_ratio_is_to_the_fastest_peer_and_the_ceiling_caps_the_target(ours, ceiling, cells):
    entries = [
        entry("us", "ours", ours),
        entry("slow", "peer", 50),
        entry("slow", "peer", 200, tuned=True),
        entry("fast", "peer", 100),
        entry("ceiling", "ceiling", ceiling, tuned=True),
    ]
    assert f"| `w` | us | {ours} | fast | {cells} |" in tables_of(entries)


def test_a_ceiling_that_is_meant_to_be_beaten_caps_nothing():
    entries = [entry("us", "ours", 180), entry("fast", "peer", 100), entry("ceiling", "ceiling", 150)]
    assert "| 120% | 3x: missed |" in tables_of(entries, beats_ceiling=True)


def test_a_contender_that_loses_rows_is_refused():
    with pytest.raises(RuntimeError, match="had 6 rows, not 8"):
        Consumer(itertools.repeat([(np.zeros(3),)] * 2), epoch_rows=8).warm_up()


def test_a_quick_race_reports_this_library_and_the_ceiling():
    arguments = ["--quick", "-w", "ocr-collator", "-c", "batchloader", "ceiling"]
    command = [sys.executable, "-m", "benchmarks", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "| `ocr-collator` | batchloader |" in result.stdout
    assert "| ceiling |" in result.stdout
