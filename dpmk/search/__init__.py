"""Searching an index, by a scan or by pyramid match hashing."""
