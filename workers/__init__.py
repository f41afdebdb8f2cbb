"""A supervised process pool that returns results through shared memory. It knows nothing of datasets.

This package is the machinery under `loader`, and is not a public interface.
"""

__all__: list[str] = []
