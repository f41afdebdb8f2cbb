from collections.abc import Sequence

from loader._core.dtypes import Array

class FeatureValues:
    kind: int
    values: Array
    offsets: Array
    is_complete: bool
    is_uniform: bool
    most_strings: int
    def strings(self) -> list[list[bytes]]: ...

def parse_examples(
    blocks: Sequence[bytes], count: int, names: Sequence[bytes], largest: int, framed: bool, verify: bool
) -> dict[bytes, FeatureValues] | None: ...
def frame_ends(block: bytes, base: int, file_size: int, largest: int) -> list[int]: ...
def checksums(data: bytes) -> tuple[int, int]: ...
