"""Stored results, as tables and a chart. Run it to rewrite those in README.md and docs/benchmarks.md."""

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

from benchmarks.model import BUILD, ROOT, Workload, all_workloads
from benchmarks.race import Rules

RESULTS = BUILD / "results"
CLAIMS = RESULTS / "claims.md"
README, PAGE = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
CHART = PAGE.with_suffix(".svg")

DROP_IN, DROP_IN_RIVAL = "loader.torch", "PyTorch"
COLOURS = {"ours": "#1f6feb", "peer": "#8c959f", "reference": "#a5c8f5", "bare": "#d8dee4"}

Result = dict[str, Any]
Entry = dict[str, Any]


def result_of(workload: Workload, rules: Rules, entries: list[Entry], left_out: Sequence[str]) -> Result:
    from loader._native import missing_modules

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"{' '.join(platform.libc_ver())}, Python {platform.python_version()}"
    )
    build = f"without {', '.join(missing)}" if (missing := missing_modules()) else "all compiled modules"
    return {
        "workload": workload.name,
        "title": workload.title,
        "conditions": f"{machine}; {build}; {rules.workers} workers; {rules.runs} runs",
        "date": str(datetime.date.today()),
        "entries": entries,
        "left_out": list(left_out),
    }


def store(result: Result) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{result['workload']}.json").write_text(json.dumps(result, indent=1))


def stored(workload: Workload) -> Result:
    """A workload's last result, or one without entries."""
    path = RESULTS / f"{workload.name}.json"
    found = json.loads(path.read_text()) if path.exists() else {"entries": []}
    return {**found, "workload": workload.name, "title": workload.title}


def summary(results: Sequence[Result]) -> str:
    """The ratio of every workload."""
    heading = ["Workload", "Work", "Rows/s", "Fastest peer", "Ratio"]
    parts = [table(heading, map(_summary_line, results))]
    pairs = [(_fastest(result, name=DROP_IN), _fastest(result, name=DROP_IN_RIVAL)) for result in results]
    if ratios := [_speed(ours) / _speed(rival) for ours, rival in pairs if ours and rival]:
        parts.append(
            f"The drop-in `{DROP_IN}` makes {min(ratios):.2f}x to {max(ratios):.2f}x the rows of PyTorch's "
            "DataLoader at its best."
        )
    dates = {result["conditions"]: result["date"] for result in results if result["entries"]}
    return "\n\n".join([*parts, *(f"Measured on {date}: {text}." for text, date in dates.items())])


def details(results: Sequence[Result]) -> str:
    """The figures of every contender, by workload."""
    heading = [
        "Contender",
        "Settings",
        "Allocator",
        "Rows/s",
        "Our ratio",
        "Trainer CPU",
        "PSS",
        "First batch",
    ]
    parts = []
    for result in results:
        if result["entries"]:
            parts.append(f"### `{result['workload']}`: {result['title']}")
            parts.append(table(heading, [_figures(result, entry) for entry in _ranked(result)]))
            if result["left_out"]:
                parts.append(f"Could not run here: {', '.join(result['left_out'])}.")
    return "\n\n".join(parts)


def draw_chart(results: Sequence[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines = -(-len(results) // 2)
    figure = Figure(figsize=(11, 2.3 * lines + 0.3), layout="constrained")
    for number, result in enumerate(results, 1):
        axes = figure.add_subplot(lines, min(2, len(results)), number)
        entries = _ranked(result)[::-1]
        names, speeds = [entry["name"] for entry in entries], list(map(_speed, entries))
        axes.barh(names, speeds, color=[COLOURS[entry["role"]] for entry in entries])
        for line, speed in enumerate(speeds):
            axes.text(speed, line, f"  {speed:,.0f}", va="center", fontsize=9)
        axes.set_title(result["workload"], loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.2 * max(speeds)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Rows per second. Each peer has its best setting and allocator.", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def filled(text: str, sections: Mapping[str, str]) -> str:
    """Put each section between its marks, `<!-- name: start -->` and `<!-- name: end -->`."""
    for name, body in sections.items():
        start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
        text = f"{text[: text.index(start)]}{start}\n\n{body}\n\n{text[text.index(end) :]}"
    return text


def _speed(entry: Entry) -> float:
    return entry["rows_per_second"]


def _ranked(result: Result) -> list[Entry]:
    """The contenders, fastest first, each with the allocator that suits it."""
    best: dict[str, Entry] = {}
    for entry in sorted(result["entries"], key=_speed, reverse=True):
        best.setdefault(entry["name"], entry)
    return list(best.values())


def _fastest(result: Result, **wanted: str) -> Entry | None:
    return next((entry for entry in _ranked(result) if wanted.items() <= entry.items()), None)


def _ours(result: Result) -> Entry | None:
    ours = (entry for entry in result["entries"] if entry["role"] == "ours" and entry["name"] != DROP_IN)
    return next(ours, None)


def _summary_line(result: Result) -> list[str]:
    ours, peer = _ours(result), _fastest(result, role="peer")
    return [
        f"`{result['workload']}`",
        re.split(", batches of|;", result["title"])[0],
        f"{_speed(ours):,.0f}" if ours else "not measured",
        peer["name"] if peer else "",
        f"**{_speed(ours) / _speed(peer):.2f}x**" if ours and peer else "",
    ]


def _figures(result: Result, entry: Entry) -> list[str]:
    ours = _ours(result)
    return [
        f"**{entry['name']}**" if entry["role"] == "ours" else entry["name"],
        entry["settings"],
        "tuned" if entry["tuned"] else "",
        f"{_speed(entry):,.0f}",
        f"{_speed(ours) / _speed(entry):.2f}x" if ours and ours is not entry else "",
        f"{entry['trainer_cpu']:.0%}",
        f"{entry['pss'] / 2**20:,.0f} MiB",
        f"{entry['first_batch'] * 1000:,.0f} ms",
    ]


def main() -> None:
    results = list(map(stored, all_workloads().values()))
    measured = [result for result in results if result["entries"]]
    if not measured:
        sys.exit(f"There are no results in {RESULTS}. Run `make bench` first.")
    draw_chart(measured, CHART)
    ratios = {"summary": summary(results)}
    claims = CLAIMS.read_text() if CLAIMS.exists() else "Not measured."
    README.write_text(filled(README.read_text(), ratios))
    PAGE.write_text(filled(PAGE.read_text(), {**ratios, "details": details(results), "claims": claims}))
    missing = [result["workload"] for result in results if not result["entries"]]
    if missing := missing + ["benchmarks.claims"] * (not CLAIMS.exists()):
        sys.exit(f"The pages say that these were not measured: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
