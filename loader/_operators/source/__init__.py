"""The operator that reads an indexed source or an iterable."""
