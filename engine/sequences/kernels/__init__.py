"""Numba kernels for the sources of sequences."""
