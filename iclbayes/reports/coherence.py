"""The report of the tests of coherence."""

import json

import xarray as xr

from iclbayes.reports.text import estimate, note, print_estimates, print_table, records

_MAX_SYMBOLS_SHOWN = 10


def print_coherence(result: xr.Dataset, every_row: bool = False) -> None:
    names = [name for name in ("order_spread", "martingale_gap", "elsewhere") if name in result]
    rows = (
        [row["predictor"], *(estimate(row, n) for n in names)] for row in records(result, names)
    )
    print_estimates(["predictor", *(f"{name} " for name in names)], rows)
    note(
        "Any Bayesian with an exchangeable prior has an order spread and a martingale gap of 0. "
        "Errors are one standard error."
    )
    if reason := result["martingale_gap"].attrs.get("reason"):
        note(f"A martingale gap is missing, since {reason}.")
    if "implied_alpha" in result:
        _print_implied_prior(result, every_row)
    elif reason := result.attrs.get("no_implied_prior"):
        note(f"No implied prior is fitted, since {reason}.")
    if "energy_distance" in result:
        found = records(result, ["energy_distance"], "predictor")
        print()
        print_table(
            ["rollouts of", "against", "energy_distance "],
            ([row["predictor"], row["against"], estimate(row, "energy_distance")] for row in found),
        )
        note("A finite rollout adds noise of its own, so the rows of bayes are the floor.")
    if "wording" in result.attrs:
        note(f"A prompt reads {json.loads(result.attrs['wording'])['model']['example']!r}")


def _print_implied_prior(result: xr.Dataset, every_row: bool) -> None:
    symbols = result["symbol"].values[: None if every_row else _MAX_SYMBOLS_SHOWN]
    parts = {f"implied_alpha[{s}]": (result.sel(symbol=s), "implied_alpha") for s in symbols}
    parts |= {name: (result, name) for name in ("implied_decay", "implied_unexplained")}
    rows = [
        [label, *(estimate(row, name, "#.4g") for row in records(part, [name]))]
        for label, (part, name) in parts.items()
    ]
    print()
    print_table(["", *(f"{name} " for name in result["predictor"].values)], rows)
    if any(cell.endswith("*") for row in rows for cell in row):
        note("* The predictions do not determine this number.")
    note(
        "Those are the Dirichlet prior and the decay that fit best. Plain counts have a decay of 1."
    )
