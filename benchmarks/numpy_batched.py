"""What a capable NumPy user would write: rank-one updates, batched over prompts."""

import numpy as np

from iclbayes import Prior, Task


def predictions(prior: Prior, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Bayes prediction at every prefix of prompts x (n, K, d) and y (n, K)."""
    count, length, dim = x.shape
    covariance = np.tile(np.eye(dim), (count, 1, 1))
    shift, x_sum = np.zeros((2, count, dim))
    evidence = np.tile(np.log(prior.weights), (count, 1))
    half_norms, out = (prior.mu**2).sum(axis=1) / 2, np.empty((count, length))
    for k in range(length):
        query = x[:, k]
        x_sum += query
        gain = np.einsum("nij,nj->ni", covariance, query)
        carried = np.einsum("ni,ni->n", shift, query)
        guesses = gain @ prior.w.T + carried[:, None]
        spread = prior.sigma_x**2 + (k + 1) * prior.sigma_mu**2
        logits = evidence + (x_sum @ prior.mu.T - (k + 1) * half_norms) / spread
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        out[:, k] = np.einsum("nb,nb->n", weights, guesses) / weights.sum(axis=1)

        q = 1 / (1 + prior.delta_w * np.einsum("ni,ni->n", gain, query))[:, None]
        evidence -= q * (y[:, k, None] - guesses) ** 2 / (2 * prior.sigma_y**2)
        step = prior.delta_w * q * gain
        shift += step * (y[:, k] - carried)[:, None]
        covariance -= step[:, :, None] * gain[:, None, :]
    return out


def risks(prior: Prior, task: Task, prompts: int, length: int) -> np.ndarray:
    """Both risks at k = 0..length - 1."""
    x = task.mu + task.tau_x * np.random.default_rng(0).standard_normal(
        (prompts, length, prior.dim)
    )
    y = x @ task.w
    errors = predictions(prior, x, y) - np.array([y, x @ prior.w[task.target]])
    return np.mean(errors**2, axis=1)
