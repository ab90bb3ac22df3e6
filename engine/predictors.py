"""The Bayes-optimal predictor and its usual rivals.

A predictor maps inputs x (prompts, K, d) and labels y (prompts, K) to predictions (prompts, K).
The prediction at k is for `x[:, k]`, from the k examples before it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from engine.config import PriorLike, load_prior
from engine.errors import InputError
from engine.io.schema import checked, integer, number
from engine.kernel_inputs import as_mixture
from engine.kernels.belief import belief_rows
from engine.kernels.lanes import LANES, lane_rows
from engine.kernels.predict import predict_prefixes
from engine.model import MAX_SCALE, Prior
from engine.prompt_arrays import read_prompts
from engine.resources import ordered_map, thread_count

Predictor: TypeAlias = Callable[[Any, Any], Any]

_INPUTS_IN_A_CHUNK = 2**17


def bayes_predictor(prior: PriorLike = None, *, threads: int | str | None = None) -> Predictor:
    """The Bayes-optimal predictor under a prior, on the vectorised kernel.

    >>> bayes_predictor()([[0, 0, -1], [0, 0, -2]], [1.0]).round(2)
    array([0.39, 1.91])
    """
    model, cores = load_prior(prior), thread_count(threads)
    mixture = as_mixture(model, 0)

    def predictor(x: Any, y: Any) -> np.ndarray:
        given = read_prompts(x, y, model.dim)
        out = np.empty(given.x.shape[:2])
        size = LANES * max(1, _INPUTS_IN_A_CHUNK // (LANES * given.x.shape[1]))

        def fill(start: int, stop: np.ndarray) -> None:
            part, rows = slice(start, start + size), lane_rows(model.dim + 2, model.dim)
            arrays = given.x[part], given.y[part], out[part]
            predict_prefixes(mixture, *arrays, belief_rows(mixture), *rows, stop)

        with ordered_map(fill, range(0, len(out), size), cores) as filled:
            list(filled)
        return given.like_given(out)

    return predictor


def discrete_mmse(prior: PriorLike = None) -> Predictor:
    """The Bayes predictor that takes the centres for the only tasks: sigma_mu = sigma_w = 0."""
    return bayes_predictor(replace(load_prior(prior), sigma_mu=0.0, sigma_w=0.0))


def ridge(prior: PriorLike = None, *, penalty: float | None = None) -> Predictor:
    """Ridge regression. The penalty defaults to d sigma_y^2 / E|w|^2 under the prior."""
    if penalty is None:
        model = load_prior(prior)
        power = model.weights @ np.square(model.w).sum(axis=1) / model.dim + model.sigma_w**2
        sigma_w, sigma_y = min(power**0.5, MAX_SCALE), model.sigma_y
    elif (given := checked("penalty", number(0, MAX_SCALE**2), penalty)) == 0:
        return least_squares()
    elif given < MAX_SCALE**-2:
        raise InputError(f"penalty: expected 0 or at least {MAX_SCALE**-2:g}, got {penalty}")
    else:
        sigma_w, sigma_y = 1.0, given**0.5

    def predictor(x: Any, y: Any) -> np.ndarray:
        # Ridge is Bayes under one Gaussian about 0.
        origin = np.zeros((1, read_prompts(x, y).x.shape[-1]))
        gaussian = Prior(origin, origin, sigma_w=sigma_w, sigma_y=sigma_y)
        return np.asarray(bayes_predictor(gaussian)(x, y))

    return predictor


def _on_arrays(function: Callable[[np.ndarray, np.ndarray, np.ndarray], None]) -> Predictor:
    """A predictor from a function that fills in the predictions after k = 0, where they are 0."""

    def predictor(x: Any, y: Any) -> np.ndarray:
        given = read_prompts(x, y)
        out = np.zeros(given.x.shape[:2])
        function(given.x, given.y, out)
        return given.like_given(out)

    return predictor


def least_squares() -> Predictor:
    """The least-squares fit of least norm, by Greville's update of the pseudo-inverse."""

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        count, length, dim = x.shape
        w, inverse = np.zeros((count, dim, 1)), np.zeros((count, dim, dim))
        unseen = inverse + np.eye(dim)  # Projects onto the directions that no example has had.
        for k in range(length - 1):
            row = x[:, k, :, None]
            novel, known = unseen @ (unseen @ row), inverse @ row
            size, spread = novel.mT @ novel, 1 + row.mT @ known
            is_new = size > 1e-20 * (row.mT @ row)
            gain = np.where(is_new, novel / np.where(is_new, size, 1), known / spread)
            inverse -= gain * known.mT
            if is_new.any():
                inverse += is_new * (spread * gain - known) * gain.mT
                unseen -= is_new * gain * novel.mT
            w += gain * (y[:, k, None, None] - row.mT @ w)
            out[:, k + 1] = (x[:, k + 1] * w[..., 0]).sum(axis=1)

    return _on_arrays(fill)


def nearest_neighbours(neighbours: int = 3) -> Predictor:
    """The mean label of the examples nearest to the query, or of all if there are fewer."""
    most = checked("neighbours", integer(1, 10**9), neighbours)

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        for k in range(1, x.shape[1]):
            offsets = x[:, :k] - x[:, k, None]
            distances, kept = np.einsum("nkd,nkd->nk", offsets, offsets), min(most, k)
            nearest = np.argpartition(distances, kept - 1, axis=1)[:, :kept]
            out[:, k] = np.take_along_axis(y, nearest, axis=1).mean(axis=1)

    return _on_arrays(fill)


def averaging() -> Predictor:
    """Predict with w as the mean of y x over the examples."""

    def fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        sums = np.cumsum(x[:, :-1] * y[..., None], axis=1)
        out[:, 1:] = np.einsum("nkd,nkd->nk", sums, x[:, 1:]) / np.arange(1, x.shape[1])

    return _on_arrays(fill)


def baselines(prior: PriorLike = None) -> dict[str, Predictor]:
    """Every rival of Bayes at its defaults, by name, ready for `evaluate`."""
    model = load_prior(prior)
    return {
        "ridge": ridge(model),
        "least_squares": least_squares(),
        "discrete_mmse": discrete_mmse(model),
        "nearest_neighbours": nearest_neighbours(),
        "averaging": averaging(),
    }
