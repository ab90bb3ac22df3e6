"""How a regression network's numbers are read as a prediction. Nothing here imports torch.

A network's attribute `output_kind` names its output. Without one, it is a point. For a histogram,
its buffer `borders` holds the bins' borders.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from engine.core.errors import InputError, unknown
from engine.distributions.gaussian_mixture import LOG_ROOT_TWO_PI, GaussianMixture
from engine.distributions.histogram import HALF_NORMAL_MEDIAN, Histogram

if TYPE_CHECKING:
    from torch import Tensor

POINT = "point"
NOISELESS_SPREAD = "noiseless targets would teach a distribution the wrong spread; use sampled"
_LEAST_SIGMA = 1e-7


def _components(numbers: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
    """Log weights, means and sigmas. One Gaussian has no number for its weight."""
    count = (numbers.shape[-1] + 1) // 3
    means, spreads, logits = numbers.split([count, count, numbers.shape[-1] - 2 * count], dim=-1)
    zeros = spreads.new_zeros(spreads.shape)
    log_weights = logits.log_softmax(-1) if logits.shape[-1] else zeros
    return log_weights, means, spreads.logaddexp(zeros) + _LEAST_SIGMA


def _mixture_losses(network: Any, numbers: "Tensor", y: "Tensor") -> "Tensor":
    log_weights, means, sigmas = _components(numbers)
    logs = log_weights - sigmas.log() - ((y[..., None] - means) / sigmas).square() / 2
    return LOG_ROOT_TWO_PI - logs.logsumexp(-1)


def _mixture(network: Any, numbers: "Tensor") -> GaussianMixture:
    return GaussianMixture._from_logits(*(each.numpy() for each in _components(numbers)))


def _histogram_losses(network: Any, numbers: "Tensor", y: "Tensor") -> "Tensor":
    borders = network.borders.to(y)
    widths, bins = borders.diff(), (y[..., None] >= borders[1:-1]).sum(-1)
    within = widths.log()[bins]
    for end, inner, is_in in ((0, 1, bins == 0), (-1, -2, bins == len(widths) - 1)):
        sigma = widths[end] / HALF_NORMAL_MEDIAN
        tail = ((y - borders[inner]) / sigma).square() / 2 + sigma.log()
        within = (tail + LOG_ROOT_TWO_PI - math.log(2)).where(is_in, within)
    return within - numbers.log_softmax(-1).gather(-1, bins[..., None])[..., 0]


def _histogram(network: Any, numbers: "Tensor") -> Histogram:
    return Histogram(network.borders, numbers.softmax(-1).numpy())


def borders_for(labels: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles of a sample of labels, which give every bin the same share of them."""
    borders = np.quantile(labels, np.linspace(0, 1, bins + 1)).astype(np.float32)
    if not (np.diff(borders) > 0).all():
        raise InputError(f"network.bins: the labels repeat too often to fill {bins:,} bins")
    return borders


class Output(NamedTuple):
    width: Callable[[int], int]  # The numbers for each token, from the value of its size key.
    fits: Callable[[Any, int], bool]  # Whether a network may give this many numbers.
    # The negative log density of labels, from the network and its numbers (batch, K, width).
    losses: Callable[[Any, "Tensor", "Tensor"], "Tensor"] | None = None
    # The prediction for a predictor to return, from float64 numbers on the CPU.
    prediction: Callable[[Any, "Tensor"], Any] = lambda network, numbers: numbers[..., 0].numpy()
    size_key: str | None = None  # Under `network`.
    usual_size: int = 0


OUTPUTS = {
    POINT: Output(lambda size: 1, lambda network, width: width == 1),
    "gaussian": Output(
        lambda size: 2, lambda network, width: width == 2, _mixture_losses, _mixture
    ),
    "mixture": Output(
        lambda components: 3 * components,
        lambda network, width: width % 3 == 0,
        _mixture_losses,
        _mixture,
        "components",
        8,
    ),
    "histogram": Output(
        lambda bins: bins,
        lambda network, width: width == len(getattr(network, "borders", ())) - 1,
        _histogram_losses,
        _histogram,
        "bins",
        128,
    ),
}


def output_of(network: Any) -> Output:
    name = getattr(network, "output_kind", POINT)
    if name not in OUTPUTS:
        raise InputError(f"network: has an {unknown('output_kind', name, OUTPUTS)}")
    return OUTPUTS[name]
