"""The operator that reads a corpus, and shuffles and shards it as it reads."""
