"""Stored results, as tables. Run it to rewrite those in README.md and docs/benchmarks.md."""

from __future__ import annotations

import datetime
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.consumer import STEP_SECONDS
from benchmarks.model import BUILD, ROOT, Workload, all_workloads
from benchmarks.race import DROP_IN, DROP_IN_RIVAL
from benchmarks.ratios import Ratio, ratio, speed

RESULTS = BUILD / "results"
README, PAGE = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
HEADLINES = (
    "tiny-rows",
    "pure-python",
    "imagenet-bicubic",
    "tokens-text",
    "tokens-as-documented",
    "tar-photos",
)

Result = dict[str, Any]
Entry = dict[str, Any]


def conditions(workers: int) -> str:
    """The date, the machine and the build, as a sentence."""
    from loader._native import missing_modules

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"{' '.join(platform.libc_ver())}, Python {platform.python_version()}"
    )
    build = f"without {', '.join(missing)}" if (missing := missing_modules()) else "all compiled modules"
    return f"Measured on {datetime.date.today()}: {machine}; {build}; {workers} workers."


def store(result: Result) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{result['workload']}.json").write_text(json.dumps(result))


def stored(workload: Workload) -> Result:
    """A workload's last result, or one without entries."""
    path = RESULTS / f"{workload.name}.json"
    found = json.loads(path.read_text()) if path.exists() else {"entries": []}
    return {**found, "workload": workload.name, "title": workload.title}


def summary(results: Sequence[Result]) -> str:
    """One line for each workload."""
    heading = [
        "Workload",
        "Work",
        "Rows/s",
        "Fastest peer",
        "Ratio",
        "Of the ceiling",
        "20 ms loop",
        "Worst step",
    ]
    return "\n\n".join([table(heading, map(_summary_line, results)), *_notes(results)])


def headline(results: Sequence[Result]) -> str:
    """A few of the summary's ratios, and the score of all races."""
    chosen = [result for result in results if result["workload"] in HEADLINES]
    lines = [[work, peer, ours] for _, work, _, peer, ours, *_ in map(_summary_line, chosen)]
    rivals = [(result, _fastest(result, role="peer")) for result in results]
    ratios = [_ratio(result["entries"][0], peer) for result, peer in rivals if peer]
    wins = sum(value * (1 - error) > 1 for value, error in ratios)
    losses = sum(value * (1 + error) < 1 for value, error in ratios)
    score = (
        f"Of all {len(ratios)} races it wins {wins}, ties {len(ratios) - wins - losses} and loses {losses}."
    )
    return "\n\n".join([table(["Work", "Fastest peer", "Our speed to it"], lines), score, *_notes(results)])


def details(results: Sequence[Result]) -> str:
    """The figures of every contender."""
    heading = ["Workload", "Contender", "Settings", "Rows/s", "Our ratio", "20 ms loop", "Worst step"]
    heading += ["Trainer CPU", "PSS", "First batch"]
    lines = [_figures(result, entry) for result in results for entry in result["entries"]]
    missing = [
        f"Could not run on `{result['workload']}`: {', '.join(result['left_out'])}."
        for result in results
        if result.get("left_out")
    ]
    return "\n\n".join([table(heading, lines), *missing])


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def filled(text: str, sections: Mapping[str, str]) -> str:
    """Put each section between its marks, `<!-- name: start -->` and `<!-- name: end -->`."""
    for name, body in sections.items():
        start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
        text = f"{text[: text.index(start)]}{start}\n\n{body}\n\n{text[text.index(end) :]}"
    return text


def write_pages() -> list[str]:
    """Put the stored results into the pages. Return the workloads that have none."""
    results = list(map(stored, all_workloads().values()))
    README.write_text(filled(README.read_text(), {"summary": headline(results)}))
    PAGE.write_text(filled(PAGE.read_text(), {"summary": summary(results), "details": details(results)}))
    return [result["workload"] for result in results if not result["entries"]]


def _ratio(first: Entry, second: Entry) -> Ratio:
    return ratio(first["stretches"], second["stretches"])


def _fastest(result: Result, **wanted: str) -> Entry | None:
    """Each is compared with the first entry, since they may have run different numbers of rounds."""
    found = [entry for entry in result["entries"] if wanted.items() <= entry.items()]
    return min(found, key=lambda entry: _ratio(result["entries"][0], entry), default=None)


def _notes(results: Sequence[Result]) -> list[str]:
    notes = list(dict.fromkeys(result["conditions"] for result in results if result["entries"]))
    pairs = [(_fastest(result, name=DROP_IN), _fastest(result, name=DROP_IN_RIVAL)) for result in results]
    if ratios := [_ratio(ours, rival).value for ours, rival in pairs if ours and rival]:
        span = f"{min(ratios):.2f}x to {max(ratios):.2f}x"
        notes.insert(0, f"The drop-in `{DROP_IN}` makes {span} the rows of PyTorch's DataLoader at its best.")
    return notes


def _steps(entry: Entry) -> list[str]:
    steps = entry.get("steps")
    return [f"{steps['mean'] / STEP_SECONDS:.2f}x", f"{steps['worst'] * 1000:.0f} ms"] if steps else ["", ""]


def _summary_line(result: Result) -> list[str]:
    names = [f"`{result['workload']}`", result["title"]]
    if not result["entries"] or result["entries"][0]["role"] != "ours":
        return [*names, "", "", "not measured", "", "", ""]
    ours, peer, bare = result["entries"][0], _fastest(result, role="peer"), _fastest(result, role="bare")
    share = _ratio(ours, bare) if bare else None
    return [
        *names,
        f"{speed(ours['stretches']):,.0f}",
        *([peer["name"], f"**{_ratio(ours, peer)}**"] if peer else ["", ""]),
        f"{share.value:.0%} ± {100 * share.value * share.error:.0f}" if share else "",
        *_steps(ours),
    ]


def _figures(result: Result, entry: Entry) -> list[str]:
    first = result["entries"][0]
    return [
        f"`{result['workload']}`" if entry is first else "",
        f"**{entry['name']}**" if entry["role"] == "ours" else entry["name"],
        entry["settings"],
        f"{speed(entry['stretches']):,.0f}",
        "" if entry is first else str(_ratio(first, entry)),
        *_steps(entry),
        f"{entry['trainer_cpu']:.0%}",
        f"{entry['pss'] / 2**20:,.0f} MiB",
        f"{entry['first_batch'] * 1000:,.0f} ms",
    ]


if __name__ == "__main__":
    if missing := write_pages():
        sys.exit(f"The pages say that these were not measured: {', '.join(missing)}.")
