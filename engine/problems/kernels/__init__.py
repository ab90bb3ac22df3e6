"""Numba kernels that compare predictions."""
