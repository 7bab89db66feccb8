"""Logs with one row a step: CSV, TSV, Parquet, JSON Lines and .npz."""
