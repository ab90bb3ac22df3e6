"""Options and output handling that several commands have in common."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import iclbayes
from engine.core.errors import InputError, quoted
from iclbayes.reports.text import note

if TYPE_CHECKING:
    import xarray as xr

_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def option(metavar: str, text: str, *names: str) -> Any:
    """Values stay text, so that flags take every spelling that a config does."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


OptionalConfig = Annotated[str | None, argument("[CONFIG]", "A YAML or JSON config.")]
Changes = Annotated[
    list[str] | None, option("KEY=VALUE", "Change any key of the config. May be repeated.", "--set")
]
Code = Annotated[
    str | None, option("FILE.py", "Defines your own problems, networks and predictors.", "--code")
]
Predictors = Annotated[
    str | None, option("NAMES", "Your own, or regression's baselines, such as ridge,lasso.")
]
Tests = Annotated[str | None, option("FILE", "A file whose section 'tests' names several tests.")]
AllRows = Annotated[bool, switch("--all", "Print every row.")]
Preset = Annotated[str | None, option("NAME", "See 'iclbayes presets'.")]
ExampleCounts = Annotated[
    str | None,
    option("SPEC", "Example counts: 0..127, or 0,1,16,1e9, or 'geomspace(1, 1e6, 20)'.", "--k"),
]
Length = Annotated[str | None, option("N", "The tokens or pairs in a prompt.")]
Prompts = Annotated[str | None, option("N", "Prompts to average.")]
Precision = Annotated[str | None, option("REL", "Sample each k to this relative standard error.")]
Tolerance = Annotated[
    str | None, option("X", "With --precision: an absolute error that is enough.")
]
MaxPrompts = Annotated[str | None, option("N", "The cap for --precision. Default: 1e8.")]
Seed = Annotated[str | None, option("N", "Seed of the random draws.")]
Threads = Annotated[str | None, option("N", "Threads to use. Default: every core.")]
Diagnostics = Annotated[bool, switch("--diagnostics", "Add posterior weights, Psi and distances.")]
Bounds = Annotated[bool, switch("--bounds", "Add upper bounds and the large-k limits.")]
Json = Annotated[bool, switch("--json", "Print JSON.")]
OptionalOutput = Annotated[
    str | None, option("OUT.nc", "Save the result: netCDF, or a .csv table.", "-o", "--output")
]
Folder = Annotated[str, option("DIR", "The folder to write.", "-o", "--output")]
PlotPath = Annotated[str | None, option("OUT.png", "Plot the result: PNG, PDF or SVG.", "--plot")]


def check_outputs(output: str | None, plot: str | None, *inputs: str | None) -> None:
    """Refuse unusable output paths before any work."""
    from engine.core.io.paths import check_not_an_input, check_writable
    from engine.core.io.results import check_result_path

    if output is not None:
        check_not_an_input(output, inputs)
        check_result_path(output)
    if plot is not None:
        from iclbayes.plotting.style import picture_format

        picture_format(plot)
        check_not_an_input(plot, (output, *inputs))
        check_writable(plot)


def run_and_report(
    compute: Callable[[], "xr.Dataset"],
    show: Callable[["xr.Dataset"], None],
    output: str | None,
    plot: str | None,
    inputs: Iterable[str | None],
) -> None:
    """What every command does: check the outputs, compute the result, print it, and save it."""
    from engine.core.io.paths import reserved_outputs

    check_outputs(output, plot, *inputs)
    with reserved_outputs(output, plot):
        result = compute()
    try:
        show(result)
    finally:  # A closed pipe, as after `| head`, must not prevent saving.
        if output is not None:
            iclbayes.save_result(result, output)
            note(f"wrote {output}")
        if plot is not None:
            iclbayes.plot(result, plot)
            note(f"wrote {plot}")


def given(**flags: str | bool | None) -> dict[str, Any]:
    """The flags that were set, so that the others keep their functions' defaults."""
    return {name: value for name, value in flags.items() if value not in (None, False)}


def texts(**flags: str | None) -> dict[str, Any]:
    """The flags that were set, with their escapes for newlines and tabs replaced."""
    return {
        name: re.sub(r"\\([nt\\])", lambda match: _ESCAPES[match[1]], text)
        for name, text in given(**flags).items()
    }


def assignments(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    """The uses of a repeated flag that takes NAME=VALUE."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{flag}: expected NAME=VALUE, got {quoted(text)}")
        if name in found:
            raise InputError(f"{flag}: {name} is given twice")
        found[name] = value
    return found


def changed_config(config: str | None, changes: list[str] | None) -> Any:
    """The config with the values of `--set`, which are YAML."""
    if not changes:
        return config
    from engine.core.config.stack import ChangedConfig
    from engine.core.config.yaml_reader import parse_yaml

    typed = assignments("--set", changes)
    values = {key: parse_yaml(text, f"--set {key}")[0] for key, text in typed.items()}
    return ChangedConfig(config, values)


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, which costs up to a third."""
    trim_threshold = -1
    mmap_threshold = -3
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)
