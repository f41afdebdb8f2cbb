"""The `executor` option, as far as it needs no Ray. The rest is in tests/interop/ray_cluster."""

import subprocess
import sys

import pytest

import loader as ds


@pytest.mark.parametrize(("executor", "error"), [("spark", ValueError), ("Ray", ValueError), (2, TypeError)])
def test_an_unknown_executor_is_refused_when_the_iterator_is_made(executor, error):
    with pytest.raises(error, match="executor must be 'local', 'ray' or a RayOptions"):
        ds.GeneratorDataset([1], ["a"]).create_dict_iterator(executor=executor)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_workers": 0}, ValueError, "num_workers must be from 1"),
        ({"num_workers": 2.0}, TypeError, "num_workers must be an int"),
        ({"timeout": float("nan")}, ValueError, "timeout must be from 1"),
        ({"actor_options": ["num_cpus"]}, TypeError, "actor_options must be a dict"),
        ({"actor_options": {"lifetime": "detached"}}, ValueError, "cannot set lifetime"),
    ],
)
def test_bad_ray_options(options, error, message):
    with pytest.raises(error, match=message):
        ds.RayOptions(**options)


def test_without_ray_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[ray\]"'):
        ds.GeneratorDataset([1], ["a"]).create_dict_iterator(executor="ray")


def test_nothing_imports_ray_before_it_is_used():
    program = "import sys; sys.modules['ray'] = None; import loader, workers.ray.pool; loader.RayOptions(8)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
