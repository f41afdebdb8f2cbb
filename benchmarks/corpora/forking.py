"""Runs one call in a forked process, so that no trial inherits the threads or the caches of another."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import traceback

from benchmarks.host import LOG, REPLY_SECONDS, Failed
from benchmarks.model import Unavailable


def import_all(names):
    """Import before the fork, and so before any clock starts."""
    try:
        for name in names:
            importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Unavailable(str(error)) from None


def forked(function, *arguments, seconds=REPLY_SECONDS):
    """Return `function(*arguments)`. The process and all that it started are then killed."""
    ours, theirs = multiprocessing.Pipe()
    LOG.parent.mkdir(parents=True, exist_ok=True)
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            with LOG.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            theirs.send((None, function(*arguments)))
        except Unavailable as error:
            theirs.send((Unavailable, str(error)))
        except Exception:
            theirs.send((Failed, traceback.format_exc()))
        finally:
            os._exit(0)
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise Failed(f"No answer in {seconds} s.")
        error_type, value = ours.recv()
    except EOFError:
        raise Failed(f"Its process died. Its output is in {LOG}.") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        ours.close()
    if error_type is not None:
        raise error_type(value)
    return value
