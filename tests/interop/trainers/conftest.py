import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.processes import ROOT


class Outcome(NamedTuple):
    """For each rank its steps and its last weights, and for all ranks the rows that were read."""

    steps: list
    weights: list
    reads: list
    folder: Path

    @property
    def output(self):
        return (self.folder / "output").read_text()


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture(scope="session")
def launcher():
    command, pipe = [sys.executable, "-m", "tests.interop.trainers.launcher"], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def train(launcher, tmp_path):
    """Run a program. It saves a checkpoint after step `save`, and with `kill` dies in the next step."""
    numbers = itertools.count()

    def run(program, ranks=1, save=None, kill=False, resume=None, **options):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        plan = {"save": save, "kill": kill, "resume": resume and str(resume.folder / "saved")}
        request = {"program": program, "folder": str(folder), "ranks": ranks, "run": plan, "options": options}
        print(json.dumps(request), file=launcher.stdin, flush=True)
        codes = json.loads(launcher.stdout.readline())
        steps, weights = (
            [lines_of(folder / f"{name}_{rank}") for rank in range(ranks)] for name in ("steps", "weights")
        )
        outcome = Outcome(steps, weights, lines_of(folder / "reads"), folder)
        assert codes == [-signal.SIGKILL if kill else 0] * ranks, outcome.output[-1500:]
        return outcome

    return run


@pytest.fixture
def assert_resumes(train):
    """Kill a program after each of some checkpoints. Resumed, it must end as an unbroken run does."""

    def check(program, checkpoints, **options):
        unbroken = train(program, **options)
        for step in checkpoints:
            killed = train(program, save=step, kill=True, **options)
            resumed = train(program, resume=killed, **options)
            done = len(killed.steps[0]) - 1
            assert 0 < done < len(unbroken.steps[0])
            assert resumed.steps == [steps[done:] for steps in unbroken.steps]
            assert resumed.weights == unbroken.weights and resumed.weights[0]
        return unbroken, resumed

    return check
