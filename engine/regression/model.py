"""The prior of Assumption 2, and the in-context task of Assumption 4."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.config.schema import check_fields
from engine.core.errors import InputError, MismatchError, quoted
from engine.regression.config.presets import MAX_COMPONENTS, first_smallest
from engine.regression.config.settings import MAX_DIM, MAX_SCALE, PriorSettings, TaskSettings
from engine.regression.covariances import (
    check_shape,
    isotropic_root,
    mean_variance,
    ranks,
    square_roots,
    times,
)
from engine.regression.prompts.shifts import (
    DEFAULT_SCALE,
    KEYS_SET_BY,
    NOT_GAUSSIAN,
    ROTATED,
    SCALED,
    rotated_covariance,
)

_LEFT_OUT: Any = None  # The default of a field that `__post_init__` fills in or requires.


class _Default(float):
    """Marks a default sigma, which a covariance may replace.

    If the user passes the same number together with a covariance, that is an error.
    """


_DEFAULT_SIGMA_W, _DEFAULT_SIGMA_X = _Default(0.25), _Default(1.0)


def as_settings(model: Any) -> dict[str, Any]:
    """A `Prior` or a `Task` as the config section that makes it."""
    values = {field.name: getattr(model, field.name) for field in fields(model) if field.repr}
    set_by_shift = KEYS_SET_BY.get(values.get("shift") or "", ())
    return {
        name: as_settings(value) if isinstance(value, Prior) else value
        for name, value in values.items()
        if value is not None and name not in set_by_shift
    }


def given_settings(model: Any) -> dict[str, Any]:
    """Return `as_settings` without the derived values, so that they can be derived again."""
    filled_in = getattr(model, "_filled_in", ())
    return {name: value for name, value in as_settings(model).items() if name not in filled_in}


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian mixture over regression tasks (mu, w): the pretraining distribution.

    A sequence picks a component b, and draws mu ~ N(mu_b, sigma_mu^2 I) and w ~
    N(w_b, sigma_w^2 I). Its pairs are then x ~ N(mu, sigma_x^2 I) and y ~ N(w'x, sigma_y^2).

    Parameters
    ----------
    mu : array_like, shape (components, d)
        The centres of the input mean, one per row.
    w : array_like, shape (components, d)
        The centres of the regression weights, one per row.
    weights : array_like, shape (components,), optional
        Positive mixture weights, which are scaled to sum to 1. They are equal by default.
    sigma_mu, sigma_w : float, default 0.25
        The standard deviations of mu and w about their centres, from 0 to 1e6.
    sigma_x, sigma_y : float, default 1
        The standard deviations of the inputs and of the label noise, from 1e-6 to 1e6.
    w_covariance : array_like, shape (d,), (d, d) or (components, d, d), optional
        The covariance of w about its centre, which may be singular. `sigma_w` is then None.
    x_covariance : array_like, shape (d,) or (d, d), optional
        The covariance of the inputs about mu, of full rank. `sigma_x` is then None.
    ridge_sigma_w : float, optional
        The standard deviation of w that `ridge` assumes. By default it follows from the prior.
    """

    mu: np.ndarray
    w: np.ndarray
    weights: np.ndarray = _LEFT_OUT
    sigma_mu: float = 0.25
    sigma_w: float = _DEFAULT_SIGMA_W
    sigma_x: float = _DEFAULT_SIGMA_X
    sigma_y: float = 1.0
    _: KW_ONLY
    w_covariance: np.ndarray | None = None
    x_covariance: np.ndarray | None = None
    ridge_sigma_w: float | None = None

    def __post_init__(self) -> None:
        replaced = [f"sigma_{v}" for v in "wx" if getattr(self, f"{v}_covariance") is not None]
        for name in replaced:
            if not isinstance(getattr(self, name), _Default | None):
                remedy = f"give only one of them, or pass {name}=None"
                raise MismatchError(f"{name[-1]}_covariance", f"contradicts {name}; {remedy}")
            vars(self)[name] = None
        check_fields(self, PriorSettings, but=replaced)
        if self.w.shape != self.mu.shape:
            shapes = f"has shape {self.w.shape}; expected that of mu, {self.mu.shape}"
            raise MismatchError("w", shapes)
        if self.components > MAX_COMPONENTS or self.dim > MAX_DIM:
            limits = f"the limits are {MAX_COMPONENTS:,} components and {MAX_DIM:,} dimensions"
            raise MismatchError("mu", f"has shape {self.mu.shape}; {limits}")
        weights = np.ones(self.components) if self.weights is None else self.weights
        if len(weights) != self.components:
            counts = f"has {len(weights)} entries; expected {self.components}, one per component"
            raise MismatchError("weights", counts)
        if abs(weights.sum() - 1) > 1e-12:  # Saved weights must load back unchanged.
            weights = weights / weights.sum()
        object.__setattr__(self, "weights", weights)
        if self.w_covariance is not None:
            check_shape("w_covariance", self.w_covariance, self.dim, self.components)
            vars(self)["w_roots"] = square_roots("w_covariance", self.w_covariance)
        if self.x_covariance is not None:
            check_shape("x_covariance", self.x_covariance, self.dim)
            vars(self)["x_spectrum"] = _full_rank_spectrum(self.x_covariance)

    @property
    def is_isotropic(self) -> bool:
        """Whether every spread is one number."""
        return self.w_covariance is None and self.x_covariance is None

    @cached_property
    def w_roots(self) -> np.ndarray:
        """Square roots of w's covariance, as (1 if shared or else components, d, rank)."""
        return isotropic_root(self.sigma_w, self.dim)[None]

    @cached_property
    def x_spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the inputs' covariance, and its eigenvectors as columns."""
        return np.full(self.dim, self.sigma_x**2), np.eye(self.dim)

    @property
    def w_variance(self) -> float:
        """sigma_w^2, or the mean variance of `w_covariance`."""
        if self.w_covariance is None:
            return self.sigma_w**2
        return mean_variance(self.w_covariance, self.weights)

    @property
    def x_variance(self) -> float:
        """sigma_x^2, or the mean variance of `x_covariance`."""
        return self.sigma_x**2 if self.x_covariance is None else mean_variance(self.x_covariance)

    @property
    def components(self) -> int:
        """The number of mixture components."""
        return int(self.mu.shape[0])

    @property
    def dim(self) -> int:
        """The dimension d of the inputs."""
        return int(self.mu.shape[1])

    @property
    def delta_mu(self) -> float:
        """The variance ratio (sigma_mu / sigma_x)^2. A covariance counts by its mean variance."""
        return (self.sigma_mu / (self.sigma_x or self.x_variance**0.5)) ** 2

    @property
    def delta_w(self) -> float:
        """The variance ratio (sigma_w / sigma_y)^2. A covariance counts by its mean variance."""
        return ((self.sigma_w or self.w_variance**0.5) / self.sigma_y) ** 2

    def nearest_component(self, mu: np.ndarray, w: np.ndarray) -> int:
        """Find the component whose centre is nearest to a task.

        Parameters
        ----------
        mu, w : ndarray, shape (d,)
            The task's input mean and regression weights.

        Returns
        -------
        int
            The index of the nearest centre in (mu, w). Among ties up to rounding, it is the first.
        """
        return first_smallest(((self.mu - mu) ** 2 + (self.w - w) ** 2).sum(axis=1))


def _full_rank_spectrum(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (root,) = square_roots("x_covariance", covariance)
    basis, spreads, _ = np.linalg.svd(root)  # This is more accurate than eigh of the matrix.
    if ranks(root) < len(root) or spreads.min() < 0.999 / MAX_SCALE:
        raise MismatchError(
            "x_covariance",
            f"is singular, or has an eigenvalue below {MAX_SCALE**-2:g}; only the task's may be",
        )
    return spreads**2, basis


class _DerivedInt(int):
    """Marks a derived int. Python caches small ints, so `is` could mistake a user's for ours."""


@dataclass(frozen=True, eq=False)
class Task:
    """The distribution of test prompts.

    Examples are x ~ N(mu, tau_x^2 I) and y ~ N(w'x + label_bias, label_noise^2). Give either `mu`
    and `w`, or a `prior`.

    Parameters
    ----------
    mu, w : array_like, shape (d,), optional
        The input mean and the regression weights that all prompts share.
    tau_x : float, optional
        The standard deviation of the inputs. The default is 1, or the sigma_x of `prior`.
    label_noise : float, optional
        The standard deviation of the label noise. The default is 0, or the sigma_y of `prior`.
    target : int, optional
        The prior component to retrieve, by default the nearest in (mu, w). It cannot be given with
        `prior`, where each prompt retrieves the component that its task came from.
    prior : Prior, optional
        A distribution from which each prompt draws its own mu and w.
    labels : {"clean", "zero", "random"}, default "clean"
        The examples' labels before noise and bias: w'x, 0, or the label of an independent input.
    label_bias : float, default 0
        A constant added to the examples' labels.
    query_shift : float or array_like of shape (d,), default 0
        Added to the mean of the query: it is drawn from N(mu + query_shift, query_tau_x^2 I).
    query_tau_x : float, optional
        The standard deviation of the query. The default is that of the examples' inputs.
    x_covariance : array_like, shape (d,) or (d, d), optional
        The covariance of the inputs, which may be singular. `tau_x` is then None. The default is
        that of `prior`, if it has one.
    shift : str, optional
        One of Garg et al.'s shifts, as docs/regression.md lists them.
    scale : float, optional
        The factor of the shifts "scaled-x" and "scaled-w". The default is 2.
    shift_seed : int, optional
        The seed of the basis of the shifts "skewed" and "half-subspace". The default is 0.
    """

    mu: np.ndarray = _LEFT_OUT
    w: np.ndarray = _LEFT_OUT
    tau_x: float = _LEFT_OUT
    label_noise: float = _LEFT_OUT
    target: int | None = None
    _: KW_ONLY
    prior: Prior | None = None
    labels: str = "clean"
    label_bias: float = 0.0
    query_shift: float | np.ndarray = 0.0
    query_tau_x: float | None = None
    x_covariance: np.ndarray | None = None
    shift: str | None = None
    scale: float | None = None
    shift_seed: int | None = None
    # The values that were derived from others. `dataclasses.replace` passes them back in, and any
    # that is still the same object was not changed by the user, so it is derived again.
    _filled_in: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        vars(self).update({k: None for k, v in self._filled_in.items() if getattr(self, k) is v})
        if self.prior is None:
            if self.mu is None or self.w is None:
                raise MismatchError(
                    "w" if self.w is None else "mu", "is missing; give mu and w, or a prior"
                )
        elif not isinstance(self.prior, Prior):
            raise MismatchError("prior", f"expected a Prior, got {quoted(self.prior)}")
        elif any(value is not None for value in (self.mu, self.w, self.target)):
            raise MismatchError("prior", "contradicts mu, w and target; give it or them")
        check_fields(self, TaskSettings, but=["prior"])
        if self.shift == "none":
            vars(self)["shift"] = None
        self._check_shift()
        # Adding 0 makes a new object, so the `is` test above cannot mistake a user's value for it.
        filled_in = {k: v + 0.0 for k, v in self._defaults().items() if getattr(self, k) is None}
        vars(self).update(filled_in, _filled_in=filled_in)
        if self.x_covariance is not None:
            if self.tau_x is not None:
                raise MismatchError("x_covariance", "contradicts tau_x; give only one of them")
            check_shape("x_covariance", self.x_covariance, self.distribution.dim)
            vars(self)["x_root"] = square_roots("x_covariance", self.x_covariance)[0]
        if self.prior and self.shift == "scaled-w":
            vars(self)["distribution"] = _with_scaled_w(self.prior, self.scale or DEFAULT_SCALE)

    def _check_shift(self) -> None:
        for key, shifts in (("scale", SCALED), ("shift_seed", ROTATED)):
            if getattr(self, key) is not None and self.shift not in shifts:
                raise MismatchError(key, f"applies only to the shifts {' and '.join(shifts)}")
        for key in KEYS_SET_BY.get(self.shift or "", ()):
            if getattr(self, key) is not None:
                raise MismatchError(key, f"contradicts the shift {self.shift}, which sets it")
        if self.shift in NOT_GAUSSIAN and np.any(self.query_shift):
            raise MismatchError("query_shift", f"contradicts the shift {self.shift}")
        if self.shift == "scaled-w" and self.prior is None:
            raise MismatchError("shift", "scaled-w needs task.prior; for one task, scale its w")

    def _defaults(self) -> dict[str, Any]:
        """Return the default label noise and input spread: pretraining's, changed by any shift."""
        prior = self.prior
        noise = 1.0 if self.shift == "noisy" else prior.sigma_y if prior else 0.0
        scale = (self.scale or DEFAULT_SCALE) if self.shift == "scaled-x" else 1.0
        inputs: dict[str, Any]
        if self.tau_x is not None or self.x_covariance is not None:
            inputs = {}
        elif self.shift in ROTATED:
            shape = rotated_covariance(self.shift, self.distribution.dim, self.shift_seed or 0)
            inputs = {"x_covariance": shape * (prior.x_variance if prior else 1)}
        elif prior and prior.x_covariance is not None:
            inputs = {
                "x_covariance": times(scale**2, prior.x_covariance)
                if scale != 1
                else prior.x_covariance
            }
        else:
            inputs = {"tau_x": scale * (prior.sigma_x if prior else 1)}
        return {**inputs, "label_noise": noise}

    def _with_target(self, prior: Prior) -> "Task":
        """A copy with its target filled in, after checking that the task fits the prior."""
        target = self.target_in(prior)
        task = copy.copy(self)
        if self.prior is None and self.target is None:
            target = _DerivedInt(target)
            vars(task).update(target=target, _filled_in={**self._filled_in, "target": target})
        return task

    @cached_property
    def distribution(self) -> Prior:
        """The distribution of (mu, w), as a `Prior`. For a fixed task it is a point mass."""
        return self.prior or Prior(self.mu[None], self.w[None], sigma_mu=0, sigma_w=0)

    @property
    def law(self) -> Prior:
        """Another name for `distribution`."""
        return self.distribution

    @cached_property
    def x_root(self) -> np.ndarray:
        """A square root of the inputs' covariance, as (d, rank)."""
        return isotropic_root(self.tau_x, self.distribution.dim)

    @property
    def is_isotropic(self) -> bool:
        """Whether every spread is one number."""
        return self.x_covariance is None and self.distribution.w_covariance is None

    @property
    def query_spread(self) -> float:
        """The standard deviation of the query: `query_tau_x` if given, or else `tau_x`."""
        return self.query_tau_x or self.tau_x

    @property
    def shifts_query(self) -> bool:
        """Whether the query has a Gaussian of its own, other than that of the examples."""
        return bool(np.any(self.query_shift)) or self.query_spread != self.tau_x

    def retrieval_targets(self, prior: Prior) -> np.ndarray:
        """Return the regression weights that task retrieval should recover.

        Parameters
        ----------
        prior : Prior
            The prior that the predictor assumes.

        Returns
        -------
        ndarray, shape (distribution.components, d)
            One w for each component of `distribution`.
        """
        return self.distribution.w if self.prior else prior.w[[self.target_in(prior)]]

    def target_in(self, prior: Prior) -> int:
        """Check that the task fits a prior, and return the component to retrieve.

        Parameters
        ----------
        prior : Prior
            The prior that the predictor assumes.

        Returns
        -------
        int
            The component that Psi is measured against; 0 if each prompt draws its own task.
        """
        vectors = {"prior": self.prior.mu[0]} if self.prior else {"mu": self.mu, "w": self.w}
        if isinstance(self.query_shift, np.ndarray):
            vectors["query_shift"] = self.query_shift
        for name, vector in vectors.items():
            if len(vector) != prior.dim:
                unit = "dimensions" if name == "prior" else "entries"
                sizes = f"has {len(vector)} {unit}; expected the prior's dimension, {prior.dim}"
                raise MismatchError(name, sizes)
        if self.target is None:
            return 0 if self.prior else prior.nearest_component(self.mu, self.w)
        if self.target >= prior.components:
            choices = f"is {self.target}; expected a component from 0 to {prior.components - 1}"
            raise MismatchError("target", choices)
        return self.target


def _with_scaled_w(prior: Prior, scale: float) -> Prior:
    try:
        if prior.w_covariance is None:
            return replace(prior, w=scale * prior.w, sigma_w=scale * prior.sigma_w)
        return replace(prior, w=scale * prior.w, w_covariance=times(scale**2, prior.w_covariance))
    except InputError as error:
        raise MismatchError("scale", f"takes the tasks past a limit ({error})") from None


def same_prior(one: object, other: Prior) -> bool:
    if not isinstance(one, Prior):
        return False
    first, second = as_settings(one), as_settings(other)
    keys = (first.keys() | second.keys()) - {"ridge_sigma_w"}  # Bayes does not depend on that.
    return all(np.array_equal(first.get(key, ()), second.get(key, ())) for key in keys)
