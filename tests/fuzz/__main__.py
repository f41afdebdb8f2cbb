"""Coverage-guided fuzzing of the parsers in `targets.py`. Run it with `make fuzz`."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["loader._formats"]):
    from tests.fuzz.targets import TARGETS

BUILD = Path(__file__).parents[2] / "build" / "fuzz"
LIMITS = ["-max_len=4096", "-timeout=2", "-rss_limit_mb=1024"]


def fuzz(name, seconds, scratch):
    """Hand this process over to libFuzzer, which ends it."""
    check, seeds = TARGETS[name]
    corpus = BUILD / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed{number}").write_bytes(seed)
    options = [
        f"-max_total_time={seconds}",
        f"-artifact_prefix={corpus}-",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], *LIMITS, *options, str(corpus)], lambda data: check(data, scratch))
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.scratch:
        fuzz(arguments.targets[0], arguments.seconds, arguments.scratch)
    failed = []
    for name in arguments.targets:
        print(f"Fuzzing {name} for {arguments.seconds} s", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            options = ["--targets", name, "--seconds", str(arguments.seconds), "--scratch", scratch]
            if subprocess.call([sys.executable, "-m", "tests.fuzz", *options]):
                failed.append(name)
    print(f"Failed: {', '.join(failed)}. The inputs are in {BUILD}{os.sep}." if failed else "No failures.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
