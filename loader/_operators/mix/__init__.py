"""The operator that takes rows from several inputs in proportion."""

from loader._operators.mix.node import Mix

__all__ = ["Mix"]
