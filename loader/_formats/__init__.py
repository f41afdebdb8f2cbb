"""Readers and writers of file formats. They work on bytes and arrays, and know nothing of datasets."""
