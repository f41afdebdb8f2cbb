"""Stored results, and the tables that docs/corpus-benchmarks.md makes of them."""

import json
from importlib import metadata

from benchmarks import report
from benchmarks.corpora import races, resuming, shuffling
from benchmarks.corpora.files import DATA
from benchmarks.corpora.sequences import BATCH_SIZE, LENGTH
from benchmarks.corpora.workload import IN_THE_TRAINER, OVER_HTTP
from benchmarks.model import ROOT

RESULTS = DATA / "results"
PAGE = ROOT / "docs" / "corpus-benchmarks.md"
PACKAGES = ["pyarrow", "tokenizers", "torch", "torchdata", "datasets", "grain", "webdataset", "litdata"]
RACES = [workload.name for workload in races.WORKLOADS]


def versions():
    found = {each.name.lower(): each.version for each in metadata.distributions()}
    return ", ".join(f"{name} {found[name]}" for name in PACKAGES if name in found)


def store(result):
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{result['workload']}.json").write_text(json.dumps(result, indent=1))


def stored():
    return {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}


def sections(results):
    """The text of each marked section for which there are `results`, which are by workload."""
    raced = [results[name] for name in RACES if name in results]
    found = {}
    if raced:
        found["summary"] = _with_conditions(_summary(raced), raced)
        found["details"] = report.details(raced)
        found["remote"] = _remote(raced)
    for name, table_of in {"resume": _resume, "shuffle": _shuffle}.items():
        if name in results:
            found[name] = _with_conditions(table_of(results[name]["entries"]), [results[name]])
    return found


def write_page():
    PAGE.write_text(report.filled(PAGE.read_text(), sections(stored())))


def _with_conditions(table, results):
    notes = [
        f"Measured on {each['date']} by `{each['command']}`: {each['conditions']}; {each['versions']}."
        for each in results
    ]
    notes += [f"Could not run here: {', '.join(each['left_out'])}." for each in results if each["left_out"]]
    return "\n\n".join([table, *dict.fromkeys(notes)])


def _summary(results):
    heading = [
        "Work",
        "Rows/s",
        "To the fastest peer",
        "To the fastest whose workers finish each batch",
        "To the bare loop",
    ]
    return report.table(heading, map(_summary_line, results))


def _summary_line(result):
    def fastest(role, wanted=lambda name: True):
        entries = [each for each in result["entries"] if each["role"] == role and wanted(each["name"])]
        return max(entries, key=lambda each: each["rows_per_second"], default=None)

    def ratio(other):
        if not ours or not other:
            return ""
        name = f" {other['name']}" if other["role"] == "peer" else ""
        return f"**{ours['rows_per_second'] / other['rows_per_second']:.2f}x**{name}"

    ours = fastest("ours")
    others = [
        fastest("peer"),
        fastest("peer", lambda name: not name.endswith(IN_THE_TRAINER)),
        fastest("bare"),
    ]
    return [
        result["title"],
        f"{ours['rows_per_second']:,.0f}" if ours else "not measured",
        *map(ratio, others),
    ]


def _remote(results):
    lines = []
    for result in results:
        speeds = {each["name"]: each["rows_per_second"] for each in result["entries"]}
        if (local := speeds.get("batchloader")) and (remote := speeds.get(OVER_HTTP)):
            lines.append([result["title"], f"{local:,.0f}", f"{remote:,.0f}", f"**{remote / local:.0%}**"])
    return report.table(["Work", "Rows/s from disk", "Over HTTP", "Share"], lines)


def _resume(entries):
    places = [f"At {step * BATCH_SIZE * LENGTH / 1e6:.1f}M tokens" for step in resuming.STEPS.values()]
    heading = ["Contender", "Shuffles within", *places, "Exact", "With one more worker", "State"]
    lines = [
        [
            entry["name"],
            entry["shuffles"],
            *(f"{entry['seconds'][when]:.2f} s" for when in resuming.STEPS),
            "yes" if entry["exact"] else "no",
            entry["with_another_worker_count"],
            f"{entry['state_bytes'] / 1024:.1f} KiB",
        ]
        for entry in entries
    ]
    return report.table(heading, lines)


def _shuffle(entries):
    heading = [
        "Contender",
        "Corpus",
        f"Classes in a batch of {shuffling.BATCH_SIZE}",
        "In the worst batch",
        f"In {shuffling.STRETCH:,} rows",
    ]
    lines = [
        [
            entry["name"],
            entry["corpus"],
            f"{entry['in_a_batch']:.1f}",
            str(entry["in_the_worst_batch"]),
            f"{entry['in_a_stretch']:.0f}",
        ]
        for entry in entries
    ]
    return report.table(heading, lines)
