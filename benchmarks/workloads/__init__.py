"""The workloads, one module each. See the `benchmarks` package for how to add one."""
