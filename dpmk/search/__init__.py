"""Searching without a scan: the index, pyramid match hashing and learned metrics."""
