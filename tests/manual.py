"""The pages of the manual, and the programs in them."""

import itertools
import os
import re
import subprocess
import sys

from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) (\w+)", re.MULTILINE)


def script_of(page):
    """A page's `python` blocks, each on its own lines, so that a traceback gives the line of the page."""
    text, script = page.read_text(), ""
    for block in FENCED.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def framework_of(page):
    """The framework that a page's program needs, or None."""
    imported = set(_IMPORT.findall(script_of(page)))
    if "mindspore" in imported:
        return "mindspore"
    return "torch" if imported & {"torch", "transformers"} else None


def pages_for(framework):
    return [page for page in PAGES if script_of(page) and framework_of(page) == framework]


def outputs_of(page):
    """The `text` blocks that directly follow a `python` block."""
    text = page.read_text()
    return [
        after[2]
        for before, after in itertools.pairwise(FENCED.finditer(text))
        if (before[1], after[1]) == ("python", "text") and text[before.end() : after.start()].isspace()
    ]


def run_page(page, folder, launcher=()):
    """Run a page's program in `folder`, and check that it prints what the page shows."""
    (folder / "page.py").write_text(script_of(page))
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *launcher, "page.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stderr
    for output in outputs_of(page):
        pattern = ".*".join(map(re.escape, output.split("...")))
        assert re.search(pattern, done.stdout, re.DOTALL), f"Expected:\n{output}\nPrinted:\n{done.stdout}"
