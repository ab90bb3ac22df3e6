"""How a dataset is flattened into a table."""

from typing import NamedTuple


class TableLayout(NamedTuple):
    """By default, every variable is written, with a row for each combination of coordinates."""

    as_columns: tuple[str, ...] = ()  # Dimensions that give columns `name[label]`, and not rows.
    left_out: tuple[str, ...] = ()  # Dimensions, and variables with their errors and flags.


EVERYTHING = TableLayout()
