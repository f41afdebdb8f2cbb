"""Immutable plan nodes and the planner. Nothing here starts a process or runs a stage."""
