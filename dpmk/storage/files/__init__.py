"""Files and Zarr arrays, on a disk or at a URL."""
