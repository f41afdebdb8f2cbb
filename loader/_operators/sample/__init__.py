"""Samplers and shards: the operator that picks rows, and the orders that it picks them in."""
