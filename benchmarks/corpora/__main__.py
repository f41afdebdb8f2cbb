"""Compare how loaders resume a corpus of text, and how well they shuffle a sorted one."""

import argparse
import os
import sys

from benchmarks import report
from benchmarks.corpora import resuming, shuffling
from benchmarks.corpora.forking import forked
from benchmarks.host import ENVIRONMENT, Failed
from benchmarks.model import Unavailable
from benchmarks.race import log

TRIALS = {"resume": resuming, "shuffle": shuffling}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpora", description=__doc__)
    parser.add_argument("-w", "--trials", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    parser.add_argument(
        "-c", "--contenders", nargs="+", default=[""], help="only those with this in their name"
    )
    parser.add_argument("--workers", type=int, default=2, help="workers for each contender (default: 2)")
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    failures = 0
    for trial in map(TRIALS.get, arguments.trials):
        forked(trial.CORPUS.ensure_files, seconds=None)
        lines = []
        for contender in trial.CONTENDERS:
            if not any(text.lower() in contender.name.lower() for text in arguments.contenders):
                continue
            try:
                lines.append(trial.measure(contender, arguments.workers))
            except Unavailable as reason:
                log(f"{contender.name} is left out: {reason}")
            except Failed as reason:
                log(f"{contender.name} FAILED: {reason}")
                failures += 1
        print(report.table(trial.HEADING, lines), end="\n\n")
    print(report.conditions(arguments.workers))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
