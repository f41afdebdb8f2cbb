"""Two of the workloads again, beside Ray Data, with the workers on another node than the trainer."""

import contextlib
import dataclasses
import functools
import itertools
import os
import sys

import numpy as np

from benchmarks import ray_sandbox
from benchmarks.contenders import batchloader
from benchmarks.model import Contender, Job, Unavailable, grid, in_epochs
from benchmarks.workloads import photos, pure_python

# Ray delivers in bursts, so an epoch here is several passes over the data.
PASSES = 3
OBJECT_STORE_BYTES = 2 << 30
# Ray Data is fastest on one stream that never ends. This many blocks outlast a race.
BLOCKS = 2000

BASES = {"ray-imagenet": photos.WORKLOADS[0], "ray-pure-python": pure_python.WORKLOADS[0]}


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


def with_loader(job, base, executor="ray", same_functions=False):
    import loader

    base_job = Job(BASES[base], job.workers)
    if base == "ray-imagenet" and not same_functions:
        data = photos.pipeline(loader, base_job)
    else:
        data = batchloader.pipeline(base_job.recipe, job.workers)
    with (
        two_nodes(job.workers) if executor == "ray" else contextlib.nullcontext(),
        data.repeat(PASSES).create_tuple_iterator(output_numpy=True, executor=executor) as iterator,
    ):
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


def with_ray_data(job, base, compute, block, prefetch):
    """`compute` is `"tasks"` or `"actors"`. A task makes `block` batches."""
    recipe = Job(BASES[base], job.workers).recipe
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


def on_two_nodes(name, position, blocks, shortlist, *others):
    base = BASES[name]

    def contender(title, epochs, **options):
        launcher = (sys.executable, "-m", "benchmarks.ray_sandbox")
        return Contender(title, functools.partial(epochs, base=name), launcher=launcher, **options)

    ray_data = grid(compute=["tasks", "actors"], block=blocks, prefetch=[1, 4])
    contenders = [
        contender("batchloader on Ray", with_loader, role="ours"),
        contender("Ray Data", with_ray_data, settings=ray_data),
        contender(
            "batchloader, local pool", functools.partial(with_loader, executor="local"), role="reference"
        ),
        *(contender(title, epochs, role="reference") for title, epochs in others),
    ]
    return dataclasses.replace(
        base,
        name=name,
        title=f"{base.title}; the workers are on a second Ray node",
        rows=PASSES * base.rows,
        recipe=None,
        contenders=contenders,
        shortlist={"Ray Data": shortlist},
        position=position,
    )


SAME_FUNCTIONS = (
    "batchloader on Ray, with Ray Data's functions",
    functools.partial(with_loader, same_functions=True),
)
WORKLOADS = [
    on_two_nodes("ray-imagenet", 90, [1, 3, 8], grid(compute="actors", block=1, prefetch=1), SAME_FUNCTIONS),
    on_two_nodes("ray-pure-python", 91, [16, 48, 96], grid(compute="actors", block=48, prefetch=4)),
]
