"""Pretraining sequences and test prompts, as arrays."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Count
from engine.core.resources import check_memory
from engine.core.seeds import SeedLike, generator, uniform_rows
from engine.regression.config.resolve import PriorLike, RiskConfigLike, load_config, load_prior
from engine.regression.covariances import square_roots
from engine.regression.model import Prior, Task
from engine.regression.prompts.shifts import NOT_GAUSSIAN, examples_and_queries


class Prompts(NamedTuple):
    """Sampled regression sequences, with the tasks that generated them.

    At position k, the examples are the first k pairs and the query is `query[:, k]`.

    Attributes
    ----------
    x : ndarray, shape (prompts, length, d)
        The examples' inputs.
    y : ndarray, shape (prompts, length)
        The labels that a predictor is shown.
    query : ndarray, shape (prompts, length, d)
        The queries. This is `x` itself, unless the task gives queries their own distribution.
    learning_target : ndarray, shape (prompts, length)
        Each query's noiseless label under the prompt's own w.
    retrieval_target : ndarray, shape (prompts, length)
        Each query's noiseless label under the centre to retrieve.
    mu, w : ndarray, shape (prompts, d)
        Each prompt's input mean and regression weights.
    component : ndarray of int, shape (prompts,)
        The component to retrieve.
    """

    x: np.ndarray
    y: np.ndarray
    query: np.ndarray
    learning_target: np.ndarray
    retrieval_target: np.ndarray
    mu: np.ndarray
    w: np.ndarray
    component: np.ndarray


@check_arguments
def sample_pretraining(
    prior: PriorLike, sequences: Count, length: Count, *, seed: SeedLike = 0
) -> Prompts:
    """Sample pretraining sequences, each with its own task from the prior (Assumptions 1 and 2).

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path, mapping or None
        Anything that `load_prior` accepts. None is the tetrahedron.
    sequences : int
        The number of sequences.
    length : int
        The number of (x, y) pairs per sequence.
    seed : int or sequence of int, default 0
        The seed. Several integers, such as a seed and a step, select an independent stream.

    Returns
    -------
    Prompts
        `x` (sequences, length, d), `y` (sequences, length), and each sequence's task and targets.

    Examples
    --------
    >>> sample_pretraining(load_prior(), 5, 32).x.shape
    (5, 32, 3)
    """
    model = load_prior(prior)
    _check_fits(sequences, length, model)
    return draw_prompts(model, Task(prior=model), sequences, length, seed)


@check_arguments
def sample_prompts(
    config: RiskConfigLike, prompts: Count, length: Count, *, seed: SeedLike | None = None
) -> Prompts:
    """Sample test prompts from the task of a risk config.

    Parameters
    ----------
    config : RiskConfig, str, path, mapping or None
        A risk config, its file, or a preset's name. None is the tetrahedron.
    prompts : int
        The number of prompts.
    length : int
        The number of (x, y) pairs per prompt, which covers k = 0 to `length` - 1.
    seed : int or sequence of int, optional
        The seed, as in `sample_pretraining`. The default is the config's.

    Returns
    -------
    Prompts
        `x` (prompts, length, d), `y` (prompts, length), and each prompt's task and targets.
    """
    resolved = load_config(config)
    _check_fits(prompts, length, resolved.prior)
    key = resolved.seed if seed is None else seed
    return draw_prompts(resolved.prior, resolved.task, prompts, length, key)


def _check_fits(count: int, length: int, prior: Prior) -> None:
    check_memory(
        8 * count * length * (3 * prior.dim + 5), f"{count:,} prompts of length {length:,}"
    )


def draw_prompts(prior: Prior, task: Task, count: int, length: int, seed: SeedLike) -> Prompts:
    rng = generator(seed)
    component, mu, w = _draw_tasks(task.distribution, count, rng)

    def inputs(shift: float | np.ndarray = 0.0, spread: float | None = task.tau_x) -> np.ndarray:
        if spread is None:
            scatter = rng.standard_normal((count, length, task.x_root.shape[1])) @ task.x_root.T
        else:
            scatter = spread * rng.standard_normal((count, length, prior.dim))
        return (mu + shift)[:, None] + scatter

    x = inputs()
    query = inputs(task.query_shift, task.query_spread) if task.shifts_query else x
    labelled = inputs() if task.labels == "random" else x
    if task.shift in NOT_GAUSSIAN:
        x, query = examples_and_queries(task.shift, x, rng)
        if task.shift.endswith("quadrants"):  # Even a random label's input lies in the quadrant.
            labelled = np.copysign(labelled, x)
    y = np.full((count, length), task.label_bias)
    if task.labels != "zero":
        y += noiseless_labels(labelled, w)
    if task.label_noise:
        y += task.label_noise * rng.standard_normal(y.shape)
    centres = task.retrieval_targets(prior)[component]
    wanted = noiseless_labels(query, w), noiseless_labels(query, centres)
    retrieved = component if task.prior else np.full(count, task.target_in(prior))
    return Prompts(x, y, query, *wanted, mu, w, retrieved)


def pretraining_rows(
    prior: Prior, seed: SeedLike, rows: range, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw x, w and the label noise for the given rows of a seed's sequences, and no others.

    Skipping rows needs a fixed number of draws per row, so we make normals by the inverse CDF.
    """
    count, dim, roots = len(rows), prior.dim, prior.w_roots
    widths = 1, dim, roots.shape[2], length * dim, length
    uniforms = uniform_rows(seed, rows, sum(widths))
    normals = ndtri(np.maximum(uniforms, 2.0**-54))
    _, for_mu, for_w, for_x, noise = np.split(normals, np.cumsum(widths)[:-1], axis=1)
    ends = prior.weights.cumsum()
    component = ends.searchsorted(uniforms[:, 0] * ends[-1])
    mu = prior.mu[component] + prior.sigma_mu * for_mu
    w = (
        prior.w[component]
        + ((roots if len(roots) == 1 else roots[component]) @ for_w[..., None])[..., 0]
    )
    scatter = for_x.reshape(count, length, dim)
    if prior.x_covariance is None:
        scatter = prior.sigma_x * scatter
    else:
        scatter = scatter @ square_roots("x_covariance", prior.x_covariance)[0].T
    return mu[:, None] + scatter, w, prior.sigma_y * noise


def _draw_tasks(
    tasks: Prior, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each prompt's component, mu and w."""
    component = rng.choice(tasks.components, count, p=tasks.weights)
    mu = rng.normal(tasks.mu[component], tasks.sigma_mu)
    if tasks.w_covariance is None:
        return component, mu, rng.normal(tasks.w[component], tasks.sigma_w)
    roots = tasks.w_roots if len(tasks.w_roots) == 1 else tasks.w_roots[component]
    scatter = roots @ rng.standard_normal((count, roots.shape[2], 1))
    return component, mu, tasks.w[component] + scatter[..., 0]


def noiseless_labels(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return np.asarray((x @ w[:, :, None])[..., 0])
