from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

def install(lend: Callable[[int], NDArray[Any] | None], smallest_bytes: int) -> None: ...
def stop() -> None: ...
