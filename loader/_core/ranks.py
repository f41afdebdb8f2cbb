"""Finds this process's rank, and the number of ranks, from the framework or the launcher that started it."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from loader._core import checks

# The variables of torchrun, Open MPI and SLURM. The first two may be started by the last.
_LAUNCHERS = (
    ("WORLD_SIZE", "RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    ("SLURM_NTASKS", "SLURM_PROCID"),
)
# The dimensions of Accelerate's and Lightning's meshes along which ranks need the same batches.
_WITHIN_A_MODEL = {"tp", "cp", "sp", "pp", "tensor_parallel"}

_trainers_mesh: Callable[[], Any] = lambda: None  # noqa: E731


class ArgumentConflict(ValueError, RuntimeError):
    """Arguments that do not go together. MindSpore raises one base for generators and the other for files."""


def check_shards(num_shards: object, shard_id: object) -> tuple[int, int] | None:
    """Return `(num_shards, shard_id)`, or None if neither is given."""
    if (num_shards is None) != (shard_id is None):
        raise ArgumentConflict("num_shards and shard_id must be given together.")
    if num_shards is None:
        return None
    count = checks.integer("num_shards", num_shards, 1, checks.INT32_MAX)
    return count, checks.integer("shard_id", shard_id, 0, count - 1)


def of_this_process(group: Any = None) -> tuple[int, int]:
    """`(num_shards, shard_id)`, from the first that knows: the group, a mesh, torch, JAX or the launcher."""
    if group is not None:
        group = process_group(group)
        return group.size(), group.rank()
    if (world := world_group()) is not None:
        return _in_mesh() or (world.size(), world.rank())
    # Asking JAX for its process count would start it, which a worker that is forked later must not find.
    if (jax := sys.modules.get("jax")) is not None and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_count(), jax.process_index()
    return _from_launcher()


def world_group() -> Any:
    """torch's default process group, or None if there is none yet."""
    distributed = sys.modules.get("torch.distributed")
    is_there = distributed is not None and distributed.is_available() and distributed.is_initialized()
    return distributed.group.WORLD if distributed and is_there else None


def process_group(group: Any) -> Any:
    """The process group that a user's `group` stands for."""
    if hasattr(group, "mesh_dim_names"):
        if group.ndim != 1:
            raise ValueError(
                f"group must have one dimension, but this mesh has {group.mesh_dim_names or group.ndim}. "
                'Pass its data-parallel ranks, as in mesh["dp"].'
            )
        return group.get_group()
    if not (hasattr(group, "rank") and hasattr(group, "size")):
        raise checks.wrong_type("group", group, "a process group that has this rank, or a device mesh")
    return group


def members_of(group: Any) -> tuple[int, ...]:
    """The global ranks in a process group."""
    return tuple(sys.modules["torch.distributed"].get_process_group_ranks(group))


def follow_mesh(mesh: Any) -> None:
    """Hear of the device mesh of a trainer that keeps it to itself, as Lightning does."""
    global _trainers_mesh
    _trainers_mesh = (lambda: None) if mesh is None else weakref.ref(mesh)


def _in_mesh() -> tuple[int, int] | None:
    """This rank's place among the copies of the model, if a trainer has a device mesh."""
    accelerate = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    shared = getattr(accelerate, "_shared_state", {})
    meshes = shared.get("ds_device_mesh"), shared.get("device_mesh"), _trainers_mesh()
    mesh = next((each for each in meshes if each is not None), None)
    if mesh is None or not mesh.mesh_dim_names:
        return None
    count, number = 1, 0
    for name, size, place in zip(mesh.mesh_dim_names, mesh.shape, mesh.get_coordinate(), strict=True):
        if name not in _WITHIN_A_MODEL:
            count, number = count * size, number * size + place
    return count, number


def _from_launcher() -> tuple[int, int]:
    variables = os.environ
    # A batch script has its job's numbers, but it is one process unless srun starts it.
    is_batch_script = "SLURM_JOB_ID" in variables and "SLURM_STEP_ID" not in variables
    for size, own in _LAUNCHERS:
        if size not in variables or (size == "SLURM_NTASKS" and is_batch_script):
            continue
        count, rank = variables[size], variables.get(own, "0" if variables[size] == "1" else "")
        if not (count.isdecimal() and rank.isdecimal() and int(rank) < int(count)):
            raise ValueError(f"shard() needs 0 <= {own} < {size}, but they are {rank!r} and {count!r}.")
        return int(count), int(rank)
    if variables.get("RANK", "0") != "0":
        raise ValueError(f"shard() needs WORLD_SIZE, since RANK is {variables['RANK']!r}.")
    return 1, 0
