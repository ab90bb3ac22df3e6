"""The Dirichlet prior, and the decay of counts, that best explain a predictor of tokens."""

import numpy as np
import xarray as xr
from scipy.optimize import least_squares

from engine.scoring.mixture_fit import MIN_VARIANCE, ratio_of_means

MAX_SYMBOLS = 64
_LOG_ALPHA_LIMIT, _MAX_DECAY = 12.0, 2.0
_STARTS = (0.0, 1.0), (2.0, 0.5)  # Of the log of every alpha, and of the decay.
_MAX_RELATIVE_ERROR = 0.5
_LEAST_SENSITIVITY = 1e-4  # The change in a probability, for a unit change in a parameter.
_MAX_ENTRIES = 2**24  # Of the Jacobian. More prompts than that add nothing to the fit.


def predictions(tokens: np.ndarray, alpha: np.ndarray, decay: float) -> np.ndarray:
    """(count + alpha) / their total. The latest token counts 1, the one before it `decay`."""
    counts = np.eye(len(alpha))[tokens]
    for t in range(1, tokens.shape[1]):
        counts[:, t] += decay * counts[:, t - 1]
    return np.asarray((counts + alpha) / (counts + alpha).sum(axis=2, keepdims=True))


def _errors(point: np.ndarray, tokens: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.asarray(predictions(tokens, np.exp(point[:-1]), point[-1]) - found).ravel()


def _fit(tokens: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logs of alpha and the decay; their standard errors; and whether each is at a limit."""
    limits = np.full(found.shape[2], _LOG_ALPHA_LIMIT)
    most_decay = min(_MAX_DECAY, 1e30 ** (1 / tokens.shape[1]))
    bounds = np.r_[-limits, 0], np.r_[limits, most_decay]
    options = {
        "args": (tokens, found),
        "bounds": bounds,
        "ftol": 1e-12,
        "xtol": 1e-12,
        "gtol": 1e-14,
    }
    fits = [least_squares(_errors, np.r_[0 * limits + a, decay], **options) for a, decay in _STARTS]
    best = min(fits, key=lambda fit: fit.cost)
    # The sandwich estimate, in which each prompt is one independent draw.
    slopes = best.jac.reshape(len(tokens), -1, len(best.x))
    pulls = np.einsum("pei,pe->pi", slopes, best.fun.reshape(len(tokens), -1))
    curvature = best.jac.T @ best.jac
    moves = pulls @ np.linalg.pinv(curvature, hermitian=True)
    errors = np.sqrt(np.square(moves).sum(axis=0) * len(tokens) / max(len(tokens) - 1, 1))
    # A parameter that the predictions hardly depend on is not found, however well the rest fit.
    sensitivity = curvature / len(best.fun) + _LEAST_SENSITIVITY**2 / 100 * np.eye(len(best.x))
    is_free = np.diag(np.linalg.inv(sensitivity)) > _LEAST_SENSITIVITY**-2
    at_a_limit = np.r_[np.abs(best.x[:-1]) > _LOG_ALPHA_LIMIT - 1, best.x[-1] > most_decay - 1e-3]
    return best.x, errors, is_free | at_a_limit


def implied_prior(tokens: np.ndarray, found: np.ndarray) -> xr.Dataset:
    """Fit the predictions (prompts, position, symbol) by least squares."""
    kept = max(4, _MAX_ENTRIES // (found[0].size * (found.shape[2] + 1)))
    tokens, found = tokens[:kept], found[:kept]
    point, errors, is_unknown = _fit(tokens, found)
    residuals = np.empty(len(tokens))
    for own, other in (
        (slice(0, None, 2), slice(1, None, 2)),
        (slice(1, None, 2), slice(0, None, 2)),
    ):
        missed = _errors(_fit(tokens[other], found[other])[0], tokens[own], found[own])
        residuals[own] = np.square(missed).reshape(len(tokens[own]), -1).sum(axis=1)
    variations = np.square(found - found.mean(axis=0)).sum(axis=(1, 2))
    unexplained = ratio_of_means(residuals, variations + MIN_VARIANCE * tokens.shape[1])
    alpha, flags = np.exp(point[:-1]), is_unknown | (errors > _MAX_RELATIVE_ERROR)
    return xr.Dataset(
        {
            "implied_alpha": ("symbol", alpha),
            "implied_alpha_stderr": ("symbol", alpha * errors[:-1]),
            "implied_alpha_unreliable": ("symbol", flags[:-1]),
            "implied_decay": point[-1],
            "implied_decay_stderr": errors[-1],
            "implied_decay_unreliable": flags[-1] | flags[:-1].all(),
            "implied_unexplained": unexplained[0],
            "implied_unexplained_stderr": unexplained[1],
        },
        {"symbol": np.arange(len(alpha))},
    )
