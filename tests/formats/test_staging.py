import itertools
import os
import signal
from pathlib import Path

import pytest

from loader._formats.storage import staging
from loader._formats.storage.staging import Staging

NAMES = ["set0", "set1", "set2"]


def write(folder, text="new", replace=False):
    stage = Staging(str(folder), NAMES, replace)
    for name in NAMES:
        Path(stage.path(name)).write_text(text)
    return stage


def contents(folder, pattern="*"):
    return {path.name: path.is_file() and path.read_text() for path in folder.glob(pattern)}


def killed_at(step, action):
    """Run `action` in a child that is killed just before its step-th change. Say whether it got that far."""
    if not (child := os.fork()):
        steps = itertools.count()

        def deadly(function):
            def call(*arguments, **keywords):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments, **keywords)

            return call

        try:
            for name in ("replace", "rename", "unlink"):
                setattr(os, name, deadly(getattr(os, name)))
            staging._placeholder = deadly(staging._placeholder)
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("replace", [False, True])
def test_a_kill_at_any_step_leaves_no_part_that_passes_for_the_whole(tmp_path, replace):
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        if replace:
            write(folder, "old").publish()
        if not killed_at(step, lambda folder=folder: write(folder, replace=replace).publish()):
            break
        left = contents(folder, "set*")
        if left != dict.fromkeys(NAMES, "new"):
            assert left in ({}, dict.fromkeys(NAMES, "old")) or set(left.values()) - {"old", "new"}
            write(folder, "again", replace).publish()
            assert contents(folder) == dict.fromkeys(NAMES, "again")
    assert step > 6


def test_a_replacement_that_was_cut_short_is_completed(tmp_path):
    write(tmp_path, "old").publish()
    assert killed_at(5, lambda: write(tmp_path, replace=True).publish())
    staging.recover(str(tmp_path / "set0"))
    assert contents(tmp_path) == dict.fromkeys(NAMES, "new")


def test_clearing_up_spares_a_file_put_there_since(tmp_path):
    assert killed_at(5, lambda: write(tmp_path).publish())
    (tmp_path / "set0").write_text("precious")
    with pytest.raises(FileExistsError):
        write(tmp_path)
    assert (tmp_path / "set0").read_text() == "precious"


def test_of_two_writers_the_first_to_finish_wins(tmp_path):
    slow = write(tmp_path, "slow")
    assert not killed_at(-1, lambda: write(tmp_path, "quick").publish())
    with pytest.raises(FileExistsError, match="set0 already exists"):
        slow.publish()
    assert contents(tmp_path) == dict.fromkeys(NAMES, "quick")


def test_a_forgotten_writer_leaves_nothing_but_its_forked_copy_touches_nothing(tmp_path):
    stage = write(tmp_path)
    killed_at(-1, stage.close)
    assert Path(stage.path("set0")).read_text() == "new"
    del stage
    assert contents(tmp_path) == {}
