"""How rare the prompts are that mislead the Bayes predictor, and what they add to the risks.

The log odds of `log_odds.py` have a cumulant generating function K(s) in closed form, and a
saddle-point estimate gives the moments of the other component's posterior weight. The saddle point
s also defines the exponential tilt that makes those prompts typical. "Misleading prompts" in
docs/theory.md derives the formulas. These estimates only guide the sampling and the flags, so
an error in them can cost time, but adds no bias.
"""

from typing import NamedTuple

import numpy as np

from engine.regression.risk.log_odds import LogOdds, TaskCentre, dot

# The most that a tilt may divide a variance by. Beyond this, rounding spoils its density ratio.
_MAX_NARROWING = 1e8
# The values of s to try, as fractions of the largest allowed s.
COARSE_GRID = np.array(
    [0.003, 0.015, 0.05, 0.1, 0.16, 0.23, 0.3, 0.37, 0.44, 0.49, 0.62, 0.8, 0.98]
)
FINE_GRID = np.r_[np.geomspace(1e-4, 0.01, 12), np.linspace(0.0125, 0.9975, 198)]


class Misleading(NamedTuple):
    """Estimates, by (k, other), for the prompts on which that other component gains weight."""

    chance: np.ndarray  # Their effective probability: E[loss]^2 / E[loss^2].
    risk: np.ndarray  # What they add to either risk.
    strength: np.ndarray  # The tilt s that makes them typical.
    strongest: np.ndarray  # The largest s whose tilt is safely a proper Gaussian, or infinity.


@np.errstate(all="ignore")  # Extreme scales can overflow. We discard the resulting NaNs below.
def misleading(centre: TaskCentre, odds: LogOdds, grid: np.ndarray = COARSE_GRID) -> Misleading:
    a, b, h = odds.a, odds.b, odds.h
    aa, ab, bb, ha, hb, hh = (
        dot(*pair)[..., None] for pair in ((a, a), (a, b), (b, b), (h, a), (h, b), (h, h))
    )
    # bb' - aa' has rank 2 at most, and -area is the product of those two eigenvalues.
    area, half_trace = np.maximum(aa * bb - ab**2, 0), (bb - aa) / 2
    # The negative of the smallest eigenvalue of bb' - aa'.
    widening = np.sqrt(half_trace**2 + area) - half_trace
    strongest = 1 / np.maximum(1.05 * widening, bb / _MAX_NARROWING)
    s = np.minimum(4, strongest) * grid
    excess = s * (2 * half_trace - s * area)  # The determinant of I + s (bb' - aa'), minus 1.
    # h'(I + s (bb' - aa'))^-1 h, by the Woodbury identity.
    form = hh - s * ((1 - s * aa) * hb**2 + 2 * s * ab * ha * hb - (1 + s * bb) * ha**2) / (
        1 + excess
    )
    other_variance = dot(odds.query_slope, odds.query_slope) + dot(odds.task_slope, odds.task_slope)
    cumulant = centre.k[..., None] * (s**2 * form - np.log1p(excess)) / 2
    cumulant += s * odds.constant[..., None] + s**2 * other_variance[..., None] / 2

    # K''(s), by finite differences, is the variance of the log odds under the tilt.
    slope = np.diff(cumulant) / np.diff(s)
    variance = np.diff(slope) / (s[..., 2:] - s[..., :-2]) * 2
    variance = np.dstack([variance[..., :1], variance, variance[..., -1:]])
    density = 1 / np.sqrt(2 * np.pi * np.maximum(variance, 1e-9))
    # Beta(s, p - s) is the integral of weight^p exp(-s L) over the log odds L.
    beta_2, beta_4 = 1 / np.sinc(1 - s), np.abs((3 - s) * (s - 1) / (6 * np.sinc(s - 2)))
    # The logarithms of the weight's second and fourth moments.
    second = np.where(s < 2, cumulant + np.log(np.minimum(1, density * beta_2)), np.inf)
    fourth = cumulant + np.log(np.minimum(1, density * beta_4))
    second, fourth = (np.where(np.isnan(logs), np.inf, logs) for logs in (second, fourth))
    strength = np.take_along_axis(s, second.argmin(axis=-1)[..., None], -1)[..., 0]
    second, fourth = np.minimum(second.min(axis=-1), 0), np.minimum(fourth.min(axis=-1), 0)
    # A centred Gaussian has E[x^4] = 3 E[x^2]^2.
    chance = np.exp(np.minimum(2 * second - fourth, 0)) / 3
    risk = np.exp(second) * centre.mean_squares(odds.gap)
    return Misleading(np.nan_to_num(chance), np.nan_to_num(risk), strength, strongest[..., 0])
