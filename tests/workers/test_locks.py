"""A signal handler that raises must not leave a lock held."""

import pytest

from tests.processes import run_script


@pytest.mark.parametrize("make", ["new_lock", "GuardedLock"])
def test_an_interrupt_at_any_moment_leaves_the_lock_as_it_was(tmp_path, make):
    script = f"""
        import random
        from workers.locks import {make}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)

        def spin(lock):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-5))
            while True:
                with lock:
                    pass

        for depth in [0, 1] * 2000:
            lock = {make}()
            if depth:
                lock.acquire()
            try:
                spin(lock)
            except KeyboardInterrupt:
                pass
            if depth:
                lock.release()
            assert not lock._is_owned()
        print("free")
    """
    assert run_script(tmp_path, script) == "free"


def test_an_interrupted_wait_leaves_the_lock_to_its_holder(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from workers.locks import GuardedLock
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        lock = GuardedLock()
        with ThreadPoolExecutor(1) as holder:
            holder.submit(lock.acquire).result()
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                with lock:
                    print("entered")
            except KeyboardInterrupt:
                print(lock.acquire(blocking=False))
    """
    assert run_script(tmp_path, script) == "False"


@pytest.mark.parametrize("call", ["start_thread(threading.Thread(daemon=True))", "all_threads()"])
def test_threads_run_after_an_interrupt_at_each_call_in_threading(tmp_path, call):
    script = f"""
        import itertools, threading
        from workers.locks import all_threads, start_thread

        def interrupt(frame, event, argument):
            is_checked = event in ("call", "c_return")  # where Python looks for signals
            if is_checked and frame.f_globals is vars(threading) and next(calls) == number:
                raise KeyboardInterrupt

        for number in range(60):
            calls = itertools.count()
            sys.setprofile(interrupt)
            try:
                {call}
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
            ran = threading.Event()
            threading.Thread(target=ran.set, daemon=True).start()
            assert ran.wait(10), number
        print(next(calls) < number)
    """
    assert run_script(tmp_path, script) == "True"


@pytest.mark.parametrize("hook", [0, 1], ids=["before", "after"])
def test_other_threads_can_log_after_an_interrupt_in_a_fork_hook(tmp_path, hook):
    script = f"""
        import itertools, logging, threading
        trainer, hooks = os.getpid(), itertools.count()

        def interrupt(frame, event, argument):
            if event == "call" and frame.f_globals is vars(logging) and os.getpid() == trainer:
                if frame.f_back.f_code.co_name == "_fork" and next(hooks) == {hook}:
                    raise KeyboardInterrupt

        sys.unraisablehook = lambda dropped: None
        sys.setprofile(interrupt)
        rows = first_column(ds.GeneratorDataset(range(4), ["x"], shuffle=False, num_parallel_workers=2))
        other = threading.Thread(target=logging.getLogger, args=["other"], daemon=True)
        other.start()
        other.join(10)
        print(rows, next(hooks) > {hook}, other.is_alive())
    """
    assert run_script(tmp_path, script) == "[0, 1, 2, 3] True False"
