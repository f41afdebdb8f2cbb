"""Disturbs the loader for a long time, and checks that it neither hangs nor gives other rows."""

import argparse
import faulthandler
import logging
import sys
import time

from tests.faults import soak_interrupts, soak_kills, soak_starts

HANG_SECONDS = 3600

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--starts", type=int, default=2000)
    parser.add_argument("--interrupts", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("loader").setLevel(logging.ERROR)
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    soaks = {
        "kills": lambda count, seed: soak_kills.run(count, seed).problems(),
        "starts": soak_starts.run,
        "interrupts": soak_interrupts.run,
    }
    failed = False
    for name, run in soaks.items():
        if count := getattr(arguments, name):
            began = time.monotonic()
            problems = run(count, arguments.seed)
            print(
                f"{count} {name} in {time.monotonic() - began:.0f} s:", *(problems or ["clean"]), sep="\n  "
            )
            failed = failed or bool(problems)
    sys.exit(failed)
