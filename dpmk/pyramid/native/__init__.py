"""Compiling with Numba: the options, the cache, vectors and hashing."""
