"""Interrupts random plans at random moments, with a real signal, and goes on with the same iterator."""

import itertools
import random
import signal
import sys
import threading

import loader as ds
from tests import plans
from tests.plan_builder import Builder, anywhere
from tests.processes import descendants, eventually

EPOCHS = 3


class Interrupter:
    """Raises KeyboardInterrupt in the main thread at a random moment of a call, unless that is over first."""

    def __init__(self, seed):
        self.rng, self.count, self.armed = random.Random(seed), 0, False

    def __enter__(self):
        self.before = signal.signal(signal.SIGALRM, self.fire), sys.unraisablehook
        # Python drops an interrupt that lands in a finalizer or a fork hook.
        sys.unraisablehook = lambda args: args.exc_type is KeyboardInterrupt or self.before[1](args)
        return self

    def __exit__(self, *exception):
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self.before[0])
        sys.unraisablehook = self.before[1]

    def fire(self, number, frame):
        # In this file's own frames it would lose a row that the loader has delivered.
        if self.armed and frame.f_code.co_filename != __file__:
            self.armed = False
            self.count += 1
            raise KeyboardInterrupt

    def next(self, rows):
        """The next row, or None at an epoch's end, however many tries that takes."""
        for tries in itertools.count():
            try:
                # From the first microseconds of a step to the whole of a pool's start, and then ever later.
                signal.setitimer(signal.ITIMER_REAL, 10 ** self.rng.uniform(-5.5, -1.5) * 1.3**tries)
                self.armed = True
                return next(rows, None)
            except KeyboardInterrupt:
                pass
            finally:
                self.armed = False


def outcome(dataset, take):
    with dataset.create_dict_iterator(EPOCHS, output_numpy=True) as rows:
        epochs = (iter(lambda: take(rows), None) for _ in range(EPOCHS))
        return plans.outcome(epochs, ds.DatasetError), rows.state_dict()


def run(interrupts, seed):
    """Return what went wrong."""
    problems, threads = [], threading.active_count()
    with Interrupter(seed) as interrupter:
        for number in itertools.count(seed * 10**6):
            if interrupter.count >= interrupts:
                break
            mode = list(ds.ErrorSamplesMode)[number % 3]
            ds.config.set_seed(plans.SEED)
            ds.config.set_error_samples_mode(mode)
            plan = plans.Grower(number, bad_rows=number % 2 == 0).plan()
            undisturbed, disturbed = (
                outcome(Builder(ds, anywhere(number)).build(plan), take)
                for take in (lambda rows: next(rows, None), interrupter.next)
            )
            if disturbed != undisturbed:
                problems.append(f"plan {number} differs under {mode.name}: {plan}")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.RETURN)

    def running():  # an interrupt inside `Thread.start` leaves a thread object that never runs
        return sum(thread.is_alive() for thread in threading.enumerate())

    if not eventually(lambda: not descendants() and running() <= threads, 5):
        problems.append(f"left over: {descendants()} {threading.enumerate()}")
    return problems
