"""The whole posterior of Lemma 1 for given prompts, in a form that is stable down to sigma = 0."""

import os
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Integer
from engine.core.errors import InputError, quoted
from engine.core.io.paths import PathLike
from engine.core.io.results import labelled
from engine.core.resources import check_memory
from engine.regression.config.resolve import PriorLike, load_prior, prior_settings
from engine.regression.model import Prior
from engine.regression.prompts.prompt_arrays import check_prompt_arrays
from engine.regression.prompts.prompt_tables import read_prompt_table
from engine.regression.variables import COORDINATE_NAMES

_VARIABLES = {
    "prediction": ((), "Bayes-optimal prediction for the query"),
    "predictive_variance": ((), "variance of the query's label, sigma_y^2 included"),
    "posterior_weight": (("component",), "posterior weight"),
    "psi_mu": (("component",), "Psi_mu(target, component)"),
    "psi_w": (("component",), "Psi_w(target, component)"),
    "shifted_mu": (("component", "dim"), "posterior mean of mu within the component"),
    "shifted_w": (("component", "dim"), "posterior mean of w within the component"),
    "mu_covariance": (("dim", "dim2"), "posterior covariance of mu within any component"),
    "w_covariance": (("dim", "dim2"), "posterior covariance of w within a component"),
}
_LONG_NAMES = {**COORDINATE_NAMES, **{name: text for name, (_, text) in _VARIABLES.items()}}


@check_arguments
def posterior(prior: PriorLike, x: Any, y: Any, *, target: Integer = 0) -> xr.Dataset:
    """Compute the exact posterior after every prefix of the given prompts.

    At position k, the examples are the first k pairs and the query is `x[:, k]`. If you need only
    the predictions, `bayes_predictor` is much faster.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path, mapping or None
        Anything that `load_prior` accepts. None is the tetrahedron.
    x : array_like, shape (prompts, K, d) or (K, d)
        The inputs.
    y : array_like, shape (prompts, K) or (K,)
        The labels. The last one is never used, and may be left out.
    target : int, default 0
        The component against which the log odds `psi_mu` and `psi_w` are measured.

    Returns
    -------
    xarray.Dataset
        `prediction` and `predictive_variance` have dimensions (prompt, k), or (k,) for a single
        prompt. `posterior_weight`, `psi_mu` and `psi_w` add (component,); the posterior means
        `shifted_mu` and `shifted_w` add (component, dim); and `mu_covariance` and `w_covariance`
        add (dim, dim2). Where the prior's covariances differ, `w_covariance` has (component,) too.

    Examples
    --------
    >>> belief = posterior(load_prior(), [[0, 0, -1], [0, 0, -2]], [1.0])
    >>> belief.posterior_weight.isel(k=-1).values.round(2)
    array([0.96, 0.01, 0.01, 0.01])
    """
    model = load_prior(prior)
    given = check_prompt_arrays(x, y, model.dim)
    if not 0 <= target < model.components:
        raise InputError(f"target: expected a value from 0 to {model.components - 1}, got {target}")
    count, length, dim = given.x.shape
    entries = (
        count * length * (dim + 1) * (6 * (model.components + dim) + 3 * len(model.w_roots) * dim)
    )
    check_memory(8 * entries, f"the posterior at every prefix of {count:,} prompts")
    inputs = np.arange(1, length + 1)
    by_prefix = [
        np.stack(part, axis=1) for part in zip(*_update_by_example(model, *given[:2]), strict=True)
    ]
    arrays = _variables(
        model, _WeightPosterior(*by_prefix), given.x.cumsum(axis=1), inputs, given.x, target
    )
    arrays = {name: given.like_given(array) for name, array in arrays.items()}
    leading = ("k",) if given.is_single else ("prompt", "k")
    return _dataset(model, arrays, leading, np.arange(length))


def predict(prior: PriorLike, table: PathLike) -> xr.Dataset:
    """Compute the posterior and the prediction for one prompt stored in a table.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path, mapping or None
        Anything that `load_prior` accepts. None is the tetrahedron.
    table : str or path
        A delimited text file, such as a CSV, with columns x1 ... xd and y. The last row is the
        query, and its y is empty.

    Returns
    -------
    xarray.Dataset
        The variables of `posterior` after all the examples, without the dimensions prompt and k.
        `prediction` is a scalar, and Psi is measured against component 0.
    """
    model = load_prior(prior)
    if not isinstance(table, str | os.PathLike):
        raise InputError(f"table: expected a path, got {quoted(table)}; 'posterior' takes arrays")
    x, y = read_prompt_table(os.fspath(table), model.dim)
    # Rotating the examples leaves the posterior unchanged, and QR reduces them to d + 1 rows.
    rows = np.column_stack([x[:-1], y])
    if len(rows) > model.dim + 1:
        rows = np.asarray(np.linalg.qr(rows, mode="r"))
    (state,) = deque(_update_by_example(model, rows[None, :, :-1], rows[None, :, -1]), maxlen=1)
    arrays = _variables(model, state, x.sum(axis=0)[None], np.array([len(x)]), x[-1:], 0)
    return _dataset(model, {name: a[0] for name, a in arrays.items()}, (), np.array(len(y)))


def draw_w(
    prior: Prior, x: np.ndarray, y: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws (count, d) from the posterior after the examples x (k, d) and y (k,), with no query."""
    (state,) = deque(_update_by_example(prior, x[None], y[None]), maxlen=1)
    log_c_mu = reweight_and_shift(prior, x.sum(axis=0), np.array(len(x)))[0]
    weights = normalised(np.log(prior.weights) + log_c_mu + state.log_c[0])
    chosen = rng.choice(prior.components, count, p=weights)
    roots = state.root[0, chosen if len(prior.w_roots) > 1 else 0]
    scatter = roots @ rng.standard_normal((count, roots.shape[-1], 1))
    return np.asarray(state.shifted_w[0, chosen] + scatter[..., 0])


def _dataset(
    prior: Prior, arrays: dict[str, np.ndarray], leading: tuple[str, ...], k: np.ndarray
) -> xr.Dataset:
    variables = {name: (leading + dims, arrays[name]) for name, (dims, _) in _VARIABLES.items()}
    if len(prior.w_roots) > 1:
        variables["w_covariance"] = (*leading, "component", "dim", "dim2"), arrays["w_covariance"]
    result = xr.Dataset(variables, {"k": k, "component": np.arange(prior.components)})
    return labelled(result, "posterior", {"prior": prior_settings(prior)}, _LONG_NAMES)


def reweight_and_shift(
    prior: Prior, input_sum: np.ndarray, inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update on the inputs (Eqs. 5 and 9, corrected): log c_mu, shifted mu and its covariance.

    In the eigenbasis of the inputs' covariance, the coordinates are independent.
    """
    variances, basis = prior.x_spectrum
    count = np.asarray(inputs)[..., None, None]
    spread = variances + count * prior.sigma_mu**2
    pull = (input_sum @ basis)[..., None, :] - count * (prior.mu @ basis)
    # Work relative to the first centre, so that terms common to all components cancel exactly.
    offsets = (prior.mu - prior.mu[0]) @ basis
    log_c = (offsets * (pull + count * offsets / 2) / spread).sum(axis=-1)
    covariance = (basis * (prior.sigma_mu**2 * variances / spread)) @ basis.T
    return log_c, prior.mu + (pull * (prior.sigma_mu**2 / spread)) @ basis.T, covariance


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


class _WeightPosterior(NamedTuple):
    """The posterior of w given the labels. Its covariance is root root'."""

    log_c: np.ndarray
    shifted_w: np.ndarray
    root: np.ndarray  # (prompts, 1 if shared or else components, d, rank)


def _update_by_example(prior: Prior, x: np.ndarray, y: np.ndarray) -> Iterator[_WeightPosterior]:
    """The state after 0, 1, ... labels, by Bierman's update of U D U', as in the kernels.

    U starts as the prior's root. Forming the Gram matrix would square the condition number, and
    lose small-scale columns.
    """
    count, precision = len(x), prior.sigma_y**-2
    upper = np.tile(prior.w_roots, (count, 1, 1, 1))
    diagonal = np.ones_like(upper[:, :, :1])
    log_c = np.zeros((count, prior.components))
    centres = np.tile(prior.w, (count, 1, 1))
    yield _WeightPosterior(log_c, centres, upper)
    for k in range(y.shape[1]):
        projection = x[:, k, None, None] @ upper
        scaled = diagonal * projection
        spread = 1 + precision * np.cumsum(projection * scaled, axis=-1)
        partial_gains = np.cumsum(upper * scaled, axis=-1)
        upper = upper.copy()
        pulls = precision * projection[..., 1:] / spread[..., :-1]
        upper[..., 1:] -= partial_gains[..., :-1] * pulls
        diagonal = diagonal / spread
        diagonal[..., 1:] *= spread[..., :-1]

        q = 1 / spread[..., 0, -1]
        predictions = (centres @ x[:, k, :, None])[..., 0]
        residual = y[:, k, None] - predictions
        if len(prior.w_roots) == 1:  # Work relative to the first component, to avoid cancellation.
            gap = predictions - predictions[:, :1]
            log_c = log_c + precision * q * gap * (residual + gap / 2)
        else:
            log_c = log_c + (np.log(q) - precision * q * residual**2) / 2
        centres = centres + (precision * q * residual)[..., None] * partial_gains[..., -1]
        yield _WeightPosterior(log_c, centres, upper * np.sqrt(diagonal))


def _variables(
    prior: Prior,
    state: _WeightPosterior,
    input_sum: np.ndarray,
    inputs: np.ndarray,
    query: np.ndarray,
    target: int,
) -> dict[str, np.ndarray]:
    log_c_mu, shifted_mu, mu_covariance = reweight_and_shift(prior, input_sum, inputs)
    log_c_w = state.log_c
    shifted_w = state.shifted_w
    w_covariance = state.root @ state.root.mT
    weights = normalised(np.log(prior.weights) + log_c_mu + log_c_w)
    predictions = (shifted_w @ query[..., None])[..., 0]
    prediction = (weights * predictions).sum(axis=-1)
    between = (weights * (predictions - prediction[..., None]) ** 2).sum(axis=-1)
    within = (weights * np.square(query[..., None, None, :] @ state.root).sum(axis=(-2, -1))).sum(
        axis=-1
    )
    return {
        "prediction": prediction,
        "predictive_variance": prior.sigma_y**2 + within + between,
        "posterior_weight": weights,
        "psi_mu": log_c_mu[..., [target]] - log_c_mu,
        "psi_w": log_c_w[..., [target]] - log_c_w,
        "shifted_mu": shifted_mu,
        "shifted_w": shifted_w,
        "mu_covariance": np.zeros_like(w_covariance[..., 0, :, :]) + mu_covariance,
        "w_covariance": w_covariance if len(prior.w_roots) > 1 else w_covariance[..., 0, :, :],
    }
