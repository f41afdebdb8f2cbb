"""The operator that calls a function on many rows at once, and gives the rows of its result."""
