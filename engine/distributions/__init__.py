"""Distributions of labels, by (prompt, k): ours, and those of SciPy and torch."""
