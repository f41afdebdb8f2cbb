"""Reads corpora: which rows are a rank's, and how a worker reads them."""
