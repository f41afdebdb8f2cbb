"""A Ray cluster that cannot reach past this machine, for the benchmarks and the tests.

`python -m benchmarks.ray_sandbox COMMAND...` runs a command in a network namespace that has only loopback,
with a temporary HOME. Where none can be made it runs the command as it is, and `start_head` refuses.

Ray also gets no reason to try. What it would otherwise contact (read in the source of Ray 2.61):

| Ray would | Unless |
|---|---|
| Ask three cloud metadata services who it is | HOME holds a ray_bootstrap_config.yaml |
| Probe a public address to learn its own, even if given 127.0.0.1 | Its multi-machine mode is off |
| Report usage | RAY_USAGE_STATS_ENABLED=0 |
| Report that usage reports are off | The head was started by `ray.init`, not by `ray start` |
| Ask Google's metadata service about TPUs | The node has none |
"""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.host import family

LOOPBACK = "127.0.0.1"

# Each sandbox mounts its own memory file system here, which goes when its last process does.
HOME = Path(f"/tmp/batchloader-ray-{os.getuid()}")
_ENVIRONMENT = {
    "HOME": str(HOME),
    "RAY_TMPDIR": str(HOME),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # whatever its name says, it works on Linux too
    "RAY_AUTH_MODE": "disabled",
}
_SET_UP = (
    'ip link set lo up && mkdir -p "$HOME" && mount -t tmpfs tmpfs "$HOME" '
    '&& echo "{}" > "$HOME/ray_bootstrap_config.yaml" && exec "$@"'
)
_ENTER = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", _SET_UP, "sh"]

_NODE_PROGRAM = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams

Node(RayParams(**{parameters!r}), head=False, spawn_reaper=False)
print("up", flush=True)
sys.stdin.read()
"""


def why_not() -> str | None:
    """The reason why no sandbox can be made here, if there is one."""
    try:
        trial = subprocess.run([*_ENTER, "true"], env=_environment(), capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return (trial.stderr.strip() or "unshare failed") if trial.returncode else None


def inside() -> bool:
    """Whether this process is in a sandbox."""
    prepared = os.environ.get("RAY_TMPDIR") == os.environ.get("HOME") and Path.home().is_mount()
    return prepared and [name for _, name in socket.if_nameindex()] == ["lo"]


def start_head(**options) -> str:
    """Start a head node that ends with this process, connect to it, and return its address."""
    if not inside():
        raise RuntimeError("Ray is only started in a network namespace that has nothing but loopback.")
    import ray

    context = ray.init("local", _node_ip_address=LOOPBACK, include_dashboard=False, num_gpus=0, **options)
    return context.address_info["gcs_address"]


class Node:
    """One more node, with an object store of its own. The folder `lacks` is empty for it."""

    def __init__(self, address: str, lacks: Path | None = None, **options) -> None:
        parameters = {
            "gcs_address": address,
            "node_ip_address": LOOPBACK,
            "num_gpus": 0,
            "include_log_monitor": False,
            **dict.fromkeys(["node_manager_port", "min_worker_port", "max_worker_port"], 0),
            **options,
        }
        command = [sys.executable, "-c", _NODE_PROGRAM.format(parameters=parameters)]
        if lacks is not None:
            hide = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
            command = ["unshare", "--mount", "sh", "-c", hide, str(lacks), *command]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if b"up\n" not in self._process.stdout:
            raise RuntimeError("A Ray node did not start.")

    def processes(self) -> list[psutil.Process]:
        """Ray's own, the actors, and their workers."""
        return family(self._process.pid)

    def kill(self) -> None:
        """End all of its processes with no farewell, as a power cut would."""
        if self._process.poll() is None:
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            self._process.stdin.close()
            self._process.stdout.close()


def _environment() -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
    }
    return inherited | _ENVIRONMENT | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


if __name__ == "__main__":
    if why_not() is None:
        os.execvpe(_ENTER[0], [*_ENTER, *sys.argv[1:]], _environment())
    os.execvp(sys.argv[1], sys.argv[1:])
