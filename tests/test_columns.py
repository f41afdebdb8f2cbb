"""A copy is skipped only where the reference count proves that it may be."""

import subprocess
import sys

import numpy as np
import pytest

from loader._core import columns

SCRIPT = """
import sys
import numpy as np

def debugger(frame, event, argument):
    frame.f_locals  # which keeps a second reference to every variable
    return debugger

sys.settrace(debugger if "import" in sys.argv else None)
from loader._core.columns import ensure_owned
sys.settrace(debugger if "run" in sys.argv else None)

for holders in range(1, 5):
    for view in (lambda array: array, lambda array: array[:]):
        held = [np.zeros(10_000)] * holders
        assert not np.shares_memory(ensure_owned([view(held[0])], 0), held[0])
"""


@pytest.mark.parametrize("traced", [["import"], ["run"], ["import", "run"], []], ids=str)
def test_a_shared_array_is_copied_under_a_debugger(traced):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *traced], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def is_copied(row):
    address = row[0].ctypes.data
    return columns.ensure_owned(row, 0).ctypes.data != address


@pytest.mark.skipif(sys.gettrace() is not None, reason="a tracer may hold references")
def test_an_unshared_array_is_not_copied(monkeypatch):
    monkeypatch.setattr(columns, "_is_gil_enabled", None)
    copied = [is_copied([np.zeros(10_000)]), is_copied([np.zeros(10_000)[1:]])]
    assert copied == [False, False]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (columns, "_is_gil_enabled", lambda: False),
        (sys, "getrefcount", lambda _: 2),
        (sys, "getrefcount", None),
    ],
    ids=["no GIL", "counts that say nothing", "no counts"],
)
def test_everything_is_copied_where_counts_cannot_be_trusted(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    copied = is_copied([np.zeros(10_000)])
    assert copied
