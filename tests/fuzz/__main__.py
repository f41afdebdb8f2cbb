"""Coverage-guided fuzzing of the parsers in `targets.py`. Run it with `make fuzz`.

The compiled parsers are built apart, by clang, with AddressSanitizer and with libFuzzer's coverage.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "fuzz"
SANITIZED = BUILD / "sanitized"
LIMITS = ["-max_len=4096", "-timeout=2", "-rss_limit_mb=1024"]
COMPILER = {
    "BATCHLOADER_REQUIRE_NATIVE": "1",
    "CC": "clang",
    "LDSHARED": "clang -shared",
    "CFLAGS": "-fsanitize=address,fuzzer-no-link,shift,array-bounds -fsanitize-trap=shift,array-bounds",
}
SANITIZER = {
    "LD_PRELOAD": str(Path(atheris.path()) / "asan_with_fuzzer.so"),
    # Python never frees some memory, and its own allocator would hide where small objects end.
    "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=64:malloc_context_size=2",
    "PYTHONMALLOC": "malloc",
}


def build_sanitized():
    folders = ["--build-lib", SANITIZED, "--build-temp", BUILD / "objects"]
    command = [sys.executable, "setup.py", "-q", "build", "--force", *folders]
    subprocess.run(command, cwd=ROOT, env=os.environ | COMPILER, check=True)


def targets():
    """Imported late, so that `fuzz` can choose the build."""
    return importlib.import_module("tests.fuzz.targets").TARGETS


def fuzz(name, seconds, scratch):
    """Hand this process over to libFuzzer, which ends it."""
    sys.path.insert(0, str(SANITIZED))
    with atheris.instrument_imports(include=["loader._formats"]):
        check, seeds = targets()[name]
    compiled = importlib.import_module("loader._native.records")
    assert Path(compiled.__file__).is_relative_to(SANITIZED), f"{compiled} is not the sanitized build"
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
    parser.add_argument("--targets", nargs="+", help="names from targets.py (default: all)")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.scratch:
        fuzz(arguments.targets[0], arguments.seconds, arguments.scratch)
    names = arguments.targets or list(targets())
    if unknown := set(names) - set(targets()):
        parser.error(f"{sorted(unknown)} are not among the targets {list(targets())}")
    build_sanitized()
    failed = []
    for name in names:
        print(f"Fuzzing {name} for {arguments.seconds} s", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            options = ["--targets", name, "--seconds", str(arguments.seconds), "--scratch", scratch]
            if subprocess.call([sys.executable, "-m", "tests.fuzz", *options], env=os.environ | SANITIZER):
                failed.append(name)
    print(f"Failed: {', '.join(failed)}. The inputs are in {BUILD}{os.sep}." if failed else "No failures.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
