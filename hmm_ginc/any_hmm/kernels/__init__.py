"""Numba kernels for any hidden Markov model."""
