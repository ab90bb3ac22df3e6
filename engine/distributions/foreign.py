"""SciPy's and torch's distributions, as ours. They are known by their methods."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import stdtr

from engine.core.errors import InputError, warn
from engine.core.io.arrays import as_floats
from engine.distributions.base import Scorable
from engine.distributions.gaussian_mixture import GaussianMixture

_CDF_DRAWS, _DRAWS_AT_ONCE = 512, 16


def as_distribution(place: str, answer: Any, shape: tuple[int, ...]) -> Scorable | None:
    """A predictor's answer as a distribution, or None if it is not one.

    One whose parameters are single numbers serves for every label of this shape.
    """
    if isinstance(answer, Scorable):
        return answer
    if hasattr(answer, "log_prob") and hasattr(answer, "batch_shape"):
        found: _Torch | _SciPy = _Torch(place, answer, shape)
    elif hasattr(answer, "cdf") and hasattr(answer, "mean"):
        found = _SciPy(place, answer, shape)
    else:
        return None
    with suppress(InputError):  # The caller's message for a bad spread says more.
        return found.as_mixture() or found
    return found


class _SciPy(Scorable):
    def __init__(self, place: str, given: Any, shape: tuple[int, ...]) -> None:
        kind = getattr(given, "dist", given)
        if not hasattr(given, "logpdf") or any("Discrete" in c.__name__ for c in type(kind).mro()):
            raise InputError(f"{place}: returned a distribution that has no density")
        if callable(given):
            raise InputError(f"{place}: returned a family of distributions; give its parameters")
        self._given, self._mean = given, as_floats(place, given.mean())
        self.shape = self._mean.shape or shape

    @property
    def mean(self) -> np.ndarray:
        return np.broadcast_to(self._mean, self.shape)

    def as_mixture(self) -> GaussianMixture | None:
        """Ours in place of a Gaussian, since its CRPS is exact."""
        given = self._given
        if type(getattr(given, "dist", given)).__name__ not in ("norm_gen", "Normal"):
            return None
        sigma = given.std() if hasattr(given, "std") else given.standard_deviation()
        return GaussianMixture([1], self.mean[..., None], np.asarray(sigma)[..., None])

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self._given.logpdf(values), float)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self._given.cdf(values), float)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if hasattr(self._given, "rvs"):
            return np.asarray(self._given.rvs((count, *self.shape), random_state=rng))
        leading = (count,) if self._mean.shape else (count, *self.shape)
        return np.asarray(self._given.sample(leading, rng=rng))


class _Torch(Scorable):
    def __init__(self, place: str, given: Any, shape: tuple[int, ...]) -> None:
        if given.event_shape:
            raise InputError(
                f"{place}: returned a joint distribution; expected a separate one for each label"
            )
        if getattr(given.support, "is_discrete", False):
            raise InputError(f"{place}: returned a distribution that has no density")
        self._place, self.shape = place, tuple(given.batch_shape) or shape
        is_whole = given.batch_shape and not hasattr(given, "mixture_distribution")
        self._given = given if is_whole else given.expand(self.shape)
        try:
            self._mean = self._given.mean.detach()
        except NotImplementedError:
            raise InputError(f"{place}: returned a distribution that has no mean") from None

    @property
    def mean(self) -> np.ndarray:
        return as_floats(self._place, self._mean)

    def as_mixture(self) -> GaussianMixture | None:
        """Ours in place of Gaussians, since its CRPS is exact."""
        given, parts = self._given, getattr(self._given, "component_distribution", self._given)
        if type(parts).__name__ != "Normal":
            return None
        if parts is given:
            return GaussianMixture([1], parts.loc[..., None], parts.scale[..., None])
        logits = given.mixture_distribution.logits
        return GaussianMixture(logits.double().softmax(-1), parts.loc, parts.scale)

    def _within_support(self, values: np.ndarray) -> tuple[Any, np.ndarray]:
        """torch refuses a value outside the support, so we put the mean in its place."""
        tensor = self._mean.new_tensor(np.array(values))
        is_inside = self._given.support.check(tensor)
        return tensor.where(is_inside, self._mean), is_inside.cpu().numpy()

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        tensor, is_inside = self._within_support(values)
        return np.where(is_inside, as_floats(self._place, self._given.log_prob(tensor)), -np.inf)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        given, (tensor, is_inside) = self._given, self._within_support(values)
        if type(given).__name__ == "StudentT":  # torch lacks its CDF.
            degrees, scale = (as_floats(self._place, each) for each in (given.df, given.scale))
            return np.asarray(stdtr(degrees, (values - self.mean) / scale))
        try:
            inside = as_floats(self._place, given.cdf(tensor))
        except (NotImplementedError, ValueError):  # The second, in a transform's far tail.
            return self._sampled_cdf(values)
        return np.where(is_inside, inside, values > self.mean)

    def _sampled_cdf(self, values: np.ndarray) -> np.ndarray:
        """The value's rank in a sample, which is just as uniform for a calibrated predictor."""
        warn(f"{self._place}: torch gives no CDF for it, so {_CDF_DRAWS} draws stand in for it")
        rng, rounds = np.random.default_rng(0), range(_CDF_DRAWS // _DRAWS_AT_ONCE)
        below = sum((self._draw(_DRAWS_AT_ONCE, rng) < values).sum(axis=0) for _ in rounds)
        return np.asarray((below + rng.random(self.shape)) / (_CDF_DRAWS + 1))

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        torch, device = sys.modules["torch"], self._mean.device
        seed, on_a_gpu = int(rng.integers(2**63)), device.type == "cuda"
        with torch.random.fork_rng([device] if on_a_gpu else []):
            source = torch.cuda.default_generators[device.index] if on_a_gpu else None
            (source or torch.default_generator).manual_seed(seed)
            return as_floats(self._place, self._given.sample((count,)))
