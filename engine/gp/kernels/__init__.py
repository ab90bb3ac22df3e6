"""The Numba kernel for Gaussian processes."""
