"""The manual's programs run, and its links lead somewhere. `interop/` runs those that need a framework."""

import re

import pytest

from tests.manual import FENCED, PAGES, pages_for, run_page
from tests.processes import ROOT


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", pages_for(None), ids=lambda page: page.name)
def test_the_program_runs(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    files = [
        path
        for folder in ("loader", "workers", "benchmarks", "examples")
        for path in (ROOT / folder).rglob("*.py")
    ]
    texts = [path.read_text() for path in [*files, *ROOT.glob("requirements/*.txt")]]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
