"""Shared memory: how results, cached rows and mapped arrays pass between processes without a copy."""
