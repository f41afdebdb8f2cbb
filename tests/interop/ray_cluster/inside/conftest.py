from pathlib import Path

import psutil
import pytest

from benchmarks import ray_sandbox
from tests.processes import eventually

NODE = {"num_cpus": 2, "object_store_memory": 200 << 20}
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


class Cluster:
    """A head, which is the trainer's node, and a far node, for which the folder `near_only` is empty."""

    def __init__(self):
        self.near_only = Path.home() / "near-only"
        self.near_only.mkdir()
        self.address = ray_sandbox.start_head(**NODE, resources={"near": 8}, _system_config=QUICK_TO_NOTICE)
        self.start_far_node()

    def start_far_node(self):
        self.far = ray_sandbox.Node(self.address, self.near_only, **NODE, resources={"far": 8})

    def preferring_far_node(self):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        (far,) = [node for node in ray.nodes() if node["Alive"] and "far" in node["Resources"]]
        return NodeAffinitySchedulingStrategy(far["NodeID"], soft=True)

    def wait_until_idle(self):
        import ray

        def left_behind():
            actors = [actor for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"]
            return actors + _pool_processes()

        assert eventually(lambda: not left_behind()), left_behind()


def _pool_processes():
    """Those of this sandbox, whoever has become their parent."""
    network = Path("/proc/self/ns/net").readlink()
    found = []
    for process in psutil.process_iter(["cmdline"]):
        try:
            if "workers.pool.launch" in " ".join(process.info["cmdline"] or ()):
                found += [process] * (Path(f"/proc/{process.pid}/ns/net").readlink() == network)
        except OSError:
            pass
    return found


def _packets_with_no_route():
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    counts = dict(zip(names.split(), values.split(), strict=True))
    if (version_6 := Path("/proc/net/snmp6")).exists():
        counts |= dict(map(str.split, version_6.read_text().splitlines()))
    return int(counts["OutNoRoutes"]) + int(counts.get("Ip6OutNoRoutes", 0))


@pytest.fixture(scope="session")
def running_cluster():
    if not ray_sandbox.inside():
        pytest.skip("Ray must be kept on loopback: run this under `python -m benchmarks.ray_sandbox`.")
    import ray

    cluster = Cluster()
    yield cluster
    cluster.far.kill()
    ray.shutdown()
    assert _packets_with_no_route() == 0, "Something tried to reach past loopback."


@pytest.fixture(autouse=True)
def cluster(running_cluster):
    """Every test also checks that no actor and no process is left behind."""
    yield running_cluster
    running_cluster.wait_until_idle()
