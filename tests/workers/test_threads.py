import threading

import pytest

from workers.threads import Threads


def test_the_tasks_before_a_hung_one_are_delivered_and_it_is_not_run_again():
    hung, release, started = threading.Event(), threading.Event(), []

    def run(task):
        started.append(task)
        if task == "hangs":
            hung.set()
            release.wait()
        return task

    def watch(threads):
        if hung.is_set():
            raise TimeoutError

    threads = Threads(2, run, len, watch)
    try:
        assert list(threads.collect([threads.submit(["a", "b", "hangs", "c"])]).results) == ["a", "b"]
        with pytest.raises(TimeoutError):
            threads.collect([threads.submit(["hangs", "c"])])
        assert started == ["a", "b", "hangs"]
    finally:
        release.set()
        threads.close()
