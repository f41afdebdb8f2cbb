import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import ray_sandbox
from benchmarks.model import ROOT


@pytest.mark.timeout(1500)
def test_on_a_cluster_of_two_nodes():
    pytest.importorskip("ray")
    if reason := ray_sandbox.why_not():
        pytest.skip(f"Ray must be kept on loopback, and no network namespace can be made here: {reason}")
    inner = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parent / "inside")]
    command = [sys.executable, "-m", "benchmarks.ray_sandbox", *inner]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout, result.stdout
