__version__ = "0.1.0"

# Raise this whenever a config's bits change, so that sweeps do not reuse older work.
KERNEL_VERSION = 2
