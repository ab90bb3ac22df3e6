"""What the commands print of a result. The table of kinds names each kind's report."""

import textwrap
from typing import TYPE_CHECKING

from iclbayes.reports.text import estimate, label, note, with_span
from iclbayes.result_kinds import kind_of

if TYPE_CHECKING:
    import xarray as xr

_MAX_LISTED = 8


def print_report(result: "xr.Dataset", every_row: bool = False) -> None:
    from iclbayes.earlier_results import with_current_variables

    if (kind := kind_of(result)).report:
        kind.report_function()(with_current_variables(result), every_row)


def print_summary(result: "xr.Dataset", every_row: bool) -> None:
    """What any result holds, and then its kind's own report."""
    kind, config = result.attrs["kind"], result.attrs["config"]
    print(f"A result of kind {kind}, made by iclbayes {result.attrs.get('iclbayes_version')}")
    print(textwrap.shorten(f"config: {config}", 400, placeholder=" ..."), end="\n\n")
    for dim, size in result.sizes.items():
        values = result[dim].values.tolist()
        shown = values if size <= _MAX_LISTED else [*values[:3], "...", values[-1]]
        print(f"{dim} ({size:,}): {', '.join(map(label, shown))}")
    print()
    for name, variable in result.items():
        if not str(name).endswith(("_stderr", "_low", "_high", "_unreliable")):
            dims = ", ".join(map(str, variable.dims))
            value = f"({dims})" if dims else f" = {_scalar(result, str(name))}"
            print(f"{name}{value}: {variable.attrs.get('long_name', '')}")
    print()
    try:
        print_report(result, every_row)
    except (KeyError, AttributeError, TypeError, ValueError):  # A user has cut or joined it.
        note(f"It is not a whole {kind} result, so there is no more to report.")


def _scalar(result: "xr.Dataset", name: str) -> str:
    if f"{name}_stderr" in result:
        return estimate(result, name).strip()
    if f"{name}_low" in result and f"{name}_high" in result:
        return with_span(result, name, "g")
    return str(result[name].item())
