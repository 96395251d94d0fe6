"""Connecting to Dask, planning tiles and running them."""
