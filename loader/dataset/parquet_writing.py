"""`Dataset.write_parquet`: the workers write files, and this process names them and notes its progress."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loader._core import checks, ranks
from loader._core.errors import pipeline_error
from loader._core.extras import require
from loader._core.files import file_name
from loader._core.weights import weigh
from loader._formats.parquet.writing import write_columns
from loader._formats.storage.search import UNFINISHED
from loader._formats.storage.staging import synced
from loader._operators.base.node import shards_of
from loader.dataset.saving import known_length

_STAGE = "write_parquet"
_FILE_BYTES = 64 << 20
_MOST_ROWS_PER_FILE = 250_000
_SAMPLE_ROWS = 64


def write_parquet(
    self: Any,
    folder: str | os.PathLike[str],
    *,
    rows_per_file: int | None = None,
    num_workers: int | None = None,
    num_shards: int | None = None,
    shard_id: int | None = None,
) -> None:
    """Write one epoch as Parquet files, whose names sort in the rows' order. Call it again after a kill.

    Args:
        folder: A new or empty folder, on a disk that the workers and all ranks share.
        rows_per_file: By default, what takes about 64 MiB in memory.
        num_workers: As for `iterator`.
        num_shards: How many ranks make this call, as for `shard`. Each writes its own part of the rows.
        shard_id: This rank.
    """
    require("pyarrow.parquet", "arrow")
    target = Path(file_name("folder", folder)).absolute()
    checks.optional_integer("rows_per_file", rows_per_file, 1, checks.INT32_MAX)
    count, rank = ranks.check_shards(num_shards, shard_id) or ranks.of_this_process()
    known_length(self, _STAGE)
    if shards_of(self._node()):
        raise ValueError("write_parquet divides the rows among the ranks itself. Leave the sharding out.")
    notes = [target / f".progress-{each:05}-of-{count:05}.json" for each in range(count)]
    _claim(target, notes)
    progress = _progress_in(notes[rank])
    if not progress["is_done"]:
        progress["rows_per_file"] = progress["rows_per_file"] or rows_per_file or _fitting_rows(self)
        own = self.shard(count, rank, even=None) if count > 1 else self
        _write_files(own, target, rank, progress, notes[rank], num_workers)
    if all(_progress_in(note)["is_done"] for note in notes):
        (target / "_SUCCESS").touch()
        (target / UNFINISHED).unlink(missing_ok=True)


def _claim(folder: Path, notes: list[Path]) -> None:
    """Mark a folder as unfinished, unless it holds anything but an unfinished run on as many ranks."""
    folder.mkdir(parents=True, exist_ok=True)
    names = os.listdir(folder)
    if names and UNFINISHED not in names:
        raise FileExistsError(
            f"{folder} is not empty, and is not overwritten. Remove it or choose another name."
        )
    if set(folder.glob(".progress-*.json")) - set(notes):
        raise ValueError(
            f"{folder} was begun on another number of ranks. Go on with that number, or remove it."
        )
    (folder / UNFINISHED).touch()


def _progress_in(note: Path) -> dict[str, Any]:
    fresh = {"is_done": False, "files": 0, "rows_per_file": None, "columns": None, "state": None}
    return json.loads(note.read_text()) if note.exists() else fresh


def _fitting_rows(dataset: Any) -> int:
    with dataset._apart().iterator(1, num_workers=0) as rows:
        sizes = list(map(weigh, itertools.islice(rows, _SAMPLE_ROWS)))
    return max(1, min(_FILE_BYTES * len(sizes) // max(1, sum(sizes)), _MOST_ROWS_PER_FILE))


def _write_files(
    dataset: Any, folder: Path, rank: int, progress: dict[str, Any], note: Path, num_workers: int | None
) -> None:
    drafts = folder / f".drafts-{rank:05}"
    shutil.rmtree(drafts, ignore_errors=True)
    drafts.mkdir(exist_ok=True)

    def save_progress() -> None:
        (draft := drafts / "progress").write_text(json.dumps(progress))
        synced(folder)
        synced(draft).replace(note)

    options = {} if dataset._has_items else {"output_columns": ["report"], "python_multiprocessing": True}
    written = dataset.map_batches(
        functools.partial(_write_draft, str(drafts)), progress["rows_per_file"], **options
    )
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, drafts, ignore_errors=True)
        reports = stack.enter_context(written.iterator(1, num_workers=num_workers))
        if progress["state"] is not None:
            reports.load_state_dict(progress["state"])
        for row in reports:
            report = json.loads(str(row["report"]))
            if "error" in report:
                raise pipeline_error(report["error"], _STAGE)
            if (columns := progress["columns"] or report["columns"]) != report["columns"]:
                raise pipeline_error(
                    f"Some rows have the keys {report['columns']}, and earlier ones {columns}. "
                    "Give every row all keys, with None where it has no value.",
                    _STAGE,
                )
            (drafts / report["name"]).replace(folder / f"part-{rank:05}-{progress['files']:06}.parquet")
            progress.update(files=progress["files"] + 1, columns=columns, state=reports.state_dict())
            save_progress()
        progress.update(is_done=True, state=None)
        save_progress()


def _write_draft(drafts: str, columns: Any) -> dict[str, list[str]]:
    """Write one file. A failure is returned, since an error mode would skip one that is raised."""
    name = uuid.uuid4().hex
    report: dict[str, Any]
    try:
        named = columns if isinstance(columns, Mapping) else {"item": columns}
        write_columns(named, os.path.join(drafts, name))
        synced(Path(drafts, name))
        report = {"name": name, "columns": sorted(named)}
    except (OSError, TypeError, ValueError) as error:
        report = {"error": f"A file cannot be written: {error}"}
    return {"report": [json.dumps(report)]}
