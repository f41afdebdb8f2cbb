"""The Python stack of another thread, for the reports of slow rows."""

import gc
import sys
import traceback


def stack_of(thread_id: int) -> str:
    """Where a thread is now, or "" if it has ended."""
    # Python 3.11 deadlocks if a collection inside `_current_frames` frees a `threading.local`.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        frame = sys._current_frames().get(thread_id)
    finally:
        if was_collecting:
            gc.enable()
    return "".join(traceback.format_stack(frame)) if frame else ""
