"""Runs a training example as its reader would."""

import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples"


def accuracy_of(name, folder):
    done = subprocess.run([sys.executable, FOLDER / name], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(re.search(r"^test accuracy: (.*)$", done.stdout, re.MULTILINE)[1])
