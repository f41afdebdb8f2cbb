"""The `executor` option: what runs the stages that a plan places in workers."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from loader._core import checks, extras
from loader._core.errors import DatasetError, pipeline_error
from loader._operators.base.refs import BadRow
from loader._operators.base.tasks import Made
from workers.executor import Executor, FailureListener, Handler, Launcher, Options
from workers.pool.local import Pool

__all__ = ["RayOptions"]

_MOST_WORKERS = 4096
_RESERVED_ACTOR_OPTIONS = frozenset(
    {"enable_task_events", "get_if_exists", "lifetime", "name", "namespace"}
    | {"max_concurrency", "max_pending_calls", "max_restarts", "max_task_retries"}
)

# Ray gives a runtime_env ten minutes to install, and before that an autoscaler may have to boot a node.
_START_TIMEOUT = 1800.0


class _Default(float):
    """A number that the user did not choose."""


_DEFAULT_TIMEOUT = _Default(120)


@dataclass(frozen=True)
class RayOptions:
    """Settings for running the workers on a Ray cluster. Pass them as `executor`, or "ray" for the defaults.

    The iterator uses this process's connection to Ray, or joins the cluster that `RAY_ADDRESS` names or that
    runs on this machine. Workers take the trainer's working directory and `sys.path`, unless Ray's
    `runtime_env` has a `working_dir`. The work goes on with the actors that have started, and a task that
    loses its actor five times is an error. Close iterators before `ray.shutdown()`, and do not use Ray in a
    process that was forked after it connected.

    Attributes:
        num_workers: The number of workers, in place of the pipeline's largest `num_parallel_workers`.
        actor_options: Ray's options for each worker's actor, such as `resources`, `label_selector` and
            `runtime_env`. By default each reserves one CPU, and they are spread over the nodes.
        timeout: The seconds to wait for an actor that has gone silent. If it is given, it also limits the
            wait for workers to start, which is otherwise 30 minutes, to allow for autoscaling and for
            installing a `runtime_env`. The limit for a task is `config.set_task_timeout`.
    """

    num_workers: int | None = None
    _: KW_ONLY
    actor_options: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = _DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        checks.optional_integer("num_workers", self.num_workers, 1, _MOST_WORKERS)
        checks.number("timeout", self.timeout, 1, checks.INT32_MAX)
        if not isinstance(self.actor_options, Mapping):
            raise checks.wrong_type("actor_options", self.actor_options, "a dict")
        if reserved := _RESERVED_ACTOR_OPTIONS.intersection(self.actor_options):
            raise ValueError(
                f"actor_options cannot set {', '.join(sorted(reserved))}: the iterator starts, feeds, "
                "replaces and ends its actors itself."
            )

    def _launch(self, handler: Handler, options: Options, listener: FailureListener) -> Executor[Any]:
        from workers.ray.dispatcher import ClusterOptions
        from workers.ray.pool import ClusterPool

        options = dataclasses.replace(options, size=int(self.num_workers or options.size))
        start_timeout = _START_TIMEOUT if isinstance(self.timeout, _Default) else self.timeout
        cluster = ClusterOptions(
            self.actor_options, float(self.timeout), start_timeout, _stop_at_a_file_that_the_node_lacks
        )
        return ClusterPool(handler, options, listener, cluster)


def launcher(executor: object) -> Launcher:
    """Read the option. None or "local" is the pool on this machine."""
    if isinstance(executor, RayOptions):
        extras.require("ray", "ray")
        return executor._launch
    expected = "'local', 'ray' or a RayOptions"
    if not isinstance(executor, str | None):
        raise checks.wrong_type("executor", executor, expected)
    if executor not in (None, "local", "ray"):
        raise ValueError(f"executor must be {expected}, got {executor!r}.")
    return launcher(RayOptions()) if executor == "ray" else Pool


def _stop_at_a_file_that_the_node_lacks(outcome: Any, node: str) -> Any:
    """Such a row is not bad, so no error mode may skip it: the rows would depend on who ran the task."""
    values, error, _ = outcome
    failures = [(place, ref.error) for place, ref in enumerate(values) if type(ref) is BadRow]
    failures += [(0, failure) for made in values if type(made) is Made for _, failure in made.bad]
    for place, failure in [*failures, (len(values), error)]:
        if (missing := _missing_only_there(failure)) is not None:
            lack = pipeline_error(
                f"The Ray node {node} lacks the file {missing.filename}, which this machine has. "
                "Workers read the data themselves, so every node needs it at the same path: use a shared "
                "file system, or choose the nodes that have it with RayOptions(actor_options=...).",
                failure.stage,
                failure.index if failure.indices is None else failure.indices,
            )
            lack.__cause__ = missing
            if place == len(values):
                return outcome._replace(error=lack)
            return outcome._replace(values=[], error=lack, notes=None)
    return outcome


def _missing_only_there(error: DatasetError | None) -> FileNotFoundError | None:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, FileNotFoundError):
        cause = cause.__cause__
    return cause if cause is not None and cause.filename and os.path.exists(cause.filename) else None
