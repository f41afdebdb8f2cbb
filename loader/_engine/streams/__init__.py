"""The part of a pipeline that runs in order, in the trainer: which rows come next, and how to resume."""
