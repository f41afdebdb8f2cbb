"""Operations that change as training goes on."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any, Self

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation, OperationError, Specs, Transform
from loader._core.randomness import current_epoch
from loader._operators.fusion import flattened, fused
from loader.transforms.containers import Compose, Container, any_of


class ByEpoch(Container):
    """Run the operations that a schedule has for the epoch, such as crops that grow as training goes on.

    The epoch is the iterator's, so the passes of a `repeat` belong to one. Operations fuse only within a
    period, so put the decoding there too. Under `repeat().take(n)`, a filter, `pack`, `map_batches` or `SKIP`
    can have rows made before their epoch is known. It then raises, and belongs after the `take`.

    Args:
        schedule: For the first epoch of each period, an operation, a function or a list of them. Epochs
            count from 0, which must be among the keys. An empty list leaves the values as they are.
    """

    # Its results differ between epochs, so they cannot be cached.
    random = True
    reads_epoch = True

    def __init__(self, schedule: Mapping[int, Transform | list[Transform]]) -> None:
        if not isinstance(schedule, Mapping):
            raise checks.wrong_type("schedule", schedule, "a dict from epochs to operations")
        self._first_epochs = sorted(checks.integer("An epoch of schedule", epoch) for epoch in schedule)
        if 0 not in self._first_epochs:
            raise ValueError(f"schedule must start at epoch 0, got the epochs {self._first_epochs}.")
        periods = [schedule[epoch] for epoch in self._first_epochs]
        super().__init__([Compose((p or [_Unchanged()]) if isinstance(p, list) else [p]) for p in periods])
        self._fuse_periods()

    def on_stream(self, stream: int) -> Self:
        bound = super().on_stream(stream)
        bound._fuse_periods()
        return bound

    def pick(self) -> Sequence[Transform]:
        epoch = current_epoch()
        if epoch is None:
            raise OperationError(self.name, DataError("Only a dataset has epochs. Pass it to map()."))
        return self._periods[bisect.bisect_right(self._first_epochs, epoch) - 1]

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return any_of(period.infer(*specs) for period in self.transforms if isinstance(period, Operation))

    def _fuse_periods(self) -> None:
        self._periods = []
        for period in self.transforms:
            *earlier, last = fused(flattened([period]))
            # The last result may stay deferred, so that a batch has it written into place.
            self._periods.append((*earlier, last.run if isinstance(last, Operation) else last))


class _Unchanged(Operation):
    def accept(self, value: Any) -> Any:
        return value

    def apply(self, *columns: Any) -> Any:
        return columns[0] if len(columns) == 1 else columns

    def infer(self, *specs: ColumnSpec) -> Specs:
        return specs
