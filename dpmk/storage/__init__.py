"""The Zarr formats."""
