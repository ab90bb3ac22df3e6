"""The reports of training, of probes and of language models."""

import xarray as xr

from iclbayes.reports.text import note, print_table

_LAST_ROWS = 10


def print_probes(result: xr.Dataset, every_row: bool = False) -> None:
    def cell(part: xr.Dataset, name: str) -> str:
        return f"{part[name]:.3f} ({part[f'{name}_low']:.2f} to {part[f'{name}_high']:.2f})"

    def table(title: str, columns: dict[str, tuple[xr.Dataset, str]]) -> None:
        rows = (
            [layer, *(cell(part.sel(layer=layer), name) for part, name in columns.values())]
            for layer in result["layer"].values
        )
        print(title)
        print_table(["layer", *columns], rows)

    for target in result["target"].values:
        one = result.sel(target=target)
        title = f"R² of the belief about {target}; from the last tokens, {cell(one, 'recent_r2')}:"
        table(title, {name: (one.sel(network=name), "r2") for name in one["network"].values})
        print()
    if "patch_effect" in result:
        trained, untrained = (result.sel(network=name) for name in ("trained", "untrained"))
        columns = {
            "whole state": (trained, "patch_effect"),
            "probed part": (trained, "probe_patch_effect"),
            "untrained, whole state": (untrained, "patch_effect"),
        }
        pairs = result["patch_pairs"].item()
        table(f"Share of the way to the donor's Bayes prediction, over {pairs} pairs:", columns)
    note("In brackets are 95% intervals.")


def print_errors(result: xr.Dataset, every_row: bool = False) -> None:
    names = [
        f"{mode}_error" for mode in ("retrieval", "learning", "clean") if f"{mode}_error" in result
    ]
    rows = (
        [str(k), *(f"{one[name]:.3f} ± {one[f'{name}_stderr']:.3f}" for name in names)]
        for k, one in ((k, result.sel(k=k)) for k in result["k"].values)
    )
    print_table(["k", *names], rows)
    best, low, high = (result[f"best_k{end}"].item() for end in ("", "_low", "_high"))
    rise = f"{result['retrieval_rise']:.3f} ± {result['retrieval_rise_stderr']:.3f}"
    if result.sizes["k"] > 1:
        last = result["k"].values[-1]
        then = (
            f"By k = {last} its error is higher by {rise}."
            if best < last
            else "It may go on falling."
        )
        print(f"\nRetrieval is best at k = {best} ({low} to {high} within the error bars). {then}")
    count = result["prompts"].item()
    note(f"These are error rates on {count:,} prompts, ± one standard error.")
    if any((result[f"{name}_stderr"] == 0).any() for name in names):
        note(
            f"Where that is 0, a rate may still be off by {min(1, 3 / count):.2g} (95% confidence)."
        )


def print_metrics(metrics: xr.Dataset, every_row: bool = False) -> None:
    table = metrics.to_dataframe().iloc[None if every_row else -_LAST_ROWS :]
    rows = ([str(step), *(f"{value:.5g}" for value in row)] for step, *row in table.itertuples())
    print_table(["step", *table], rows)
