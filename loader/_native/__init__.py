"""The compiled loops. Each `.pyx` has a `.pyi` stub beside it, and a plain Python twin where it is used.

A user of one imports it like this, so that mypy checks its calls against the stub:

    if TYPE_CHECKING:
        from loader._native import records
    else:
        records = import_compiled("loader._native.records")  # None where the twin has to run.
"""

from pathlib import Path

import workers._native
from workers._native import import_compiled

__all__ = ["import_compiled", "missing_modules"]


def missing_modules() -> list[str]:
    """The full names of the compiled modules whose twins run in their place."""
    packages = {__name__: __path__, workers._native.__name__: workers._native.__path__}
    names = [
        f"{package}.{stub.stem}"
        for package, folders in packages.items()
        for stub in sorted(Path(folders[0]).glob("*.pyi"))
    ]
    return [name for name in names if import_compiled(name) is None]
