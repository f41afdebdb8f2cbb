"""The nodes of a plan. Each derives its columns, length and types from its inputs, and runs no user code."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self, TypeVar

from loader._core.dtypes import ColumnSpec
from loader._core.errors import SYNTAX_HEADLINE, DataError, library_error, pipeline_error
from loader._core.items import ITEM
from loader._core.operation import Specs, infer_steps, is_async, name_of, runs_user_code
from loader._plan.column_mapping import ColumnMapping, distinct, positions_of
from loader._plan.index_samplers import IndexSampler, Share
from loader._plan.source import IndexedSource, Source, StreamSource
from loader._plan.user_sampler import UserSampler

T = TypeVar("T")

ENDLESS = 2**62
"""The length of what never ends. Lengths stop growing here, so they fit NumPy's integers."""


@dataclass(frozen=True)
class Request:
    """How the user asked for a stage to run. `workers` and `processes` are MindSpore's two arguments."""

    workers: int | None = None
    processes: bool | None = None
    concurrency: int | None = None
    retries: int = 0


NO_REQUEST = Request()

ASYNC_CONCURRENCY = 64
"""That of an `async def` function for which none was asked."""


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """One operator of a pipeline. The defaults suit a node that passes its one input on.

    `draw_id` seeds the random numbers that are drawn in it. `rewrites.canonical` sets it.
    """

    inputs: tuple[Node, ...]
    draw_id: int = dataclasses.field(default=-1, kw_only=True)

    @property
    def input(self) -> Node:
        """The first input."""
        return self.inputs[0]

    @property
    @abstractmethod
    def label(self) -> str:
        """The name in errors and in `explain()`."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The column names. Raises for a name that is unknown or clashes."""
        return self.input.columns

    @cached_property
    def specs(self) -> Specs:
        """What is known of each column's shape and type."""
        return self.input.specs

    @cached_property
    def length(self) -> int | None:
        """The rows in one pass: a number, `ENDLESS`, or None if they must be counted."""
        return self.input.length

    @cached_property
    def indexed(self) -> bool:
        """Whether the row at any position can be found by arithmetic."""
        return all(node.indexed for node in self.inputs)

    @property
    def has_items(self) -> bool:
        """Whether its rows are items, and not named columns."""
        return self.columns == (ITEM,)

    @property
    def user_code(self) -> bool:
        """Whether making a row calls a function of the user's."""
        return False

    def over(self, *inputs: Node) -> Self:
        """Return this node on other inputs."""
        return dataclasses.replace(self, inputs=inputs)

    def walk(self) -> Iterator[Node]:
        """Yield every node of this tree, inputs first."""
        for node in self.inputs:
            yield from node.walk()
        yield self

    def rewritten(self, change: Callable[[Node], Node]) -> Node:
        """Return a new tree, with `change` applied to each node after its inputs."""
        return change(self.over(*(node.rewritten(change) for node in self.inputs)))


@dataclass(frozen=True, eq=False)
class Stage(Node):
    """A node that does work, and so has a place to run."""

    request: Request = dataclasses.field(default=NO_REQUEST, kw_only=True)

    @property
    def awaits(self) -> bool:
        """Whether it calls an `async def` function."""
        return False

    @cached_property
    def concurrency(self) -> int | None:
        """How many of its calls may be under way at once, if they overlap."""
        return self.request.concurrency or (ASYNC_CONCURRENCY if self.awaits else None)


class RowWise(Node):
    """Marks a node whose every row comes from the input row at the same position."""


@dataclass(frozen=True, eq=False)
class Read(Stage):
    """The rows of a source, in their stored order."""

    source: Source
    name: str

    @property
    def label(self) -> str:
        return f"source({self.name})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self._ask(lambda: self.source.columns)

    @cached_property
    def specs(self) -> Specs:
        return self._ask(self.source.specs)

    @cached_property
    def length(self) -> int | None:
        if isinstance(self.source, StreamSource):
            return self._ask(self.source.length)
        assert isinstance(self.source, IndexedSource)
        length = self._ask(self.source.__len__)
        if self.user_code and not length:
            raise pipeline_error("The source is empty: its len() is 0.", self.label)
        return length

    @cached_property
    def indexed(self) -> bool:
        return isinstance(self.source, IndexedSource)

    @property
    def user_code(self) -> bool:
        return self.source.user_code

    @property
    def awaits(self) -> bool:
        return self.indexed and is_async(getattr(getattr(self.source, "data", None), "__getitem__", None))

    def _ask(self, question: Callable[[], T]) -> T:
        try:
            return question()  # a source may open its files only now
        except (DataError, OSError) as error:
            raise library_error(error, self.label) from error


@dataclass(frozen=True, eq=False)
class Shuffle(Node):
    """The base of nodes that may reorder rows. With a `seed` of its own, the configured one plays no part."""

    seed: int | None = dataclasses.field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Sample(Shuffle):
    """The rows that a sampler picks."""

    sampler: IndexSampler | UserSampler

    @property
    def label(self) -> str:
        return f"sample({self.sampler})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        if n == ENDLESS and isinstance(self.sampler, Share):
            return n
        if n == ENDLESS:
            raise pipeline_error("A sampler cannot pick from an endless dataset.", self.label)
        return None if n is None else self.sampler.count(n)

    @cached_property
    def indexed(self) -> bool:
        return self.input.indexed and isinstance(self.sampler, IndexSampler)


@dataclass(frozen=True, eq=False)
class Map(Stage, RowWise):
    """Operations applied to some columns. Without `input_columns`, to the first."""

    steps: tuple[Callable[..., Any], ...]
    input_columns: tuple[str, ...] | None = None
    output_columns: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return f"map({', '.join(map(name_of, self.steps))})"

    @cached_property
    def mapping(self) -> ColumnMapping:
        """Which columns go in, and where the results go."""
        if not self.steps:
            raise pipeline_error("map was given no operations.", self.label, headline=SYNTAX_HEADLINE)
        names = self.input.columns
        return ColumnMapping.of(names, self.input_columns or names[:1], self.output_columns, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.mapping.columns

    @cached_property
    def specs(self) -> Specs:
        mapping, before = self.mapping, self.input.specs
        try:
            after = infer_steps(self.steps, tuple(before[position] for position in mapping.inputs))
        except (RuntimeError, TypeError, ValueError):
            after = None  # the first row will raise, and say more
        if after is None or len(after) != len(mapping.outputs):
            after = (ColumnSpec(),) * len(mapping.outputs)
        return tuple(mapping.arrange(list(before), after))

    @property
    def user_code(self) -> bool:
        return runs_user_code(self.steps)

    @property
    def awaits(self) -> bool:
        return any(map(is_async, self.steps))


@dataclass(frozen=True, eq=False)
class Filter(Stage, RowWise):
    """The rows for which `predicate` is true. Without `input_columns` it gets them all."""

    predicate: Callable[..., Any]
    input_columns: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return f"filter({name_of(self.predicate)})"

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where the predicate's arguments are."""
        return positions_of(self.input.columns, self.input_columns or self.input.columns, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.positions
        return self.input.columns

    @cached_property
    def length(self) -> int | None:
        return ENDLESS if self.input.length == ENDLESS else None

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def user_code(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Project(RowWise):
    """Some of the columns, in a new order."""

    names: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"project({', '.join(self.names)})"

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where the kept columns are in the input."""
        return positions_of(self.input.columns, self.names, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.input.columns[position] for position in self.positions)

    @cached_property
    def specs(self) -> Specs:
        return tuple(self.input.specs[position] for position in self.positions)


@dataclass(frozen=True, eq=False)
class Rename(RowWise):
    """The same columns under other names."""

    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"rename({', '.join(self.old)} to {', '.join(self.new)})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return ColumnMapping.of(self.input.columns, self.old, self.new, self.label).columns


@dataclass(frozen=True, eq=False)
class Take(Node):
    """The first `count` rows."""

    count: int

    @property
    def label(self) -> str:
        return f"take({self.count})"

    @cached_property
    def length(self) -> int | None:
        return None if self.input.length is None else min(self.input.length, self.count)


@dataclass(frozen=True, eq=False)
class Skip(Node):
    """All but the first `count` rows."""

    count: int

    @property
    def label(self) -> str:
        return f"skip({self.count})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        return n if n is None or n == ENDLESS else max(0, n - self.count)


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """`count` passes, each shuffled anew. None never ends."""

    count: int | None

    @property
    def label(self) -> str:
        return f"repeat({self.count or ''})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        if n is None:
            return None if self.count else ENDLESS
        return min(n * (self.count or ENDLESS), ENDLESS)


@dataclass(frozen=True, eq=False)
class ShuffleBuffer(Shuffle):
    """Rows drawn at random from a buffer that the input keeps full."""

    size: int

    @property
    def label(self) -> str:
        return f"shuffle({self.size})"


@dataclass(frozen=True, eq=False)
class FixedOrder(Node):
    """The input in one order for every epoch and iterator, which keeps the parts of a split apart."""

    seed: int

    @property
    def label(self) -> str:
        return f"fixed order(seed {self.seed})"


@dataclass(frozen=True, eq=False)
class Zip(Node):
    """The inputs' columns side by side, for as long as the shortest lasts."""

    @property
    def label(self) -> str:
        return "zip"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return distinct([name for node in self.inputs for name in node.columns], self.label)

    @cached_property
    def specs(self) -> Specs:
        return tuple(spec for node in self.inputs for spec in node.specs)

    @cached_property
    def length(self) -> int | None:
        lengths = _known_lengths(self.inputs)
        return min(lengths) if len(lengths) == len(self.inputs) else None


@dataclass(frozen=True, eq=False)
class Concat(Node):
    """The inputs one after another."""

    @property
    def label(self) -> str:
        return "concat"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        for node in self.inputs:
            if node.columns != self.input.columns:
                raise pipeline_error(
                    "The parts of a concat need the same columns in the same order, "
                    f"got {list(self.input.columns)} and {list(node.columns)}.",
                    self.label,
                )
        return self.input.columns

    @cached_property
    def specs(self) -> Specs:
        by_column = zip(*(node.specs for node in self.inputs), strict=True)
        return tuple(reduce(ColumnSpec.either, specs) for specs in by_column)

    @cached_property
    def length(self) -> int | None:
        lengths = _known_lengths(self.inputs)
        return min(sum(lengths), ENDLESS) if len(lengths) == len(self.inputs) or ENDLESS in lengths else None


@dataclass(frozen=True, eq=False)
class Barrier(Node):
    """Where rows must exist before the next step can tell which it needs. The planner puts these in."""

    @property
    def label(self) -> str:
        return "barrier"

    @cached_property
    def indexed(self) -> bool:
        return False


def _known_lengths(nodes: Sequence[Node]) -> list[int]:
    return [node.length for node in nodes if node.length is not None]
