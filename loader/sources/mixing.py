"""`mix`: a dataset that takes rows from several in proportion."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Sized
from functools import partial
from typing import Any

from loader._core import checks
from loader._operators.mix import Mix
from loader._operators.mix.timetable import LARGEST_RATIO
from loader.dataset import Dataset
from loader.dataset.calls import Call

Weights = Sequence[float] | Mapping[str, float]


def mix(
    datasets: Sequence[Dataset] | Mapping[str, Dataset],
    weights: Weights,
    *,
    stop: str = "first",
    by: str | None = None,
    schedule: Mapping[int, Weights] | None = None,
) -> Dataset:
    """A dataset that takes rows from several, in proportion to `weights` over any stretch of it.

    Args:
        datasets: A list, or a dict by name. Each keeps its own order. Shuffle, shard and repeat them before
            they are mixed. `counts()` and `load_state_dict(strict=False)` know them by their names.
        weights: Each dataset's share, in a list or by name. They need not sum to 1, and 0 leaves one out.
        stop: "first" ends when one dataset has no row for its turn, and "last" goes on until all have ended.
        by: A column of sequences, such as "ids". The shares are then of its tokens, and not of the rows.
        schedule: `{n: weights}` changes the weights once all ranks together have had `n` rows, or tokens.
    """
    if not isinstance(datasets, list | tuple | Mapping) or not datasets:
        raise checks.wrong_type("datasets", datasets, "a list or a dict of one dataset or more")
    named: dict[Any, Dataset] = dict(datasets if isinstance(datasets, Mapping) else enumerate(datasets))
    for name, part in named.items():
        checks.instance("Each dataset", part, Dataset)
        checks.instance("Each dataset's name", name, str if isinstance(datasets, Mapping) else int)
    if stop not in ("first", "last"):
        raise ValueError(f"stop must be 'first' or 'last', got {stop!r:.80}.")
    if not isinstance(schedule, Mapping | None):
        raise checks.wrong_type("schedule", schedule, "a dict of weights by the rows or tokens before them")
    later = {checks.integer("Each key of schedule", n, 1): each for n, each in (schedule or {}).items()}
    phases = {start: _shares(each, list(named)) for start, each in [(0, weights), *sorted(later.items())]}
    used = [name for name in named if any(shares[name] for shares in phases.values())]
    first, *others = ((start, tuple(shares[name] for name in used)) for start, shares in phases.items())
    build = partial(
        Mix,
        weights=first[1],
        drains=stop == "last",
        names=tuple(used),
        by=None if by is None else checks.instance("by", by, str),
        schedule=tuple(others),
    )
    mixed = Dataset([named[name] for name in used], build)
    options = {"stop": stop, **({"by": by} if by else {}), **({"schedule": later} if later else {})}
    mixed._calls = (Call.of("mix", [list(named.values()), list(phases[0].values())], options),)
    return mixed


def _shares(weights: Any, names: list[Any]) -> dict[Any, float]:
    if isinstance(weights, Mapping) and set(weights) != set(names):
        raise ValueError(f"weights needs a number for each of {names}, got one for each of {list(weights)}.")
    if not isinstance(weights, Sized) or len(weights) != len(names):
        raise ValueError(
            f"weights needs a number for each of the {len(names)} datasets, got {weights!r:.80}."
        )
    values: Any = [weights[name] for name in names] if isinstance(weights, Mapping) else weights
    shares = [float(checks.number("Each weight", weight, 0)) for weight in values]
    used = tuple(filter(None, shares))
    if not used or not math.isfinite(sum(used)) or max(used) > LARGEST_RATIO * min(used):
        raise ValueError(
            f"weights must be finite and not all 0, and none may be over {LARGEST_RATIO:,} times another, "
            f"got {shares!r:.200}."
        )
    return dict(zip(names, shares, strict=True))
