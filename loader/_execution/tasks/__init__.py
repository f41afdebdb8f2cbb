"""Compiles a plan's stages, and sends tasks through them."""
