"""Keeps many calls of a function that waits under way at once, on threads or an event loop."""
