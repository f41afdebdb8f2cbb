from loader._core.dtypes import Array

def decode_region(
    data: memoryview, rows: range, columns: range, sampled: Array | None, image: Array, reduction: int = 1
) -> bool: ...
