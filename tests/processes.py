"""Helpers for tests that watch real processes."""

import contextlib
import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


class Rows:
    """A random-access source whose row `i` is `make(i)`."""

    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def one_epoch(dataset):
    return dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)


def first_column(dataset):
    return [row[0].tolist() for row in one_epoch(dataset)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid=None):
    return [child for child in psutil.Process(pid).children(recursive=True) if is_alive(child)]


def segments_mapped(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:batchloader")


def descriptors():
    """This process's, each with the inode that it is open on."""
    found = set()
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):  # the listing's own is closed by now
            found.add((int(name), os.fstat(int(name)).st_ino))
    return found


def resources():
    """This process's children (zombies too), threads and descriptors.

    They are not counted, since an earlier test's may end at any time, and hide a leak or feign one.
    """
    return {*psutil.Process().children(recursive=True), *threading.enumerate(), *descriptors()}


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


def first_time(marker):
    """True for exactly one call among all processes."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


class Swallowed(Exception):
    """An interrupt never reached the caller. `result` is what the action returned."""

    def __init__(self, result):
        self.result = result


def interrupted_at_call(number, action):
    """Run `action` with a KeyboardInterrupt as the library's so-manieth call starts, or ends if it is C's.

    Raise `Swallowed` if it was raised and the action ended all the same, as it does after one in a finalizer.
    """
    calls, trainer = itertools.count(), os.getpid()

    def profile(frame, event, argument):
        is_library = frame.f_code.co_filename.startswith((f"{ROOT}/loader", f"{ROOT}/workers"))
        if event in ("call", "c_return") and is_library and os.getpid() == trainer and next(calls) == number:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        result = action()
    finally:
        sys.setprofile(None)
    if next(calls) > number:
        raise Swallowed(result)
    return result


def finish_despite_interrupt(number, action):
    """Run `action` as above, and again if that cuts it short. False if it made too few calls to be hit."""
    try:
        interrupted_at_call(number, action)
        return False
    except KeyboardInterrupt:
        action()
    except Swallowed:
        pass
    return True


_PRELUDE = (
    "import os, signal, sys, time\nimport numpy as np\nimport loader as ds\nfrom tests.processes import *\n"
)


def start_script(folder, source, *prefix):
    """Start an unguarded script in a process group of its own."""
    script = folder / "script.py"
    script.write_text(_PRELUDE + textwrap.dedent(source))
    return subprocess.Popen(
        [*prefix, sys.executable, "-u", script],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def run_script(folder, source, *prefix):
    """Run a script that must end cleanly, and return what it printed."""
    with start_script(folder, source, *prefix) as script:
        try:
            out, err = script.communicate(timeout=90)
        finally:
            script.kill()
    assert script.returncode == 0, err
    assert "Traceback" not in err and "Exception ignored" not in err, err
    return out.strip()
