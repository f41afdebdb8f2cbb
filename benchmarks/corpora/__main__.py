"""Race item pipelines against other loaders. docs/corpus-benchmarks.md gives the method."""

import argparse
import contextlib
import dataclasses
import os
import shlex
import sys
import time

from benchmarks import report
from benchmarks.__main__ import choose
from benchmarks.corpora import files, races, resuming, shuffling, tables
from benchmarks.corpora.forking import forked
from benchmarks.corpora.workload import CorpusWorkload
from benchmarks.host import Failed
from benchmarks.model import Unavailable
from benchmarks.race import Rules, Track, log

COMMAND = "python -m benchmarks.corpora"
# Every process inherits this. No peer may check its version, count its uses or look for a cloud.
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_DATASETS_CACHE": str(files.DATA / "caches" / "datasets"),
    "LITDATA_CACHE_DIR": str(files.DATA / "caches" / "litdata"),
    "TOKENIZERS_PARALLELISM": "false",  # The workers fill the cores.
}
RESUME = CorpusWorkload("resume", "Resuming shuffled, tokenized, packed text", 0, prepare=files.language)
SHUFFLE = CorpusWorkload("shuffle", "Shuffling a corpus sorted by class", 0, prepare=files.sorted_by_class)
WORKLOADS = {workload.name: workload for workload in [*races.WORKLOADS, RESUME, SHUFFLE]}


def parse_arguments():
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    add, names = parser.add_argument, list(WORKLOADS)
    add("-w", "--workloads", nargs="*", choices=names, default=names, metavar="NAME", help="%(choices)s")
    add("-c", "--contenders", nargs="+", metavar="TEXT", help="only those with TEXT in their name")
    add("--workers", type=int, default=2, help="workers for each contender (default: 2)")
    add("--runs", type=int, default=3, help="timed runs of each contender (default: 3)")
    add("--seconds", type=float, default=1, help="about the length of a run; twice it for text (default: 1)")
    add("--quick", action="store_true", help="one run, and no peers with the tuned allocator")
    add("--write", action="store_true", help="then rewrite the page's tables from the stored results")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.runs = 1
    if min(arguments.workers, arguments.runs, arguments.seconds) <= 0:
        parser.error("--workers, --runs and --seconds must be positive")
    if arguments.write and not worth_storing(arguments):
        parser.error("--write needs every contender and at least 3 runs")
    return arguments


def worth_storing(arguments):
    return not arguments.contenders and arguments.runs >= 3


class Suite:
    """Runs workloads of all three kinds, and counts what failed."""

    def __init__(self, track, texts):
        self.track, self.texts, self.rules = track, texts, track.rules

    def run(self, workload):
        """Return the figures of the contenders that finished, and the names of those that were chosen."""
        with self._reporting(workload.name):
            forked(workload.ensure_files, seconds=None)
            if workload is RESUME:
                return self._resume()
            return self._shuffle() if workload is SHUFFLE else self._race(workload)
        return [], []

    def _race(self, workload):
        self.track.rules = dataclasses.replace(self.rules, seconds=self.rules.seconds * workload.run_length)
        contenders = choose(workload, self.texts)
        return self.track.race(workload, contenders), contenders

    def _resume(self):
        contenders, trials = self._chosen(resuming.CONTENDERS), []
        for contender in contenders:
            with self._reporting(contender.name):
                trials.append(resuming.Trial(contender, self.rules.workers))
        for _ in range(self.rules.runs):
            running, trials = trials, []
            for trial in running:
                with self._reporting(trial.contender.name):
                    trial.run()
                    trials.append(trial)
        return [trial.figures() for trial in trials], contenders

    def _shuffle(self):
        contenders, entries = self._chosen(shuffling.CONTENDERS), []
        for contender in contenders:
            with self._reporting(contender.name):
                entries.append(shuffling.measure(contender, self.rules.workers))
        return entries, contenders

    def _chosen(self, contenders):
        return [
            each for each in contenders if any(t.lower() in each.name.lower() for t in self.texts or [""])
        ]

    @contextlib.contextmanager
    def _reporting(self, name):
        try:
            yield
        except Unavailable as reason:
            log(f"{name} is left out: {reason}")
        except Failed as reason:
            log(f"{name} FAILED: {reason}")
            self.track.failures += 1


def main():
    arguments = parse_arguments()
    os.environ.update(ENVIRONMENT)
    rules = Rules(
        interpreters={"peers": sys.executable},
        workers=arguments.workers,
        runs=arguments.runs,
        seconds=arguments.seconds,
        tuned_peers=not arguments.quick,
        all_settings=False,
    )
    provenance = {"command": f"{COMMAND} {shlex.join(sys.argv[1:])}".strip(), "versions": tables.versions()}
    results = {}
    with contextlib.closing(Track(rules)) as track:
        suite = Suite(track, arguments.contenders)
        for workload in map(WORKLOADS.get, arguments.workloads):
            log(f"{workload.name}: {workload.title}")
            start, earlier_failures = time.perf_counter(), track.failures
            entries, contenders = suite.run(workload)
            log(f"  took {time.perf_counter() - start:.0f} s")
            if entries:
                left_out = sorted({each.name for each in contenders} - {entry["name"] for entry in entries})
                results[workload.name] = report.result_of(workload, rules, entries, left_out) | provenance
                if worth_storing(arguments) and track.failures == earlier_failures:
                    tables.store(results[workload.name])
    print(*tables.sections(results).values(), sep="\n\n")
    if arguments.write:
        tables.write_page()
    if arguments.workloads and not results:
        log("No contender ran.")
        return 1
    return 1 if track.failures else 0


if __name__ == "__main__":
    sys.exit(main())
