"""Parquet files, read through pyarrow."""
