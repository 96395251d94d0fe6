"""Connecting to Dask, and running work on it."""
