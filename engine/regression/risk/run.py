"""The learning and retrieval risks of the Bayes-optimal predictor."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from engine.core.errors import warn
from engine.core.io.results import labelled
from engine.core.progress import progress_bar
from engine.core.resources import check_memory, thread_count
from engine.regression.config.resolve import RiskConfigLike, load_config
from engine.regression.risk.estimate import result_arrays
from engine.regression.risk.monte_carlo import Simulation
from engine.regression.risk.precision import estimate, expected_prompts
from engine.regression.risk.work import on_threads
from engine.regression.theory.report import THEORY_NAMES
from engine.regression.variables import by_k

LONG_NAMES = {
    **THEORY_NAMES,
    "prompts": "prompts averaged",
    "precision_reached": "both risks reached the precision or the tolerance before the cap",
    "learning_risk": "task-learning risk",
    "retrieval_risk": "task-retrieval risk",
    "learning_risk_unreliable": "a few prompts dominate the learning risk; its error is too low",
    "retrieval_risk_unreliable": "a few prompts dominate the retrieval risk; its error is too low",
    "learning_w_error": "squared distance of the posterior mean of w from the task's",
    "retrieval_w_error": "squared distance of the posterior mean of w from the target's",
    "posterior_weight": "posterior weight",
    **{
        f"{name}_unreliable": "a few prompts dominate the mean; its error is too low"
        for name in ("learning_w_error", "retrieval_w_error", "posterior_weight")
    },
    "psi_mu": "Psi_mu(target, component)",
    "psi_w": "Psi_w(target, component)",
    "mu_distance": "distance of the shifted mu from the task's",
    "w_distance": "distance of the shifted w from the task's",
}


def risk(
    config: RiskConfigLike = None,
    *,
    preset: str | None = None,
    delta: float | str | None = None,
    k: str | int | Sequence[int] | np.ndarray | None = None,
    prompts: float | str | None = None,
    precision: float | str | None = None,
    tolerance: float | str | None = None,
    max_prompts: float | str | None = None,
    seed: int | str | None = None,
    diagnostics: bool | None = None,
    bounds: bool | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Estimate the Bayes-optimal predictor's learning and retrieval risks, with standard errors.

    The keyword arguments replace the config's settings.
    Any number of threads gives identical results.

    Parameters
    ----------
    config : str, path, mapping or RiskConfig, optional
        A risk config, its file, or a preset's name. The default is the tetrahedron.
    preset : str, optional
        The prior's centres and default task.
    delta : float or str, optional
        Both task-noise ratios, such as "1/16".
    k : int, str or sequence of int, optional
        The numbers of in-context examples, such as "0..31,1e6". The default is 0 to 127.
    prompts : int, optional
        The number of prompts in a plain Monte Carlo mean. The default is a million.
    precision : float, optional
        In place of `prompts`: sample each k until both risks have this relative standard error.
        This is usually far sooner, and is right even where rare prompts dominate.
    tolerance : float, optional
        With `precision`: an absolute error that is also enough, for risks too small to matter.
    max_prompts : int, optional
        The most prompts that `precision` may use at one k. The default is 1e8.
    seed : int, optional
        The seed of the prompts. The default is 0.
    diagnostics : bool, optional
        Whether to add the posterior weights, Psi and the centres' distances, by (k, component).
    bounds : bool, optional
        Whether to add the variables of `bounds`.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        `learning_risk` and `retrieval_risk`, each with its `_stderr` and `_unreliable`, and
        `prompts`, all with dimension (k,). With a precision, also `precision_reached`.

    Examples
    --------
    >>> result = risk(k="0..31", prompts=100_000)
    >>> result.retrieval_risk.sel(k=31).values.round(2).item()
    0.11
    """
    resolved = load_config(
        config,
        preset=preset,
        delta=delta,
        k=k,
        prompts=prompts,
        precision=precision,
        tolerance=tolerance,
        max_prompts=max_prompts,
        seed=seed,
        diagnostics=diagnostics,
        bounds=bounds,
    )
    if resolved._given and "predictors" in resolved._given.values:
        warn("risk scores Bayes alone, and leaves out this config's predictors; use evaluate")
    cores = thread_count(threads)
    simulation = Simulation(resolved)
    check_fits(simulation, cores)
    operations = expected_prompts(resolved) * simulation.operations_per_prompt
    with progress_bar("prompts", operations, progress) as bar:
        arrays, reasons = result_arrays(resolved, estimate(resolved, on_threads(cores, bar)))
    result = by_k(resolved, arrays, reasons)
    return labelled(result, "risk", resolved.settings(), LONG_NAMES)


def check_fits(simulation: Simulation, threads: int) -> None:
    config = simulation.config
    sizes = (
        f"{len(config.k):,} values of k, {config.prior.components:,} components and "
        f"{config.prior.dim} dimensions{' with diagnostics' if config.diagnostics else ''}"
    )
    check_memory(simulation.bytes_needed(threads), f"{sizes} on {threads} threads")
