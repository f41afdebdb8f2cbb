"""Turns the arguments of the chaining API into parts of plan nodes, checking them on the way."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.casts import check_constant
from loader._core.checks import INT32_MAX
from loader._core.dtypes import Array
from loader._core.operation import Operation
from loader._core.settings import check_worker_count
from loader._operators.base.node import Request
from loader._operators.batch.options import BatchInfo, Buckets, Collator, Padding, PadShape

_MOST_CONCURRENCY = 65536
_MOST_RETRIES = 1000


def request(
    num_parallel_workers: object,
    python_multiprocessing: object = None,
    max_rowsize: object = None,
    concurrency: object = None,
    retries: object = 0,
) -> Request:
    """How a stage asks to run. `max_rowsize` is only checked: segments grow on demand."""
    for size in max_rowsize if isinstance(max_rowsize, list) else [max_rowsize]:
        checks.optional_integer("max_rowsize", size, -1, INT32_MAX)
    if python_multiprocessing is not None:
        python_multiprocessing = checks.boolean("python_multiprocessing", python_multiprocessing)
    return Request(
        check_worker_count("num_parallel_workers", num_parallel_workers),
        python_multiprocessing,
        checks.optional_integer("concurrency", concurrency, 1, _MOST_CONCURRENCY),
        checks.integer("retries", retries, 0, _MOST_RETRIES),
    )


def refuse_for_a_stream(concurrency: object, retries: object) -> None:
    """Raise if either is given. A stream's rows come one after another, and none can be asked for again."""
    if concurrency is not None or retries:
        raise ValueError(
            "concurrency and retries need a source with __getitem__ and __len__. Let the generator yield "
            "names, and give them to the map that loads those."
        )


def count_or_all(name: str, value: object) -> int | None:
    """Read a positive count for which -1 means no limit."""
    count = checks.integer(name, value, -1, INT32_MAX)
    if count == 0:
        raise ValueError(f"{name} must be positive, or -1 for no limit, got 0.")
    return None if count == -1 else count


def steps(operations: Any) -> tuple[Callable[..., Any], ...]:
    """Read `map`'s operations: one or a list."""
    listed = (
        [] if operations is None else operations if isinstance(operations, list | tuple) else [operations]
    )
    for step in listed:
        if isinstance(step, type) and issubclass(step, Operation):
            raise ValueError(f"map needs an instance, not the class: write {step.__name__}(...).")
        if not callable(step):
            raise ValueError(f"Each of map's operations must be callable, got {step!r:.80}.")
    return tuple(listed)


def batch_size(value: object) -> int | Callable[[BatchInfo], int]:
    """Read a number, or a function of the `BatchInfo`."""
    if not callable(value):
        return checks.integer("batch_size", int(value) if isinstance(value, bool) else value, 1, INT32_MAX)
    if _parameter_count(value) not in (1, None):
        raise ValueError("A callable batch_size must have exactly one parameter, the BatchInfo.")
    return value


def collator(
    per_batch_map: object, collate_fn: object, input_columns: object, output_columns: object
) -> Collator | None:
    """Read the arguments of `batch` that say how a batch is made."""
    inputs = checks.optional_column_names("input_columns", input_columns)
    outputs = checks.optional_column_names("output_columns", output_columns)
    if per_batch_map is not None and collate_fn is not None:
        raise ValueError("Give per_batch_map or collate_fn, not both.")
    if collate_fn is not None:
        function = checks.function("collate_fn", collate_fn)
        return Collator(
            function, "collate_fn", inputs, outputs, takes_rows=True, takes_info=_wants_info(function)
        )
    if per_batch_map is None:
        if inputs is not None:
            raise ValueError("input_columns needs a per_batch_map or a collate_fn to pass them to.")
        return None
    function = checks.function("per_batch_map", per_batch_map)
    if inputs is not None and _parameter_count(function) not in (len(inputs) + 1, None):
        raise ValueError(
            f"per_batch_map needs a parameter for each of input_columns and one for the BatchInfo, as in "
            f"f({', '.join(inputs)}, batch_info), but it has {_parameter_count(function)}. "
            "For a function that takes one list of samples, use collate_fn."
        )
    return Collator(function, "per_batch_map", inputs, outputs)


def padding(pad_info: object, to_bucket_boundary: bool = False) -> Padding:
    """Read `{column: (shape, value)}`."""
    columns: dict[str, tuple[PadShape, Any]] = {}
    if not isinstance(pad_info, Mapping):
        raise checks.wrong_type("pad_info", pad_info, "of type dict")
    for name, entry in pad_info.items():
        label = f"pad_info[{checks.instance('A key of pad_info', name, str)!r}]"
        if entry is not None and not isinstance(entry, list | tuple):
            raise checks.wrong_type(label, entry, "None or a pair (shape, value)")
        if entry is not None and len(entry) != 2:
            raise ValueError(f"{label} must be a pair (shape, value), got {entry!r}.")
        shape, value = entry or (None, None)
        if shape is not None:
            if not isinstance(shape, list | tuple):
                raise checks.wrong_type(f"The shape in {label}", shape, "a list")
            shape = tuple(checks.optional_integer(f"A dimension in {label}", size, 1) for size in shape)
        columns[name] = shape, None if value is None else check_constant(f"The value in {label}", value)
    return Padding(columns, to_bucket_boundary)


def buckets(boundaries: object, sizes: object) -> Buckets:
    """Read the boundaries between buckets and the batch size of each."""
    edges = [
        checks.integer("A bucket boundary", edge, 1)
        for edge in checks.instance("bucket_boundaries", boundaries, list)
    ]
    counts = [
        checks.integer("A bucket's batch size", n, 1)
        for n in checks.instance("bucket_batch_sizes", sizes, list)
    ]
    if not edges or any(low >= high for low, high in itertools.pairwise(edges)):
        raise ValueError(f"bucket_boundaries must be strictly increasing and not empty, got {edges}.")
    if len(counts) != len(edges) + 1:
        raise ValueError(
            f"bucket_batch_sizes must be one longer than bucket_boundaries, got {counts} and {edges}."
        )
    return Buckets(tuple(edges), tuple(counts))


def row_sizes(sizes: object, max_size: int) -> Array:
    """Read the array of `batch_by_size`, into a copy."""
    array = np.asarray(sizes)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise checks.wrong_type("size", sizes, "a function, or an array with an int for each row")
    if len(outside := np.flatnonzero((array < 0) | (array > max_size))):
        raise ValueError(
            f"Each size must be from 0 to max_size, {max_size}, but row {outside[0]} has {array[outside[0]]}."
        )
    return array.astype(np.int32)


def split_sizes(sizes: object, count_rows: Callable[[], int]) -> list[int]:
    """Read the parts of a split, given as row counts or as fractions."""
    parts: Sequence[Any] = checks.instance("sizes", sizes, list)
    if parts and all(isinstance(part, float) for part in parts):
        if not all(0 < part <= 1 for part in parts) or not math.isclose(sum(parts), 1, abs_tol=1e-5):
            raise ValueError(f"Fractions in sizes must each be in (0, 1] and must sum to 1, got {parts}.")
        total = count_rows()
        counts = [round(part * total) for part in parts]
        if 0 in counts:
            raise RuntimeError(f"Splitting {total} rows by {parts} would leave a part empty.")
        excess = sum(counts) - total
        # The first part that can spare the excess gives it up; a shortfall goes to the very first.
        giver = next((number for number, count in enumerate(counts) if count > excess), 0)
        counts[giver] -= excess
        if counts[giver] <= 0:
            raise RuntimeError(f"Splitting {total} rows by {parts} would leave a part empty.")
        return counts
    if not parts or not all(hasattr(part, "__index__") for part in parts):
        raise ValueError(f"sizes must be a list of ints or a list of floats, and not empty, got {parts}.")
    counts = [checks.integer("Each of sizes", part, 1) for part in parts]
    if sum(counts) != (total := count_rows()):
        raise RuntimeError(f"sizes {counts} sum to {sum(counts)}, but the dataset has {total} rows.")
    return counts


def _parameter_count(function: Callable[..., Any]) -> int | None:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return None  # a built-in function
    # What a partial has bound by keyword is no longer the caller's to give.
    return len(parameters.keys() - (getattr(function, "keywords", None) or {}).keys())


def _wants_info(function: Callable[..., Any]) -> bool:
    """Whether there is a second positional parameter. One with a default counts only if it is named so."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return False
    if len(parameters) < 2 or parameters[1].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].default is inspect.Parameter.empty or "info" in parameters[1].name.lower()
