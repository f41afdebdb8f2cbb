"""`Outline`: a pipeline as its states describe it.

It has enough to read a position without the pipeline that made it, and to name what has changed since.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loader._checkpoint.arguments import arguments_of
from loader._checkpoint.file_table import FileTable
from loader._checkpoint.text import packed, unpacked
from loader._core.settings import ErrorSamplesMode
from loader._operators.barrier.node import Barrier, scan_under
from loader._operators.base.node import Node
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.batch.node import Batch
from loader._operators.chain import Concat, Repeat
from loader._operators.iterable_scan import IterableScan, with_iterable_scans
from loader._operators.map_batches.node import Unbatch
from loader._operators.mix import Mix
from loader._operators.pack.node import Pack
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Skip, Take
from loader._operators.zip import Zip
from loader._plan import rewrites
from loader._plan.lanes import lane_of

# Stored states hold these words, so they must never change.
_KINDS: dict[type[Node], str] = {
    Barrier: "barrier",
    Take: "take",
    Skip: "skip",
    Repeat: "repeat",
    Concat: "concat",
    Zip: "zip",
    Mix: "mix",
    Pack: "pack",
    Unbatch: "unbatch",
    ShuffleBuffer: "buffer",
}


@dataclass(frozen=True, eq=False)
class Outline:
    """The stored description of one node and its inputs. It has the planner's barriers, but no fusions.

    Attributes:
        kind: How its position is laid out. "rows" has none, and "groups" and "other" are only compared.
        facts: What decides its rows: its signature, details, columns and visible arguments.
        numbers: What it takes to read its position, by name.
        node: The node itself, unless the outline comes from a state.
    """

    kind: str
    facts: list[Any]
    numbers: dict[str, Any]
    inputs: tuple[Outline, ...]
    node: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, pipeline: Node, mode: ErrorSamplesMode, with_facts: bool = True) -> Outline:
        """That of a pipeline. Facts take time, and reading a position needs none."""
        root = rewrites.share_memory(
            rewrites.insert_barriers(with_iterable_scans(rewrites.tokenize_in_scans(pipeline)), mode)
        )
        outline = _outline(root, lane_of(root), with_facts)
        outline.numbers["mode"] = int(mode)
        return outline

    @classmethod
    @functools.lru_cache(maxsize=4)
    def in_text(cls, text: str) -> Outline:
        """Undo `text`. The ranks of a job mostly have the same one."""

        def read(stored: list[Any]) -> Outline:
            kind, facts, numbers, inputs = stored
            return cls(kind, facts, numbers, tuple(map(read, inputs)))

        return read(unpacked(text))

    @functools.cached_property
    def text(self) -> str:
        """The stored form."""
        return packed(self._listed())

    @property
    def name(self) -> str:
        """What errors call it."""
        return str(self.numbers.get("label", self.facts[0]))

    @property
    def is_indexed(self) -> bool:
        """Whether its position is only a number."""
        return "length" in self.numbers

    @property
    def files(self) -> FileTable:
        """Those of a scan."""
        return FileTable(*self.numbers["files"])

    def walk(self) -> Iterator[Outline]:
        """Yield this and all below it, from the top."""
        yield self
        for below in self.inputs:
            yield from below.walk()

    def chain(self) -> list[Outline]:
        """This, and those below it down to a source or a node of several inputs."""
        is_link = len(self.inputs) == 1 and self.kind not in ("mix", "concat")
        return [self, *self.inputs[0].chain()] if is_link else [self]

    @functools.cached_property
    def steps(self) -> list[Outline]:
        """The chain without its barriers, and without the work on single rows."""
        return [each for each in self.chain() if each.kind not in ("rows", "barrier")]

    @functools.cached_property
    def carries_on(self) -> bool:
        """Whether it has a `take` that goes on in an endless input."""
        return any(each.numbers.get("carries") for each in self.walk())

    def below_batches(self, past_take: bool = True) -> Outline:
        """The node whose rows go into the last batches."""
        passed = ("batch", "take") if past_take else ("batch",)
        return next(each for each in self.steps if each.kind not in passed)

    def rows_per_step(self, past_take: bool = True) -> int:
        """How many of those rows one step has."""
        above = self.steps[: self.steps.index(self.below_batches(past_take))]
        return math.prod(each.numbers.get("size", 1) for each in above)

    def last(self, kind: str) -> Outline | None:
        """Its last "batch" or "take", if only work on single rows and the other of the two follow that."""
        above = self.steps[: self.steps.index(self.below_batches())]
        return next((each for each in above if each.kind == kind), None)

    def spelt_out(self, position: Position, current: Pass) -> Position | None:
        """An indexed node's position with those of its inputs, as a stream would have it, if it can be."""
        number, lengths = position.number, [below.numbers.get("length", 0) for below in self.inputs]
        if self.kind == "batch":
            return Position(
                number, (), (Position(min(number * self.numbers["size"], lengths[0]), position.state),)
            )
        if position.state:  # it has been dealt to other ranks
            return None
        if self.kind == "take":
            return Position(number, (), (Position(number + self.numbers["carries"] * current.laps),))
        if self.kind == "skip":
            return Position(number, (), (Position(number and number + self.numbers["count"]),))
        if self.kind == "repeat":
            part = max(0, number - 1) // (lengths[0] or 1)
            return Position(number, (part,), (Position(number - part * lengths[0]),))
        if self.kind == "concat":
            part, within = 0, number
            while part < len(lengths) - 1 and within > lengths[part]:
                part, within = part + 1, within - lengths[part]
            return Position(number, (part,), (Position(within),))
        return Position(number, (), (Position(number),) * len(lengths)) if self.kind == "zip" else None

    def _listed(self) -> list[Any]:
        return [self.kind, self.facts, self.numbers, [below._listed() for below in self.inputs]]


def _outline(node: Node, lane: Node, with_facts: bool) -> Outline:
    numbers: dict[str, Any] = {"is_lane": True} if node is lane else {}
    if isinstance(scan := scan_under(node), IterableScan):
        node, kind = scan.read, "other"
    elif scan is not None:
        node, kind = scan, "scan"
        numbers |= {"memory": scan.memory_share, "shuffled": scan.shuffled, "seed": scan.seed}
        numbers |= {"is_sharded": bool(scan.share), "part": scan.part and scan.part.signature}
        numbers["files"] = FileTable.of(scan) if with_facts else None
    else:
        kind = _kind_of(node)
    if node.positional is not None:
        numbers["length"] = node.positional.length
    if isinstance(node, Take | Skip):
        numbers["count"] = node.count
        numbers["carries"] = node.count if isinstance(node, Take) and node.carries_on else 0
    elif isinstance(node, Batch | Pack) and isinstance(node.size, int):
        numbers["size"] = node.size
    elif isinstance(node, Mix):
        numbers |= {
            "names": node.names,
            "phases": node.phases,
            "rules": [node.by, node.drains],
        }
        numbers["label"] = node.label
    facts = [node.signature, node.details, node.columns, arguments_of(node)] if with_facts else []
    inputs = tuple(_outline(child, lane, with_facts) for child in node.inputs)
    facts, numbers = json.loads(json.dumps([facts, numbers]))  # as a state gives them back
    return Outline(kind, facts, numbers, inputs, node)


def _kind_of(node: Node) -> str:
    if not node.has_stream:
        return "rows"
    if node.is_replayed:
        return "other"
    if isinstance(node, Batch):
        return "batch" if type(node) is Batch and isinstance(node.size, int) else "groups"
    return _KINDS.get(type(node), "other")
