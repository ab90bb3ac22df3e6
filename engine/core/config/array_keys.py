"""Arrays from the files that a config names in their place."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from engine.core.config.documents import Document, leaves
from engine.core.errors import InputError, quoted
from engine.core.io.array_files import ENDINGS, TABLES, read_npy, read_table, read_variable
from engine.core.io.arrays import in_axis_order
from engine.core.io.paths import check_not_an_output, user_path


class _NamedFile(NamedTuple):
    key: str
    path: Path
    variable: str  # As in centres.nc:w, or empty.


def _named_files(document: Document) -> Iterator[_NamedFile]:
    """Every value that looks like a file's name. A relative one starts at the config's folder."""
    for key, value in leaves(document.data):
        if isinstance(value, str | os.PathLike):
            text, variable = os.fspath(value).strip(), ""
            if text.rpartition(":")[0].lower().endswith(".nc"):
                text, _, variable = text.rpartition(":")
            if Path(text).suffix[1:].isalpha():
                yield _NamedFile(key, document.folder / user_path(text), variable)


def with_arrays(
    document: Document,
    keys: Collection[str],
    from_table: Callable[[pd.DataFrame, str], Any],
    from_variable: Callable[[xr.DataArray], Any] = lambda found: in_axis_order(found).values,
) -> Document:
    """The document with each file's array in place of its name, for these keys."""
    for key, path, variable in [each for each in _named_files(document) if each.key in keys]:
        check_not_an_output(path)
        ending = path.suffix.lower()
        try:
            if ending in TABLES:
                array = from_table(read_table(path), key)
            elif ending == ".npy":
                array = read_npy(path)
            elif ending == ".nc":
                name = variable or key.rpartition(".")[2]
                array = from_variable(read_variable(path, name, bool(variable)))
            else:
                expected = f"expected numbers, or a file that ends in {', '.join(ENDINGS)}"
                raise InputError(f"{expected}; got {quoted(path.name)}")
        except InputError as error:
            raise document.error(key, str(error)) from None
        document = replace(document, data=_with_value(document.data, key, array))
    return document


def _with_value(tree: Any, key: str, value: Any) -> dict[str, Any]:
    name, _, rest = key.partition(".")
    return {**tree, name: _with_value(tree[name], rest, value) if rest else value}
