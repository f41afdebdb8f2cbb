"""`Node`, the base of every operator. It derives its columns, length and types, and runs no user code."""

from __future__ import annotations

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar

from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError, pipeline_error
from loader._core.items import ITEM
from loader._core.operation import Operation, Specs
from loader._core.settings import Settings
from loader._operators.base.computed_orders import TableSeed
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Pending, Position
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.base.refs import RowRef
from loader._operators.base.streams import Stream
from loader._operators.base.tasks import Workplace
from workers.executor import TaskStatus

ENDLESS = 2**62
"""The length of what never ends. Lengths stop growing here, so they fit NumPy's integers."""


_FEWEST_REOPENING_ROWS = 256

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """How the user asked for a stage to run: on how many `workers`, and whether in `processes`."""

    workers: int | None = None
    processes: bool | None = None
    concurrency: int | None = None
    retries: int = 0


NO_REQUEST = Request()


ASYNC_CONCURRENCY = 64
"""That of an `async def` function for which none was asked."""


class Unfinished(NamedTuple):
    """Work that a stream has begun at some position.

    Attributes:
        spent: How many of its input's first pending rows it has used already, wholly or in part.
        rest: Its own rows that it still has to make of those.
    """

    spent: int = 0
    rest: tuple[Pending, ...] = ()


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """One operator of a pipeline. The defaults suit a node that passes its one input on.

    An indexed node gives an `order`, and any other a `stream`. Both yield references, of which its `reader`
    makes rows.
    """

    inputs: tuple[Node, ...]

    has_stream: ClassVar[bool] = True
    """Whether it has a stream of its own, and does not just pass on its input's."""

    reorders: ClassVar[bool] = False

    @property
    def input(self) -> Node:
        """The first input."""
        return self.inputs[0]

    @property
    @abstractmethod
    def label(self) -> str:
        """The name in errors and in `explain()`."""

    @property
    @abstractmethod
    def signature(self) -> str:
        """What stored states know it by, so it must never change."""

    @property
    def details(self) -> list[object]:
        """Whatever else decides its rows, as JSON values. It must never change either."""
        return []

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

    @property
    def users_objects(self) -> Sequence[object]:
        """What a worker needs of the user's to run it."""
        return ()

    @cached_property
    def is_batched(self) -> bool:
        """Whether its rows are batches."""
        return any(node.is_batched for node in self.inputs)

    @property
    def shard(self) -> tuple[int, int] | None:
        """`(num_shards, shard_id)`, if it keeps one rank's rows."""
        return None

    @cached_property
    def positional(self) -> Node | None:
        """An indexed node with the same references, if any. A filter drops rows only at a barrier."""
        return self if self.indexed else None

    @property
    def is_replayed(self) -> bool:
        """Whether the user's code decides its references, so that a resume must run it from its beginning."""
        return False

    @cached_property
    def has_replay(self) -> bool:
        """Whether it or a node below it is replayed."""
        return self.is_replayed or any(node.has_replay for node in self.inputs)

    @cached_property
    def reopening_rows(self) -> int:
        """About how many of its rows cost as much as opening its stream."""
        if self.is_replayed:
            return ENDLESS
        return max((node.reopening_rows for node in self.inputs), default=_FEWEST_REOPENING_ROWS)

    @property
    def memory_shares(self) -> Sequence[float]:
        """The part of its memory that each input may use."""
        return [1.0] * len(self.inputs)

    def as_shard(self, shard: tuple[int, int]) -> Node:
        """This node as another rank has it."""
        return self

    def input_pass(self, number: int, current: Pass) -> Pass:
        """The pass over one input."""
        return current

    def pass_below(self, number: int, current: Pass, position: Position) -> Pass:
        """The pass over one input, for a stream that stands at `position`."""
        return self.input_pass(number, current)

    def order(self, current: Pass) -> Order:
        """Build the order of one pass over an indexed node."""
        return self.input.order(self.input_pass(0, current))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        """Open one pass at a position that has no pending rows."""
        return engine.open(self.input, self.input_pass(0, current), start)

    def replay(self, current: Pass, engine: Engine) -> Generator[RowRef, None, None]:
        """Yield the references of a whole pass, if it `is_replayed`."""
        with contextlib.closing(self.stream(current, BEGINNING, engine)) as rows:
            yield from rows

    def unfinished(self, position: Position) -> Unfinished:
        """What it has begun at a position, for the rank that will finish it."""
        return Unfinished()

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        """Build what makes its rows in a task. `stage` is its number in the plan."""
        return inputs[0]

    def open_inputs(self, current: Pass, start: Position, engine: Engine) -> list[Stream]:
        """The stream of each input."""
        return [
            engine.open(node, self.pass_below(number, current, start), start.input(number))
            for number, node in enumerate(self.inputs)
        ]

    def shuffle_seed(self, current: Pass) -> object:
        """The seed of its random order. It differs from those of the shuffles below it."""
        seed: tuple[object, ...] = current.shuffle_seed, self._reorderings
        if isinstance(self, Shuffle) and self.seed is not None:
            epoch = None if current.is_fixed else current.shuffle_seed[1]
            seed = ("own", self.seed, epoch, *current.repetitions), self._reorderings
        return TableSeed(seed) if current.tables else seed

    @cached_property
    def _reorderings(self) -> int:
        return self.reorders + max((node._reorderings for node in self.inputs), default=0)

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
    """A node that does work on rows, and so needs a place to run: the workers, or the trainer process."""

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

    has_stream = False

    @cached_property
    def positional(self) -> Node | None:
        return self if self.indexed else self.input.positional


class OfLikeParts(Node):
    """The base of nodes whose rows each come from one of several inputs with the same columns."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        for node in self.inputs:
            if node.columns != self.input.columns:
                raise pipeline_error(
                    f"The parts of a {type(self).__name__.lower()} need the same columns in the same order, "
                    f"got {list(self.input.columns)} and {list(node.columns)}.",
                    self.label,
                )
        return self.input.columns

    @cached_property
    def specs(self) -> Specs:
        by_column = zip(*(node.specs for node in self.inputs), strict=True)
        return tuple(reduce(ColumnSpec.either, specs) for specs in by_column)


@dataclass(frozen=True, eq=False)
class Shuffle(Node):
    """The base of nodes that may reorder rows. With a `seed` of its own, the configured one plays no part."""

    seed: int | None = dataclasses.field(default=None, kw_only=True)

    @property
    def details(self) -> list[object]:
        return [] if self.seed is None else ["seed", self.seed]


class Engine(Protocol):
    """What a stream may ask of the run that it belongs to, such as opening the stream of an input."""

    def open(self, node: Node, current: Pass, start: Position) -> Stream:
        """The stream of a pass from any position."""

    def stage_of(self, node: Node) -> int:
        """A node's number in the plan."""

    def workplace(self, node: Node) -> Workplace:
        """Where the tasks run that make the rows of a barrier's input."""

    def watching(self, status: TaskStatus) -> contextlib.AbstractContextManager[object]:
        """A block in which the user's code is watched for hangs."""

    def differs(self) -> None:
        """Report that reading some rows again gave others than the first time."""

    def left_out(self, node: Node, current: Pass, count: int, error: DatasetError | None = None) -> None:
        """Hear that `count` rows of a pass have failed so far, the last with `error`."""

    def kept(self, node: Node, make: Callable[[], T]) -> T:
        """Something that all streams of a node share. The first to ask makes it."""

    @property
    def settings(self) -> Settings:
        """Those of the plan."""

    @property
    def keeps_identities(self) -> bool:
        """Whether rows keep their identities, as a cache or `origins()` may need."""


def shards_of(root: Node) -> tuple[tuple[int, int], ...]:
    """`(num_shards, shard_id)` of everything in a plan that is sharded."""
    return tuple(node.shard for node in root.walk() if node.shard)


def for_shard(root: Node, shard: tuple[int, int]) -> Node:
    """The plan that another rank runs."""
    return root.rewritten(lambda node: node.as_shard(shard))


def signature_of(function: object) -> str:
    """What stored states know a function or an operation by."""
    if isinstance(function, Operation):
        return function.signature
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def known_lengths(nodes: Sequence[Node]) -> list[int]:
    """The lengths that need no counting."""
    return [node.length for node in nodes if node.length is not None]
