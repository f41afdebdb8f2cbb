"""The standard contenders, which run every workload that has a recipe."""
