"""The operator that joins and cuts sequences into rows of one length."""
