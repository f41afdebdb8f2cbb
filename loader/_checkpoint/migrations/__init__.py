"""Converts the states of earlier releases. Nothing outside this folder knows their forms."""
