"""The commands that serve every kind of result: `plot` and `presets`."""

from typing import Annotated

import iclbayes
from iclbayes.cli.shared import argument, check_outputs, note, option


def plot(
    result: Annotated[str, argument("RESULT.nc", "A result file.")],
    output: Annotated[str, option("OUT.png", "The picture: PNG, PDF or SVG.", "-o", "--output")],
    select: Annotated[
        list[str] | None, option("DIM=VALUE", "Draw only this slice. May be repeated.")
    ] = None,
    style: Annotated[str | None, option("NAME", "Sweeps: curves, facets or heatmap.")] = None,
    variable: Annotated[str | None, option("NAME", "Sweeps: what to draw, such as best_k.")] = None,
) -> None:
    """Draw a saved result."""
    check_outputs(None, output, result)
    slices = {
        dim.strip(): value for dim, _, value in (text.partition("=") for text in select or [])
    }
    iclbayes.plot(result, output, select=slices, style=style, variable=variable)
    note(f"wrote {output}")


def presets(name: Annotated[str | None, argument("[NAME]", "A preset.")] = None) -> None:
    """List the presets, or print one as a config to start from."""
    if name is not None:
        print(iclbayes.preset_config(name), end="")
        return
    for command, summaries in iclbayes.presets().items():
        print(f"iclbayes {command} --preset NAME")
        width = max(map(len, summaries))
        for preset, summary in summaries.items():
            print(f"  {preset:<{width}}  {summary}")
