"""Formats made of lines: plain text, CSV and JSON Lines."""
