"""What a dataset of `loader.mindspore` does differently from one of `loader`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, cast

from loader import frameworks
from loader._execution.loops import Start
from loader._execution.progress import Progress
from loader.dataset import Dataset
from loader.dataset.mindspore_names import MindSporeNames
from loader.iterators import ItemIterator, TupleIterator
from loader.mindspore.position import Position

P = ParamSpec("P")


class MindSporeMixin(Dataset):
    """A base of the sources of `loader.mindspore`, and of every dataset that is made from one."""

    _is_for_mindspore = True
    _feeds_a_sink = False

    input_indexs: tuple[int, ...] = ()
    """Read by MindSpore's sink mode."""

    def __iter__(self) -> TupleIterator | ItemIterator:
        """Iterate the next epoch, or the one that `set_epoch` pins, with numbers as `mindspore.Tensor`."""
        rows = super().__iter__()
        rows._wrap = self._wrapper(False, None)
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        # The classes that `_with_mixin` makes have no name to be found by, and iterators stay behind.
        kind = type(self)
        state = {**vars(self), "_position": Position(self._position.loaded)}
        return _blank, (vars(kind).get("_plain_class", kind),), state

    def state_dict(self) -> dict[str, Any]:
        """Return how far `Model.train`, or any other loop over this dataset, has got. It survives JSON.

        Its "epoch" is the `initial_epoch` to resume `Model.train` with.
        """
        if self._feeds_a_sink:
            raise RuntimeError(
                "In sink mode MindSpore reads ahead of the steps that it has trained, so the dataset does "
                "not know its position. Save the number of steps, and resume with set_init_step(steps)."
            )
        return (self._position.current or self._idle_progress()).save()

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool = True
    ) -> list[str]:
        """Make new loops and iterators go on from `state`, until one of them has finished that epoch.

        The arguments, the result and the errors are those of an iterator's `load_state_dict`.
        """
        progress = self._idle_progress()
        changes = progress.load(state, strict)
        self._position = Position(progress.mark())
        return changes

    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, queue_name: str = ""
    ) -> Any:
        """Return MindSpore's `TransferDataset` over these rows, which feeds a device in sink mode."""
        self._feeds_a_sink = True
        return super().device_que(send_epoch_end, create_data_info_queue, queue_name)

    def to_json(self, filename: str = "") -> Any:
        """Describe the dataset as MindSpore sees it, as one source. Its `SummaryCollector` asks for that."""
        return self.to_mindspore().to_json(filename)

    @functools.cached_property
    def _position(self) -> Position:
        return Position()

    def _idle_progress(self) -> Progress:
        """That of a new iterator, which is not followed and never runs."""
        return super(MindSporeMixin, self._apart())._progress(None, -1, None, draws_late=True)

    def _hand_down(self, derived: MindSporeNames) -> None:
        derived.__class__ = _with_mixin(type(derived))

    def _wrapper(self, output_numpy: bool, framework: str | None) -> frameworks.Wrap | None:
        return super()._wrapper(
            output_numpy, "mindspore" if framework is None and not output_numpy else framework
        )

    def _start(self, goes_on: bool = True, is_loop: bool = False) -> Start:
        start, loaded = super()._start(goes_on, is_loop), self._position.loaded
        # `set_epoch` may ask for another epoch than the state's.
        return start._replace(loaded=loaded) if loaded and start.epoch in (None, loaded.epoch) else start

    def _progress(self, *arguments: Any, **named: Any) -> Progress:
        progress = super()._progress(*arguments, **named)
        self._position.follow(progress)
        return progress


def for_mindspore(constructor: Callable[P, Dataset]) -> Callable[P, MindSporeMixin]:
    """Return a function like `constructor`, such as `from_items`, whose datasets are for MindSpore."""

    @functools.wraps(constructor)
    def construct(*arguments: P.args, **options: P.kwargs) -> MindSporeMixin:
        dataset = constructor(*arguments, **options)
        dataset.__class__ = _with_mixin(type(dataset))
        return cast(MindSporeMixin, dataset)

    return construct


_mixed_classes: dict[type[Any], type[Any]] = {}


def _with_mixin(kind: type[Any]) -> type[Any]:
    """The class of an operator's result, such as `BatchDataset`, when it reads from one of ours."""
    if issubclass(kind, MindSporeMixin):
        return kind
    if kind not in _mixed_classes:
        bases = (MindSporeMixin,) if kind is Dataset else (MindSporeMixin, kind)
        attributes = {"__module__": __name__, "__doc__": kind.__doc__, "_plain_class": kind}
        _mixed_classes[kind] = type(kind.__name__, bases, attributes)
    return _mixed_classes[kind]


def _blank(kind: type[Any]) -> object:
    return object.__new__(_with_mixin(kind))
