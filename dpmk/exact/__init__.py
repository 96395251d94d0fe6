"""Comparing raw features: the best matching of two sets, MaxSim, and reranking by either."""
