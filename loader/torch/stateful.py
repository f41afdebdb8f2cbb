"""The stand-in for torchdata's `StatefulDataLoader`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from loader._core import checks
from loader.torch.data_loader import DataLoader, T_co


class StatefulDataLoader(DataLoader[T_co]):
    """A `DataLoader` with the arguments and the habits of torchdata's, whose stored states it loads too.

    A state from an epoch's last batch resumes with an empty loop. `shuffle=True` draws from a generator that
    is part of the state, and so is the own state of each worker's copy of a map-style dataset.
    `snapshot_every_n_steps` has no effect, since the state is that of the latest batch in any case.

    Its shuffled orders are not torchdata's. A state that torchdata stored counts no epochs, so "epoch" starts
    from 0. One from mid-epoch is refused if you passed one of PyTorch's random samplers, whose order it does
    not hold.
    """

    snapshot_every_n_steps: int | None = 1

    def __init__(self, *arguments: Any, snapshot_every_n_steps: int | None = 1, **options: Any) -> None:
        checks.optional_integer("snapshot_every_n_steps", snapshot_every_n_steps)
        super().__init__(*arguments, **options)
        self.snapshot_every_n_steps = snapshot_every_n_steps
        given = _ARGUMENTS.bind(self, *arguments, **options).arguments
        if given.get("shuffle") and not self._is_streamed and self.generator is None:
            self.sampler.generator = torch.Generator().manual_seed(
                int(torch.randint(2**62, (), device="cpu"))
            )

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest loop has got. Once that has ended, it is the start of the next epoch."""
        return self._mark()()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from `state`, which may be torchdata's. An empty one changes nothing."""
        if state != {}:
            super().load_state_dict(state)

    def _stand_in(self, theirs: Any) -> DataLoader[T_co]:
        return StatefulDataLoader._like(theirs, self._options)

    def _saves_workers_states(self) -> bool:
        if self._is_streamed:
            return super()._saves_workers_states()
        return self._deals_in_turn and bool(self._dataset_owners())


# Lightning rebuilds a loader from the names in this signature.
_ARGUMENTS = inspect.signature(DataLoader.__init__)
StatefulDataLoader.__init__.__signature__ = _ARGUMENTS.replace(  # type: ignore[attr-defined]
    parameters=[
        *_ARGUMENTS.parameters.values(),
        inspect.signature(StatefulDataLoader.__init__).parameters["snapshot_every_n_steps"],
    ]
)
