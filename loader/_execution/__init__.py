"""Runs a plan: its workers and threads, its tasks, their failures, and the progress of an iterator."""
