"""Whole programs, as drivers of their own."""

import os
import subprocess
import sys
import textwrap

import ray

from tests.processes import eventually

PROLOGUE = """
import os, signal, sys
import loader as ds
assert "ray" not in sys.modules

class Squares:
    def __len__(self): return 10**6
    def __getitem__(self, index): return index * index

data = ds.GeneratorDataset(Squares(), ["square"], shuffle=False, num_parallel_workers=2).batch(3)
iterator = data.create_tuple_iterator(executor=ds.RayOptions(1))
"""


def run(program, **environment):
    command = [sys.executable, "-c", PROLOGUE + textwrap.dedent(program)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=90)


def test_a_script_joins_keeps_its_signal_handler_and_leaves_the_cluster_running(cluster):
    program = """
        heard = []
        signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
        (first,) = next(iterator)
        signal.raise_signal(signal.SIGTERM)
        print(first, heard == [signal.SIGTERM], flush=True)
        if os.fork() == 0:
            try:
                next(iterator)
            except ds.DatasetError as error:
                print("forked after" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    result = run(program, RAY_ADDRESS=cluster.address)
    assert (result.returncode, result.stdout) == (0, "[0 1 4] True\nTrue\n"), result.stderr
    assert "Traceback" not in result.stderr
    assert eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)


def test_a_killed_trainer_leaves_no_actor(cluster):
    result = run("next(iterator); os.kill(os.getpid(), signal.SIGKILL)", RAY_ADDRESS=cluster.address)
    assert result.returncode == -9, result.stderr
    cluster.wait_until_idle()


def test_shutting_ray_down_under_an_iterator_is_an_error_and_starts_no_cluster(cluster):
    program = """
        import ray
        ray.init()
        next(iterator)
        ray.shutdown()
        try:
            list(iterator)
        finally:
            print(ray.is_initialized())
    """
    result = run(program, RAY_ADDRESS=cluster.address)
    assert "ray.shutdown() was called while the workers were in use" in result.stderr
    assert (result.returncode, result.stdout) == (1, "False\n")


def test_a_release_without_the_private_lock_is_an_error_that_names_it(cluster):
    program = """
        import ray
        del ray._private.worker._connect_or_shutdown_lock
        try:
            next(iterator)
        except ds.DatasetError as error:
            print(error)
    """
    result = run(program, RAY_ADDRESS=cluster.address)
    assert f"_connect_or_shutdown_lock, which Ray {ray.__version__} does not" in result.stdout, result.stderr


def test_with_no_cluster_none_is_started():
    # Ray looks for a cluster among the machine's processes, so this gets a view of its own.
    program = PROLOGUE + textwrap.dedent("""
        for address in ("", "local"):
            os.environ["RAY_ADDRESS"] = address
            try:
                next(data.create_tuple_iterator(executor="ray"))
            except ds.DatasetError as error:
                print("There is no Ray cluster to join" in str(error), sys.modules["ray"].is_initialized())
    """)
    alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [sys.executable, "-m", "benchmarks.ray_sandbox", *alone, sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert result.stdout == "True False\n" * 2, result.stderr
