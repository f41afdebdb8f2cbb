"""The operator that reads an indexed source or a generator."""
