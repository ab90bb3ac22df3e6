__version__ = "0.1.0"

# Raise this whenever a config's results change, so that sweeps do not reuse older work.
KERNEL_VERSION = 3
PRECISION_VERSION = 5  # The same for configs with a precision. The two never share a new number.
EARLIER_KERNEL_VERSIONS = (2, 3)  # Those of releases. A sweep says when it finds their work.

# Raise this whenever an evaluation's or a comparison's variables or numbers change. A grid then
# scores its saved points again, and keeps its runs.
SCORING_VERSION = 4
