"""The Numba code of GINC. It sees only arrays."""
