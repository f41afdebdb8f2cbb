"""The local executor: a scheduler process and the workers that it supervises."""
