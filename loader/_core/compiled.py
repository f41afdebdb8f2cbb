"""The compiled loops over rows, vectors and seeds, or None where their plain twins have to run."""

from typing import TYPE_CHECKING

from loader._native import import_compiled

__all__ = ["row_loops", "seed_loops", "vector_loops"]

if TYPE_CHECKING:
    from loader._native import rows as row_loops
    from loader._native import seeds as seed_loops
    from loader._native import vectors as vector_loops
else:
    row_loops = import_compiled("loader._native.rows")
    seed_loops = import_compiled("loader._native.seeds")
    vector_loops = import_compiled("loader._native.vectors")
