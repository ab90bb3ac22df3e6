"""Numba kernels. They see only arrays and numbers, and compile on first use."""
