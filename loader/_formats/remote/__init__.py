"""Reads files at URLs through fsspec: in ranges, ahead of need, with retries and a cache on disk."""
