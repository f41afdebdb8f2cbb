"""The tests in `inside/` start Ray, so `test_in_sandbox.py` runs them in a network namespace."""

from benchmarks import ray_sandbox

collect_ignore = ["test_in_sandbox.py"] if ray_sandbox.inside() else ["inside"]
