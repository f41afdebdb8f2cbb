"""The operator at which rows come back from the workers to the trainer process."""
