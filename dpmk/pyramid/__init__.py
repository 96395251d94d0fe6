"""The numerics: arrays in, arrays out. Imports neither Dask nor Zarr."""
