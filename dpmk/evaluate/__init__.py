"""Answers from a kernel: retrieval, support vector machines, prediction and plots."""
