"""The exception that a failed pipeline raises."""

from loader._core.errors import DatasetError

__all__ = ["DatasetError"]
