"""The ratio of two contenders' speeds over the rounds that both ran, with a 95% interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Batches come in bursts, so neighbouring stretches are not independent. Long blocks of them nearly are.
BLOCKS = 8
STUDENTS_T = 2.365  # for 95%, and 7 degrees of freedom

Stretches = Sequence[Sequence[float]]
"""The rows and the seconds of each of a contender's turns."""


class Ratio(NamedTuple):
    """A ratio, which lies within `error` times itself of the true one, 19 times in 20."""

    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:.2f}x ± {self.value * self.error:.2f}"


def speed(stretches: Stretches) -> float:
    rows, seconds = np.sum(stretches, 0)
    return float(rows / seconds)


def ratio(first: Stretches, second: Stretches) -> Ratio:
    """Of all rows over all seconds. A mean of the turns' speeds would favour whoever delivers in bursts."""
    rounds = min(len(first), len(second))
    above, below = speed(first[:rounds]), speed(second[:rounds])
    if not (above and below):
        return Ratio(math.inf if above else 0.0, math.inf)
    differences = _deviations(first[:rounds]) - _deviations(second[:rounds])
    return Ratio(above / below, float(STUDENTS_T * differences.std(ddof=1) / math.sqrt(BLOCKS)))


def _deviations(stretches: Stretches) -> np.ndarray:
    """For each block, how many more rows it has than its time would give, as a share of a block's rows."""
    rows, seconds = np.array([block.sum(0) for block in np.array_split(np.array(stretches), BLOCKS)]).T
    return rows / rows.mean() - seconds / seconds.mean()
