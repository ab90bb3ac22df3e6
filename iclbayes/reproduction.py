"""Writing a figure and the data behind it."""

from pathlib import Path
from typing import Literal

import xarray as xr

from engine.core.config.schema import check_arguments, checked
from engine.core.config.value_types import Choice
from engine.core.errors import InputError
from engine.core.io.netcdf import check_netcdf_folder
from engine.core.io.paths import PathLike, check_writable, make_folder, user_path
from engine.core.progress import LOG, kept_if_interrupted
from engine.core.resources import thread_count, thread_limit
from engine.regression.config.settings import PromptCount
from iclbayes.figures import FIGURES, THAT_TRAIN, WITH_A_PAPER_SIZE, Options, function_of
from iclbayes.installation import require_training
from iclbayes.plot_result import plot
from iclbayes.saving import save_result
from lightning_models.training.settings import Steps

_Name = Choice[Literal[*FIGURES, "all"]]  # type: ignore[valid-type]


@check_arguments
def reproduce(
    name: str,
    folder: PathLike,
    *,
    paper_size: bool = False,
    prompts: PromptCount | None = None,
    steps: Steps | None = None,
    threads: int | str | None = None,
) -> dict[str, xr.Dataset]:
    """Compute one of the papers' figures, and write it as `NAME.png` with its data in `NAME.nc`.

    Parameters
    ----------
    name : str
        A figure's name, as listed in docs/figures.md, or "all" for every figure that needs no
        training. The figures that train keep their runs, and resume them, in `folder/runs`.
    folder : str or path
        The folder to write to. It is created if necessary.
    paper_size : bool, default False
        For figures that train: use the papers' networks instead of small ones.
    prompts : int, optional
        The number of prompts to average, instead of the figure's own.
    steps : int, optional
        For figures that train: the number of optimiser steps per network.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    dict of str to xarray.Dataset
        Each figure's data, by name.
    """
    name = checked("figure", _Name, name)
    untrained = [each for each in FIGURES if each not in THAT_TRAIN]
    names = untrained if name == "all" else [name]
    if names[0] not in untrained:
        require_training(name)
    elif paper_size or steps is not None:
        raise InputError(f"{name} trains nothing, so paper_size and steps do not apply")
    if paper_size and name not in WITH_A_PAPER_SIZE:
        raise InputError(f"paper_size: does not apply to {name}, which has one size")
    folder = user_path(folder)
    options = Options(prompts, steps, paper_size, thread_count(threads), folder / "runs")
    check_netcdf_folder(folder)
    make_folder(folder)
    for path in (Path(folder, each + ending) for each in names for ending in (".nc", ".png")):
        check_writable(path)
    results = {}
    kept = f"the runs so far are in {options.runs}" if name in THAT_TRAIN else None
    for each in names:
        with thread_limit(threads), kept_if_interrupted(lambda: kept):
            results[each] = function_of(each, "compute")(options).assign_attrs(figure=each)
        save_result(results[each], Path(folder, f"{each}.nc"))
        plot(results[each], Path(folder, f"{each}.png"))
        LOG.info("wrote %s.png and .nc", Path(folder, each))
    return results
