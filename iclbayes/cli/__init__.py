"""The `iclbayes` command. Its modules import nothing heavy, so that `--help` is instant."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import iclbayes
from engine.core.errors import InputError, InputWarning, RunError
from engine.core.progress import LOG
from iclbayes.cli import evaluation, general, ginc, models, regression, sweeps, training

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "What would Bayes do": [evaluation.evaluate, regression.risk, regression.predict],
    "How far is my model from it": [training.train, training.compare],
    "Which algorithm does it run": [models.probe, models.lm],
    "Is it coherent": [models.coherence],
    "Grids, tables and figures": [
        sweeps.sweep,
        general.summarize,
        general.plot,
        general.export,
        general.reproduce,
    ],
    "Settings and datasets": [general.presets],
}


class _CommandsByQuestion(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        names = {title: [each.__name__ for each in group] for title, group in _COMMANDS.items()}
        names["Settings and datasets"].append("ginc")
        width = max(map(len, self.commands))
        for title, group in names.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), self.commands[n].help or "") for n in group])


app = typer.Typer(
    cls=_CommandsByQuestion,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
ginc_app = typer.Typer(no_args_is_help=True, help="GINC: generate, score and evaluate.")
app.add_typer(ginc_app, name="ginc")


def _add_commands(group: typer.Typer, *commands: Callable[..., None]) -> None:
    for command in commands:
        # A summary that is given is wrapped, and one that is taken from the docstring is cut.
        group.command(short_help=command.__doc__)(command)


for _group in _COMMANDS.values():
    _add_commands(app, *_group)
_add_commands(ginc_app, ginc.generate, ginc.score, ginc.evaluate, ginc.orderings, ginc.theory)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(iclbayes.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """In-context learning as Bayesian inference."""


def _leave_now(status: int, message: str) -> NoReturn:
    # Clean-up has run by now. A normal exit would also wait for any thread that is compiling.
    sys.stdout.flush()
    print(f"iclbayes: {message}", file=sys.stderr, flush=True)
    os._exit(status)


def _what_was_kept(error: BaseException | None) -> str:
    """The outermost work's note, from the KeyboardInterrupt behind an exit."""
    while error is not None and not hasattr(error, "__notes__"):
        error = error.__context__
    return error.__notes__[-1] if error else "nothing was saved, unless a line above says so"


def _show_warnings_as_notes() -> None:
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, InputWarning):
            print(f"iclbayes: warning: {message}", file=sys.stderr)
        else:
            show_others(message, category, *place, **more)

    warnings.showwarning = show


def _repeat_lost_interruptions() -> None:
    """Python drops an exception that is raised in a finaliser, as when Numba is compiling."""
    report_others = sys.unraisablehook

    def report(lost: Any) -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            report_others(lost)

    sys.unraisablehook = report


def main() -> None:
    """Run the command: status 2 for bad input, 1 for failed work, 130 for an interruption."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _repeat_lost_interruptions()
    LOG.addHandler(logging.StreamHandler())
    LOG.setLevel(logging.INFO)
    LOG.propagate = False
    _show_warnings_as_notes()
    # Garbage collection during imports and at exit would take a quarter of a short run's time.
    gc.set_threshold(100_000)
    try:
        app(prog_name="iclbayes")
    except (InputError, RunError) as error:
        _leave_now(2 if isinstance(error, InputError) else 1, f"error: {error}")
    except MemoryError as error:
        _leave_now(1, f"error: out of memory. {error}".strip())
    except SystemExit as leaving:
        if leaving.code == 130:
            _leave_now(130, f"interrupted; {_what_was_kept(leaving)}")
        gc.freeze()
        raise
