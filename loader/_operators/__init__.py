"""The operators. Each has its node in a plan, its stream in the trainer and its reader in a task."""
