"""Finds files on disk and at URLs, and reads and writes their bytes."""
