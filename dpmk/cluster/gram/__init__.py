"""The Gram job: signatures, then tiles, then the commit."""
