from loader._core.dtypes import Array

def resize(
    image: Array,
    filter: int,
    size: tuple[int, int],
    source: tuple[float, float, float, float],
    rows: range,
    columns: range,
) -> Array: ...
