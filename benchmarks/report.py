"""Stored results, as tables and a chart. Run it to rewrite those in docs/benchmarks.md."""

from __future__ import annotations

import datetime
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.model import BUILD, ROOT, Workload, all_workloads
from benchmarks.race import Rules

RESULTS = BUILD / "results"
CLAIMS = RESULTS / "claims.md"
PAGE = ROOT / "docs" / "benchmarks.md"
CHART = PAGE.with_suffix(".svg")
START, END = "<!-- results: start -->", "<!-- results: end -->"

# A target that asks for more than this share of the ceiling is lowered to it, but never below the peer.
SHARE_OF_CEILING = 0.85
COLOURS = {"ours": "#1f6feb", "peer": "#8c959f", "reference": "#a5c8f5", "ceiling": "#d8dee4"}

Result = dict[str, Any]
Entry = dict[str, Any]


def result_of(workload: Workload, rules: Rules, entries: list[Entry]) -> Result:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"{' '.join(platform.libc_ver())}, Python {platform.python_version()}"
    )
    return {
        "workload": workload.name,
        "title": workload.title,
        "beats_ceiling": workload.beats_ceiling,
        "conditions": f"{machine}; {rules.workers} workers; {rules.runs} runs; {datetime.date.today()}",
        "entries": entries,
    }


def store(result: Result) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{result['workload']}.json").write_text(json.dumps(result, indent=1))


def tables(results: Sequence[Result]) -> str:
    """The ratios of every workload, and then the figures of each."""
    heading = [
        "Workload",
        "Contender",
        "Rows/s",
        "Against",
        "Ratio",
        "Tuned allocator",
        "Of ceiling",
        "Target",
    ]
    ratios = [_ratios(result, entry) for result in results for entry in _with_role(result, "ours")]
    parts = [table(heading, ratios)] if ratios else []
    heading = [
        "Contender",
        "Settings",
        "Rows/s",
        "Our ratio",
        "Tuned allocator",
        "Trainer CPU",
        "PSS",
        "First batch",
    ]
    for result in results:
        parts.append(f"### `{result['workload']}`: {result['title']}")
        parts.append(table(heading, [_figures(result, entry) for entry in _ranked(result)]))
    parts += [f"Measured on: {text}." for text in dict.fromkeys(result["conditions"] for result in results)]
    return "\n\n".join(parts)


def draw_chart(results: Sequence[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines = -(-len(results) // 2)
    figure = Figure(figsize=(11, 2.3 * lines + 0.3), layout="constrained")
    for number, result in enumerate(results, 1):
        axes = figure.add_subplot(lines, min(2, len(results)), number)
        entries = _ranked(result)[::-1]
        names, speeds = [entry["name"] for entry in entries], [_speed(entry) for entry in entries]
        tuned = [_speed(_tuned(result, entry) or entry) for entry in entries]
        axes.barh(names, speeds, color=[COLOURS[entry["role"]] for entry in entries])
        for line, (speed, tuned_speed) in enumerate(zip(speeds, tuned, strict=True)):
            if tuned_speed != speed:
                axes.plot(tuned_speed, line, "k|", markersize=10)
            axes.text(max(speed, tuned_speed), line, f"  {speed:,.0f}", va="center", fontsize=9)
        axes.set_title(result["workload"], loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.2 * max(speeds + tuned)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Rows per second. A tick marks a peer with its allocator tuned.", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})


def _speed(entry: Entry) -> float:
    return entry["rows_per_second"]


def _with_role(result: Result, role: str) -> list[Entry]:
    return [entry for entry in _ranked(result) if entry["role"] == role]


def _ranked(result: Result) -> list[Entry]:
    """The entries, fastest first, without the second runs of the peers."""
    entries = [entry for entry in result["entries"] if not (entry["tuned"] and entry["role"] == "peer")]
    return sorted(entries, key=_speed, reverse=True)


def _tuned(result: Result, peer: Entry) -> Entry | None:
    twins = (entry for entry in result["entries"] if entry["name"] == peer["name"] and entry is not peer)
    return next((entry for entry in twins if entry["tuned"]), None)


def _ratios(result: Result, ours: Entry) -> list[str]:
    rivals = _with_role(result, "peer")
    if ours["rival"]:
        rivals = [entry for entry in _ranked(result) if entry["name"] == ours["rival"]]
    tuned = [_speed(twin) for rival in rivals if (twin := _tuned(result, rival))]
    ceiling = max(map(_speed, _with_role(result, "ceiling")), default=None)
    cap = None if result["beats_ceiling"] else ceiling
    speed = _speed(ours)
    return [
        f"`{result['workload']}`",
        ours["name"],
        f"{speed:,.0f}",
        rivals[0]["name"] if rivals else "",
        f"**{speed / _speed(rivals[0]):.2f}x**" if rivals else "",
        f"{speed / max(tuned):.2f}x" if tuned else "",
        f"{speed / ceiling:.0%}" if ceiling else "",
        _verdict(speed, ours["target"], _speed(rivals[0]), cap) if rivals and ours["target"] else "",
    ]


def _verdict(speed: float, target: float, rival: float, ceiling: float | None) -> str:
    needed, text = target * rival, f"{target:g}x"
    if ceiling and speed < needed and (lowered := max(rival, SHARE_OF_CEILING * ceiling)) < needed:
        needed, text = lowered, f"{text}, capped by the ceiling at {lowered / rival:.2f}x"
    return f"{text}: {'met' if speed >= needed else 'missed'}"


def _figures(result: Result, entry: Entry) -> list[str]:
    tuned = _tuned(result, entry)
    ours = next(
        (other for other in result["entries"] if other["role"] == "ours" and not other["rival"]), entry
    )
    return [
        f"**{entry['name']}**" if entry["role"] == "ours" else entry["name"],
        entry["settings"],
        f"{_speed(entry):,.0f}",
        f"{_speed(ours) / _speed(entry):.2f}x" if ours is not entry else "",
        f"{_speed(tuned):,.0f}" if tuned else "",
        f"{entry['trainer_cpu']:.0%}",
        f"{entry['pss'] / 2**20:,.0f} MiB",
        f"{entry['first_batch'] * 1000:,.0f} ms",
    ]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def main() -> None:
    paths = [RESULTS / f"{name}.json" for name in all_workloads()]
    results = [json.loads(path.read_text()) for path in paths if path.exists()]
    if not results:
        sys.exit(f"There are no results in {RESULTS}. Run `make bench` first.")
    if missing := [path.stem for path in paths if not path.exists()]:
        print(f"No results yet for: {', '.join(missing)}", file=sys.stderr)
    before, rest = PAGE.read_text().split(START)
    after = rest.split(END)[1]
    draw_chart(results, CHART)
    picture = f"![Rows per second of each contender on each workload]({CHART.name})"
    claims = ["### Epochs, memory and size", CLAIMS.read_text()] if CLAIMS.exists() else []
    PAGE.write_text("\n\n".join([before + START, picture, tables(results), *claims, END + after]))


if __name__ == "__main__":
    main()
