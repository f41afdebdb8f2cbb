"""The operator that takes rows from several inputs in proportion."""

from loader._operators.mix.node import Mix
from loader._operators.mix.timetable import LARGEST_RATIO

__all__ = ["LARGEST_RATIO", "Mix"]
