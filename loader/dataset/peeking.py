"""`Dataset.peek`: a dataset's schema, size and first rows."""

from __future__ import annotations

import itertools
import reprlib
from dataclasses import dataclass
from typing import Any

from loader._core import checks
from loader._core.items import fields_by_name
from loader._operators.base.node import ENDLESS


@dataclass(frozen=True, repr=False)
class Peek:
    """What `Dataset.peek` returns.

    Attributes:
        schema: For each key, the types that it has in `rows`.
        num_rows: None if only reading could tell, or if the dataset never ends.
        num_files: Of the corpora that it reads.
        estimated_bytes: Of those corpora, decoded.
    """

    schema: dict[str, str]
    num_rows: int | None
    num_files: int
    estimated_bytes: int
    rows: list[Any]

    def __repr__(self) -> str:
        size = "An unknown number of rows" if self.num_rows is None else f"{self.num_rows:,} rows"
        if self.num_files:
            files = "1 file" if self.num_files == 1 else f"{self.num_files:,} files"
            size += f", from {files} of about {self.estimated_bytes / 2**20:,.1f} MiB"
        short = reprlib.Repr()
        short.maxdict, short.maxstring, short.maxother = 20, 60, 60
        columns = [f"  {key}: {kind}" for key, kind in self.schema.items()]
        return "\n".join([size, *columns, *map(short.repr, self.rows)])


def peek(self: Any, count: int = 5) -> Peek:
    """Read the first `count` rows in this process, and return them with their schema and the data's size."""
    with self._apart().iterator(1, num_workers=0) as iterator:
        rows = list(itertools.islice(iterator, checks.integer("count", count, 1)))
    kinds: dict[str, dict[str, None]] = {}
    for row in rows:
        for key, value in (fields_by_name(row) or {"item": row}).items():
            kinds.setdefault(key, {})[_type_of(value)] = None
    root = self._node()
    corpora = {node.corpus for node in root.walk() if hasattr(node, "corpus") and not node.corpus.user_code}
    return Peek(
        {key: " | ".join(each) for key, each in kinds.items()},
        None if root.length == ENDLESS else root.length,
        sum(len(corpus.files) for corpus in corpora),
        sum(int(corpus.sizes.sum()) for corpus in corpora),
        rows,
    )


def _type_of(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape) or ''}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_type_of(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list) and value:
        return f"list[{_type_of(value[0])}]"
    return "None" if value is None else type(value).__name__
