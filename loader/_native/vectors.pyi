from typing import Any

from numpy.typing import NDArray

def copy_ints(rows: list[Any], out: NDArray[Any]) -> bool:
    """Fill `out` with the members of some lists. False unless all are ints that fit int64."""

def copy_runs_from(
    arrays: list[NDArray[Any]],
    sources: NDArray[Any],
    starts: NDArray[Any],
    lengths: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Copy runs of bytes to `out`, end to end. `sources` says which of the contiguous `arrays` each is in."""

def number_segments(
    lengths: NDArray[Any], ids: NDArray[Any], segment_ids: NDArray[Any], positions: NDArray[Any]
) -> None:
    """Write each segment's id and its positions from 0, end to end. Those of id 0 are all 0."""
