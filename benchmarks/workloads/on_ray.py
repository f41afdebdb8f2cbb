"""The pure Python workload again, beside Ray Data, with the workers on another node than the trainer."""

import contextlib
import itertools
import os
import sys

import numpy as np

from benchmarks import ray_sandbox
from benchmarks.contenders import bare_loop, batchloader
from benchmarks.model import Contender, Unavailable, Workload, grid, in_epochs
from benchmarks.workloads import pure_python

# Ray delivers in bursts, so an epoch here is several passes over the data.
PASSES = 3
OBJECT_STORE_BYTES = 2 << 30
# Ray Data is fastest on one stream that never ends. This many blocks outlast a race.
BLOCKS = 2000


@contextlib.contextmanager
def two_nodes(cpus):
    """A head with no CPUs to offer, and a node with `cpus`. Every batch crosses between their stores."""
    if not ray_sandbox.inside():
        raise Unavailable(f"Ray needs a network namespace to stay on loopback: {ray_sandbox.why_not()}")
    # The harness stops a contender's process group between turns. Keep all in it, and none taken for dead.
    patient = {"process_group_cleanup_enabled": False, "health_check_failure_threshold": 10**6}
    os.environ["RAY_gcs_rpc_server_reconnect_timeout_s"] = "3600"  # noqa: SIM112  (Ray spells it so)
    address = ray_sandbox.start_head(
        num_cpus=0, object_store_memory=OBJECT_STORE_BYTES, _system_config=patient
    )
    node = ray_sandbox.Node(address, num_cpus=cpus, object_store_memory=OBJECT_STORE_BYTES)
    try:
        yield node
    finally:
        node.kill()


def with_loader(job):
    data = batchloader.pipeline(pure_python.recipe(job.folder), job.workers).repeat(PASSES)
    with two_nodes(job.workers), data.create_tuple_iterator(output_numpy=True, executor="ray") as iterator:
        while True:
            yield iterator


class LoadBatch:
    """Turns positions in the stream into a batch, in a new order for each pass."""

    def __init__(self, recipe):
        self.recipe = recipe

    def __call__(self, positions):
        passes, places = np.divmod(positions["id"], len(self.recipe))
        order = np.random.default_rng(passes[0]).permutation(len(self.recipe))
        (columns,) = self.recipe.load(order[places].tolist())
        return dict(zip(self.recipe.columns, columns, strict=True))


def with_ray_data(job, compute, block, prefetch):
    """`compute` is `"tasks"` or `"actors"`. A task makes `block` batches."""
    recipe = pure_python.recipe(job.folder)
    size = recipe.batch_size
    # Ray Data holds CPUs back for its other operators, so it is offered more than its workers use.
    with two_nodes(2 * job.workers):
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        data = ray.data.range(BLOCKS * block * size, override_num_blocks=BLOCKS)
        if compute == "actors":
            pool = ray.data.ActorPoolStrategy(size=job.workers)
            data = data.map_batches(
                LoadBatch, fn_constructor_args=[recipe], batch_size=size, compute=pool, num_cpus=1
            )
        else:
            load = LoadBatch(recipe)
            pool = ray.data.TaskPoolStrategy(size=job.workers)
            data = data.map_batches(lambda positions: load(positions), batch_size=size, compute=pool)
        passes = (data.iter_batches(batch_size=size, prefetch_batches=prefetch) for _ in itertools.count())
        batches = (tuple(batch.values()) for batch in itertools.chain.from_iterable(passes))
        yield from in_epochs(batches, job.rows // size)


def computing_alone(job):
    return bare_loop.of_recipe(pure_python.recipe(job.folder), job)


SANDBOX = (sys.executable, "-m", "benchmarks.ray_sandbox")
RAY_DATA = grid(compute=["tasks", "actors"], block=[16, 48, 96], prefetch=[1, 4])
WORKLOADS = [
    Workload(
        "ray-pure-python",
        "0.5 ms of pure Python for each row, on a second Ray node",
        rows=PASSES * pure_python.ROWS,
        prepare=pure_python.calibrate,
        contenders=[
            Contender("batchloader", with_loader, "ours", imports=("loader",), launcher=SANDBOX),
            Contender("Ray Data", with_ray_data, "peer", RAY_DATA, launcher=SANDBOX),
            Contender("bare loop", computing_alone, "bare"),
        ],
        winners={"Ray Data": {"compute": "actors", "block": 48, "prefetch": 4}},
        burst=PASSES * pure_python.ROWS,
        position=90,
    )
]
