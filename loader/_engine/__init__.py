"""Runs a plan: tasks, batching, stream operators, the iterator and its state."""
