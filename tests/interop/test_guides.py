"""The guides' examples that need a framework, which `tests/test_docs.py` leaves out."""

import os
import re
import subprocess
import sys

import pytest

from tests.processes import ROOT

BLOCK = re.compile(r"^```py(?:thon)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PRINTED = {
    "migrating-from-pytorch.md": "dataset(dict) 2\n0 11\n1 16\ntensor([3, 4])\n0 11\n1 16\n",
    "training-loops.md": "",
}


@pytest.mark.parametrize("page", PRINTED)
def test_the_examples_run(page, tmp_path):
    (script := tmp_path / "guide.py").write_text("\n".join(BLOCK.findall((ROOT / "docs" / page).read_text())))
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert PRINTED[page] in done.stdout
