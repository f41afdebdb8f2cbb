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
    rounds = min(len(first), len(second))
    above, below = (
        np.array([speed(block) for block in np.array_split(np.array(stretches[:rounds]), BLOCKS)])
        for stretches in (first, second)
    )
    if not (above.any() and below.any()):
        return Ratio(math.inf if above.any() else 0.0, math.inf)
    differences = above / above.mean() - below / below.mean()
    error = STUDENTS_T * differences.std(ddof=1) / math.sqrt(BLOCKS)
    return Ratio(float(above.mean() / below.mean()), float(error))
