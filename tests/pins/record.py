"""Runs the pinned pipelines. `python -m tests.pins.record` adds those that `pins.json` lacks.

The file was made with commit 27bfcc4. Users' checkpoints rest on the same values, so a pin that fails is
mended in the library and never recorded again. Only draws may change between releases: a case of those that
no longer holds is deleted, and the changelog says so.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import loader as ds
from tests.pins.pipelines import CASES, write_files

FILE = Path(__file__).with_name("pins.json")
EPOCHS = 2
SEED = 11


def start(build, case, folder, workers):
    if case.seeded:
        ds.config.set_seed(SEED)  # `split` and `flat_map` read it while they build
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[case.mode])
    ds.config.set_num_parallel_workers(workers)
    return build(folder).create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)


def step(iterator):
    """The numbers of the next row, or None at the end of an epoch."""
    row = next(iterator, None)
    return row and [int(value) for column in row for value in np.ravel(column)]


def unbroken(case, folder):
    """Every step of a run, and the state before each."""
    steps, states = [], []
    with start(case.build, case, folder, workers=2) as iterator:
        while steps.count(None) < EPOCHS:
            states.append(iterator.state_dict())
            steps.append(step(iterator))
    return steps, states


def resumed(case, folder, state):
    """The steps that follow a state, with another number of workers."""
    steps = []
    with start(case.resume or case.build, case, folder, workers=1) as iterator:
        iterator.load_state_dict(state)
        while steps.count(None) < EPOCHS - state["epochs_done"]:
            steps.append(step(iterator))
    return steps


def pin(case, folder, number):
    steps, states = unbroken(case, folder)
    # In turn, one step into the first epoch and one into the second. Resharding needs an epoch after it.
    at = 1 if number % 2 or case.resume else steps.index(None) + 2
    pinned = {"at": at, "state": states[at], "steps": steps}
    if case.resume:
        return {**pinned, "resumed": resumed(case, folder, states[at])}
    assert resumed(case, folder, states[at]) == steps[at:]
    return pinned


def main():
    pins = json.loads(FILE.read_text()) if FILE.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        for number, (name, case) in enumerate(CASES.items()):
            if name not in pins:
                print(name)
                pins[name] = pin(case, Path(folder), number)
    lines = (f"{json.dumps(name)}:{json.dumps(value, separators=(',', ':'))}" for name, value in pins.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
