"""The Bayes-optimal predictor and the standard baselines.

A predictor maps inputs x (prompts, K, d) and labels y (prompts, K) to predictions (prompts, K).
The prediction at k is for `x[:, k]`, from the k examples before it. A predictor may declare
`infinite_variance_at`, which `engine.scoring.flags.infinite_variance` reads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Count
from engine.core.errors import InputError
from engine.core.resources import check_memory, ordered_map, thread_count
from engine.regression.config.resolve import PriorLike, load_prior
from engine.regression.config.settings import MAX_SCALE, Ratio
from engine.regression.kernels.baselines import average_neighbours, fit_least_squares
from engine.regression.model import Prior, same_prior
from engine.regression.predictors.bayes import BayesPredictor
from engine.regression.prompts.prompt_arrays import check_prompt_arrays
from engine.scoring.design import Design, near_interpolation
from engine.simd.lanes import lane_rows

Predictor: TypeAlias = Callable[[Any, Any], Any]

_ENTRIES_PER_CHUNK = 2**17
_evaluated_prior: ContextVar[Prior | None] = ContextVar("evaluated_prior", default=None)


@contextmanager
def default_prior(prior: Prior) -> Iterator[None]:
    """Inside the block, predictors that were made without a prior take this one."""
    token = _evaluated_prior.set(prior)
    try:
        yield
    finally:
        _evaluated_prior.reset(token)


def under_prior(prior: PriorLike, make: Callable[[Prior], Predictor]) -> Predictor:
    """Return `make(prior)`. If the prior is None, each call looks it up: see `default_prior`."""
    if prior is not None:
        return make(load_prior(prior))
    fallback = load_prior()
    made = lru_cache(maxsize=1)(make)

    def predictor(x: Any, y: Any) -> Any:
        return made(_evaluated_prior.get() or fallback)(x, y)

    def infinite_variance_at(design: Design) -> list[int]:
        declared = getattr(made(_evaluated_prior.get() or fallback), "infinite_variance_at", None)
        return declared(design) if declared else []

    vars(predictor).update(needs_a_prior=True, infinite_variance_at=infinite_variance_at)
    return predictor


def _like_ridge(predictor: Predictor, penalty: float) -> Predictor:
    """Declare that a predictor amplifies noise as ridge regression with this penalty does."""
    vars(predictor)["infinite_variance_at"] = partial(near_interpolation, penalty=penalty)
    return predictor


def _bayes(prior: Prior, threads: int | None) -> Predictor:
    predictor = BayesPredictor(prior, threads)
    is_full_rank = prior.delta_w > 0 and prior.w_roots.shape[2] == prior.dim
    return _like_ridge(predictor, 1 / prior.delta_w) if is_full_rank else predictor


def bayes_predictor(prior: PriorLike = None, *, threads: int | str | None = None) -> Predictor:
    """Make the Bayes-optimal predictor, which gives the posterior mean of the query's label.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts. The default is the prior of the `evaluate` call that
        runs the predictor, or else the tetrahedron.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K). Entry k predicts the
        label of `x[:, k]` from the k examples before it. The last label may be left out, as may the
        first axis for a single prompt.

    Examples
    --------
    >>> bayes_predictor()([[0, 0, -1], [0, 0, -2]], [1.0]).round(2)
    array([0.39, 1.91])
    """
    cores = None if threads is None else thread_count(threads)
    return under_prior(prior, partial(_bayes, threads=cores))


def discrete_mmse(prior: PriorLike = None) -> Predictor:
    """Make the Bayes predictor that assumes every task is exactly one of the prior's centres.

    This is `bayes_predictor` with sigma_mu = sigma_w = 0.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts. The default is the prior of the `evaluate` call that
        runs the predictor, or else the tetrahedron.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """
    return under_prior(
        prior,
        lambda model: BayesPredictor(replace(model, sigma_mu=0.0, sigma_w=0.0, w_covariance=None)),
    )


@check_arguments
def ridge(prior: PriorLike = None, *, penalty: Ratio | None = None) -> Predictor:
    """Make a ridge regression predictor.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts. The default is the prior of the `evaluate` call that
        runs the predictor, or else the tetrahedron.
    penalty : float, optional
        The coefficient of ‖w‖^2, added to the sum of squared errors: 0, or from 1e-12 to 1e12. The
        default is d sigma_y^2 / E‖w‖^2 under the prior, or else (sigma_y / ridge_sigma_w)^2.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """
    if penalty is None:
        return under_prior(prior, _ridge_for_prior)
    if 0 < penalty < MAX_SCALE**-2:
        raise InputError(f"penalty: expected 0 or at least {MAX_SCALE**-2:g}, got {penalty}")
    return _ridge(sigma_w=1.0, sigma_y=penalty**0.5) if penalty else least_squares()


def _ridge_for_prior(prior: Prior) -> Predictor:
    if prior.ridge_sigma_w is not None:
        return _ridge(prior.ridge_sigma_w, prior.sigma_y)
    power = prior.weights @ np.square(prior.w).sum(axis=1) / prior.dim + prior.w_variance
    return _ridge(min(power**0.5, MAX_SCALE), prior.sigma_y)


def _ridge(sigma_w: float, sigma_y: float) -> Predictor:
    """Ridge regression is the Bayes predictor under a single zero-mean Gaussian prior."""

    def predictor(x: Any, y: Any) -> np.ndarray:
        origin = np.zeros((1, check_prompt_arrays(x, y).x.shape[-1]))
        gaussian = Prior(origin, origin, sigma_w=sigma_w, sigma_y=sigma_y)
        return np.asarray(BayesPredictor(gaussian)(x, y))

    return _like_ridge(predictor, sigma_y**2 / sigma_w**2 if sigma_w**2 else np.inf)


def _on_arrays(function: Callable[[np.ndarray, np.ndarray, np.ndarray], None]) -> Predictor:
    """Make a predictor from a function that fills in k >= 1. The prediction at k = 0 is 0."""

    def predictor(x: Any, y: Any) -> np.ndarray:
        given = check_prompt_arrays(x, y)
        out = np.zeros(given.x.shape[:2])
        function(given.x, given.y, out)
        return given.like_given(out)

    return predictor


def _in_chunks(
    kernel: Callable[..., None],
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    memory: Callable[[], Sequence[np.ndarray]],
) -> None:
    size = max(1, _ENTRIES_PER_CHUNK // x[0].size)

    def fill(start: int, stop: np.ndarray) -> None:
        part = slice(start, start + size)
        kernel(x[part], y[part], out[part], *memory(), stop)

    with ordered_map(fill, range(0, len(x), size), thread_count(None)) as filled:
        list(filled)


def least_squares() -> Predictor:
    """Make a minimum-norm least-squares predictor.

    It adds one example at a time to a QR factorisation. With noisy labels,
    its risk is infinite for k within 1 of d, and the variance of its loss for k within 3.
    `evaluate` flags those k.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        dim = x.shape[2]
        check_memory(16 * dim**2 * thread_count(None), f"least squares in {dim:,} dimensions")
        shapes = (dim, dim), (dim, dim + 1), (3, dim + 1)
        _in_chunks(fit_least_squares, x, y, out, lambda: [np.empty(shape) for shape in shapes])

    return _like_ridge(_on_arrays(fill), 0.0)


@check_arguments
def nearest_neighbours(neighbours: Count = 3) -> Predictor:
    """Make a predictor that averages the labels of the examples nearest to the query.

    Parameters
    ----------
    neighbours : int, default 3
        How many examples to average, by Euclidean distance. If there are fewer, all are used.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        kept = min(neighbours, x.shape[1])
        _in_chunks(average_neighbours, x, y, out, partial(lane_rows, x.shape[2], kept, kept))

    return _on_arrays(fill)


def averaging() -> Predictor:
    """Make a linear predictor that estimates w as the mean of y x over the examples.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        sums = np.cumsum(x[:, :-1] * y[..., None], axis=1)
        out[:, 1:] = np.einsum("nkd,nkd->nk", sums, x[:, 1:]) / np.arange(1, x.shape[1])

    return _on_arrays(fill)


def baselines(prior: PriorLike = None) -> dict[str, Predictor]:
    """Make every baseline predictor with its default settings, ready for `evaluate`.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts. The default is the prior of the `evaluate` call that
        runs the predictor, or else the tetrahedron.

    Returns
    -------
    dict of str to callable
        "ridge", "least_squares", "discrete_mmse", "nearest_neighbours" and "averaging".
    """
    model = None if prior is None else load_prior(prior)
    made = {
        "ridge": ridge(model),
        "least_squares": least_squares(),
        "discrete_mmse": discrete_mmse(model),
        "nearest_neighbours": nearest_neighbours(),
        "averaging": averaging(),
    }
    for name, predictor in made.items():
        vars(predictor)["baseline"] = name, model
    return made


def is_baseline_for(predictor: Predictor, name: str, prior: Prior) -> bool:
    """Whether it is what `baselines` gives under this name, for this prior."""
    own_name, own_prior = getattr(predictor, "baseline", (None, None))
    return own_name == name and (own_prior is None or same_prior(own_prior, prior))
