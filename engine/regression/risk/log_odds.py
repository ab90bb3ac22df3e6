"""The log odds between two components, as a function of a prompt's standard normals.

Typical prompts from a task favour one component. "Misleading prompts" in docs/theory.md derives
what follows. If we freeze its shifted centre and that of another component, the other's log odds
are a constant plus one term for each example. In that example's standard normals z (those of its
input and of its label's noise), the term is

    h'z - ((b'z)^2 - (a'z)^2) / 2
"""

from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig


class LogOdds(NamedTuple):
    """The coefficients of other components' log odds against the favoured one, by (k, other)."""

    constant: np.ndarray  # The log odds when every normal is 0.
    h: np.ndarray
    a: np.ndarray
    b: np.ndarray
    query_slope: np.ndarray  # The gradient with respect to the query's normals.
    task_slope: np.ndarray  # The gradient with respect to the normals of mu and w.
    gap: np.ndarray  # The other component's shifted w minus the favoured one's.


class Shifted(NamedTuple):
    """Components' shifted centres. Arrays start with axes (k, component)."""

    component: np.ndarray
    error: np.ndarray  # The shifted w minus the w that generates the labels.
    pull: np.ndarray  # (The prior centre's w - the shifted w) / delta_w.
    error_moment: np.ndarray  # The Gram matrix times `error`.

    def at(self, places: slice | np.ndarray) -> "Shifted":
        return Shifted(*(part[:, places] for part in self))


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", left, right)


class TaskCentre:
    """The prompts whose task is one centre of the task's prior.

    Clean, zero and random labels are all written as w'x + bias + noise z, with z standard normal.
    """

    def __init__(self, config: RiskConfig, row: int, ks: np.ndarray) -> None:
        self.prior, self.task = config.prior, config.task
        prior, task, tasks = config.prior, config.task, config.task.distribution
        self.k = ks.astype(float)[:, None]
        self.mu, true_w = tasks.mu[row], tasks.w[row]
        self.w = true_w if task.labels == "clean" else np.zeros(prior.dim)
        self.bias, self.noise = task.label_bias, task.label_noise
        if task.labels == "random":
            self.bias += dot(true_w, self.mu)
            self.noise = np.hypot(self.noise, task.tau_x * np.linalg.norm(true_w))
        self.is_noisy = task.labels == "random" or task.label_noise > 0
        self.targets = np.stack([true_w, task.retrieval_targets(prior)[row]])
        self.input_precision = 1 / (prior.sigma_x**2 + (self.k + 1) * prior.sigma_mu**2)

    def likeliest(self, count: int) -> Shifted:
        """Return the shifted centres of the `count` components that matter most, by k.

        The first is the favoured component, shifted as on typical prompts. The others are shifted
        as on the prompts that mislead the predictor toward them.
        """
        prior, k, mu, bias = self.prior, self.k, self.mu, self.bias
        variance, delta, norm = self.task.tau_x**2, prior.delta_w, dot(mu, mu)
        offsets, distances = prior.w - self.w, prior.mu - mu
        along = dot(offsets, mu)
        squared_along = along**2 / (norm or 1)
        misfit = variance * (dot(offsets, offsets) - squared_along) / (1 + delta * k * variance)
        misfit += ((variance + norm) * squared_along - 2 * bias * along) / (
            1 + delta * k * (variance + norm)
        )
        typical = np.log(prior.weights) - k * misfit / (2 * prior.sigma_y**2)
        typical -= (k + 1) * self.input_precision * dot(distances, distances) / 2
        ranked = _largest_first(typical, count)
        if count < prior.components:
            ranked = _with_the_most_harmful(ranked, typical, prior.w)

        # Misleading inputs vary less along a centre's error, so they shift that centre less. The
        # shift and that variance depend on each other, so we iterate.
        offsets, spread = offsets[ranked], np.zeros(ranked.shape)
        for _ in range(3):
            shrunk = dot(offsets, offsets) / (1 + delta * k * spread * variance) ** 2
            spread = 1 / (1 + 1.5 * variance * shrunk / prior.sigma_y**2)
        spread[:, 0] = 1
        seen = (k * spread)[..., None]

        def shrink(vectors: np.ndarray) -> np.ndarray:
            share = delta * seen / (1 + delta * seen * (variance + norm))
            return np.asarray(
                (vectors - share * dot(vectors, mu)[..., None] * mu) / (1 + delta * seen * variance)
            )

        def gram_times(vectors: np.ndarray) -> np.ndarray:
            return np.asarray(seen * (variance * vectors + dot(vectors, mu)[..., None] * mu))

        error = shrink(offsets + delta * seen * bias * mu)
        return Shifted(
            ranked, error, shrink(gram_times(offsets) - seen * bias * mu), gram_times(error)
        )

    def shifted_under(
        self, components: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> Shifted:
        """Shift each component's centre, at one k, as it would be under a tilt.

        `means` and `covariances` give the distribution of the examples' normals for each component.
        """
        k, dim, tau, delta = self.k.item(), self.prior.dim, self.task.tau_x, self.prior.delta_w
        x = self.mu + tau * means[:, :dim]
        gram = k * (tau**2 * covariances[:, :dim, :dim] + x[:, :, None] * x[:, None, :])
        with_noise = k * self.bias * x
        if self.is_noisy:
            with_noise += k * self.noise * (tau * covariances[:, :dim, dim] + means[:, dim:] * x)
        right = self.prior.w[components] - self.w + delta * with_noise
        values, vectors = np.linalg.eigh(gram)  # A solve would fail if rounding made it singular.
        error = dot(
            vectors, (dot(vectors.mT, right[:, None]) / (1 + delta * np.abs(values)))[:, None]
        )
        moment = dot(gram, error[:, None])
        return Shifted(components[None], error[None], (moment - with_noise)[None], moment[None])

    def log_odds(self, favoured: Shifted, others: Shifted) -> LogOdds:
        prior, task, tasks = self.prior, self.task, self.task.distribution
        (own_a, linear_a, a), (own_b, linear_b, b) = map(self._log_weight, (favoured, others))
        toward = self.input_precision[..., None] * (
            prior.mu[others.component] - prior.mu[favoured.component]
        )
        h = linear_b - linear_a
        h[..., : prior.dim] += task.tau_x * toward
        w_slope = (others.error_moment - favoured.error_moment) / prior.sigma_y**2
        w_spread = tasks.sigma_w if task.labels == "clean" else 0
        return LogOdds(
            constant=own_b - own_a + dot(toward, task.query_shift + np.zeros(prior.dim)),
            h=h,
            a=np.broadcast_to(a, b.shape),
            b=b,
            query_slope=task.query_spread * toward,
            task_slope=np.dstack(
                [tasks.sigma_mu * (self.k[..., None] + 1) * toward, w_spread * w_slope]
            ),
            gap=others.error - favoured.error,
        )

    def _log_weight(self, shifted: Shifted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each component's log weight at z = 0, and two gradients in an example's z.

        They are the gradients of the label's log likelihood and of its standardised residual.
        """
        prior, k = self.prior, self.k
        residual = (self.bias - dot(shifted.error, self.mu)) / prior.sigma_y
        slope = -self.task.tau_x * shifted.error / prior.sigma_y
        if self.is_noisy:
            slope = np.dstack([slope, np.full(residual.shape, self.noise / prior.sigma_y)])
        distances = prior.mu[shifted.component] - self.mu
        value = np.log(prior.weights[shifted.component]) - k * residual**2 / 2
        value -= prior.delta_w * dot(shifted.pull, shifted.pull) / (2 * prior.sigma_y**2)
        value -= (k + 1) * self.input_precision * dot(distances, distances) / 2
        return value, -residual[..., None] * slope, slope

    def target_errors(self, favoured: Shifted) -> np.ndarray:
        """By (k, risk, d): the favoured component's shifted w minus each risk's target."""
        return np.asarray(favoured.error + (self.w - self.targets))

    def mean_squares(self, vectors: np.ndarray) -> np.ndarray:
        """The mean of (v'x)^2 over the query x, for each vector v."""
        at_mean = dot(vectors, self.mu + self.task.query_shift)
        return np.asarray(at_mean**2 + self.task.query_spread**2 * dot(vectors, vectors))


def _with_the_most_harmful(ranked: np.ndarray, typical: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Keep the first half of a ranking, and choose the rest by probability times loss.

    Otherwise near-duplicates of the favoured component, which do no harm, could fill the list.
    """
    favoured, places = np.unique(ranked[:, 0], return_inverse=True)
    gaps = np.array([dot(w - w[b], w - w[b]) for b in favoured])[places]
    harm = typical / 4 + np.log(gaps + 1e-300)  # The Chernoff exponent is about KL / 4.
    kept = ranked[:, : ranked.shape[1] // 2 + 1]
    np.put_along_axis(harm, kept, -np.inf, axis=1)
    return np.hstack([kept, _largest_first(harm, ranked.shape[1] - kept.shape[1])])


def _largest_first(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of each row's `count` largest values, largest first."""
    places = np.argpartition(-values, count - 1, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(values, places, 1), axis=1, kind="stable")
    return np.take_along_axis(places, order, 1)
